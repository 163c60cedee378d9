/* Which targets this processor can run, and how many cores this process may use. */
#ifndef NPUGEN_HOST_CPU_H
#define NPUGEN_HOST_CPU_H

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "npugen/host/cgroup.h"

#if defined(__x86_64__)
#include <cpuid.h>

static inline bool npg_has_bits(uint32_t word, uint32_t bits) { return (word & bits) == bits; }

/* The x86-64 level, from 1 to 4. Wide registers count only where the system saves them. */
static inline int npg_x86_level(void) {
    unsigned unused, basic = 0, structured = 0, extended = 0, saved;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &structured, &unused, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);

    if (!npg_has_bits(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                 bit_CMPXCHG16B))
        return 1;
    if (!npg_has_bits(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE) ||
        !npg_has_bits(structured, bit_AVX2 | bit_BMI | bit_BMI2) ||
        !npg_has_bits(extended, bit_LZCNT))
        return 2;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    if (!npg_has_bits(saved, 0x06)) return 2;
    if (!npg_has_bits(saved, 0xe6) ||
        !npg_has_bits(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ |
                                      bit_AVX512VL))
        return 3;
    return 4;
}
#endif

static inline bool npg_cpu_runs(const char *target) {
#if defined(__x86_64__)
    int level;
    return sscanf(target, "x86-64-v%d", &level) == 1 && level <= npg_x86_level();
#elif defined(__aarch64__)
    return strcmp(target, "aarch64") == 0;
#else
    return false;
#endif
}

/* The cores in the affinity mask, or fewer under a container's quota. */
static inline int npg_usable_cores(const char *root) {
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0) cores = CPU_COUNT(&mask);
    double quota = ceil(npg_core_quota(root));
    if (quota < cores) cores = (long)quota;
    return cores < 1 ? 1 : (int)cores;
}

#endif
