/* Aligned memory for outputs and scratch.

   Fresh pages cost more than most kernels do, so freed blocks are kept: a few small ones by each
   thread, and larger ones in a bounded cache that all threads share. The last one that was too large
   for that is kept too, but the system may take its pages back when it needs them. */
#ifndef NPUGEN_HOST_MEMORY_H
#define NPUGEN_HOST_MEMORY_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "npugen/host/cgroup.h"

#define NPG_ALIGNMENT 64
#define NPG_PAGE 4096
#define NPG_HUGE_PAGE ((size_t)2 << 20)
#define NPG_SMALLEST_CACHED ((size_t)32 << 10)
#define NPG_CACHED_BLOCKS 32
#define NPG_LARGEST_CACHE ((size_t)1 << 30)
#define NPG_SPARE_BLOCKS 8
#define NPG_LARGEST_SPARE ((size_t)512 << 10)

/* Stands just before the memory that is handed out. */
typedef struct {
    void *start;
    size_t mapped; /* 0 where `start` came from malloc. */
    size_t capacity;
} npg_block;

/* Free blocks, oldest first. */
typedef struct {
    int count;
    size_t bytes;
    void *blocks[NPG_CACHED_BLOCKS];
} npg_shelf;

static struct {
    pthread_mutex_t lock;
    npg_shelf cache;
    size_t cache_limit;
    void *lent;
    pthread_key_t spares;
    bool has_spares; /* Keys are few, and each host library that is loaded keeps one. */
} npg_memory = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* AddressSanitizer sees an overrun only of memory that is its own, and of the exact size. */
extern void __asan_init(void) __attribute__((weak));
static inline bool npg_is_sanitized(void) { return __asan_init != NULL; }

static inline npg_block *npg_block_of(void *memory) { return (npg_block *)memory - 1; }

static inline char *npg_align(char *address, size_t alignment) {
    return address + (-(uintptr_t)address & (alignment - 1));
}

/* Only as many huge pages as leave at most a quarter of the block's size unused. */
static inline char *npg_map_huge(npg_block *block) {
    size_t huge = (block->capacity + block->capacity / 4) & ~(NPG_HUGE_PAGE - 1);
    size_t whole = (block->capacity + NPG_HUGE_PAGE - 1) & ~(NPG_HUGE_PAGE - 1);
    if (!huge) return NULL;
    block->start = mmap(NULL, whole + NPG_HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block->start == MAP_FAILED) return NULL;
    block->mapped = whole + NPG_HUGE_PAGE;
    char *memory = npg_align((char *)block->start + sizeof *block, NPG_HUGE_PAGE);
    madvise(memory, huge < whole ? huge : whole, MADV_HUGEPAGE);
    return memory;
}

static inline void *npg_new_block(size_t capacity) {
    if (capacity > SIZE_MAX / 2) return NULL;
    npg_block block = {.capacity = capacity};
    char *memory = npg_map_huge(&block);
    if (!memory) {
        /* Large inputs start just past a page's start. An output a little further on would have
           each store stall the next loads, whose addresses end in the same 12 bits. */
        size_t alignment = capacity < NPG_SMALLEST_CACHED ? NPG_ALIGNMENT : NPG_PAGE;
        if (!(block.start = malloc(capacity + sizeof block + alignment))) return NULL;
        memory = npg_align((char *)block.start + sizeof block, alignment);
    }
    *npg_block_of(memory) = block;
    return memory;
}

static inline void npg_delete_block(void *memory) {
    if (!memory) return;
    npg_block *block = npg_block_of(memory);
    if (block->mapped) munmap(block->start, block->mapped);
    else free(block->start);
}

static inline void *npg_shelf_remove(npg_shelf *shelf, int position) {
    void *memory = shelf->blocks[position];
    shelf->bytes -= npg_block_of(memory)->capacity;
    for (shelf->count--; position < shelf->count; position++)
        shelf->blocks[position] = shelf->blocks[position + 1];
    return memory;
}

/* Whether the block holds `size` bytes, and wastes at most a quarter as many. */
static inline bool npg_fits(void *memory, size_t size) {
    size_t capacity = npg_block_of(memory)->capacity;
    return capacity >= size && capacity - size <= size / 4;
}

/* The newest block that fits: it is the likeliest to be in the CPU's cache. */
static inline void *npg_shelf_take(npg_shelf *shelf, size_t size) {
    for (int position = shelf->count - 1; position >= 0; position--)
        if (npg_fits(shelf->blocks[position], size)) return npg_shelf_remove(shelf, position);
    return NULL;
}

static inline void npg_shelf_put(npg_shelf *shelf, void *memory) {
    shelf->blocks[shelf->count++] = memory;
    shelf->bytes += npg_block_of(memory)->capacity;
}

static inline void npg_lock_cache(void) { pthread_mutex_lock(&npg_memory.lock); }
static inline void npg_unlock_cache(void) { pthread_mutex_unlock(&npg_memory.lock); }

/* A block that took up most of the cache would drive out all the others, and they it. */
static inline bool npg_is_too_large(size_t size) { return size > npg_memory.cache_limit / 4 * 3; }

/* Keeps `memory`, which may be NULL, as the block that is lent, and gives the one before. */
static inline void *npg_exchange_lent(void *memory) {
    return __atomic_exchange_n(&npg_memory.lent, memory, __ATOMIC_ACQ_REL);
}

static inline size_t npg_lendable_bytes(void *memory) {
    return npg_block_of(memory)->capacity & ~(NPG_HUGE_PAGE - 1);
}

/* Each huge page gets a mark, which reads as zero once the system has taken the page. */
static inline void npg_lend(char *memory) {
    size_t bytes = npg_lendable_bytes(memory);
    for (size_t at = 0; at < bytes; at += NPG_HUGE_PAGE) memory[at] = 1;
    if (npg_block_of(memory)->mapped && !madvise(memory, bytes, MADV_FREE))
        memory = npg_exchange_lent(memory);
    npg_delete_block(memory);
}

static inline bool npg_has_its_pages(char *lent) {
    for (size_t at = 0; at < npg_lendable_bytes(lent); at += NPG_HUGE_PAGE)
        if (!lent[at]) return false;
    return true;
}

/* Pages that the system took would come back small, and make every later use slow. */
static inline void *npg_take_lent(size_t size) {
    void *memory = npg_exchange_lent(NULL);
    if (memory && npg_fits(memory, size) && npg_has_its_pages(memory)) return memory;
    npg_delete_block(memory);
    return NULL;
}

static inline void npg_empty_cache(void) {
    npg_delete_block(npg_exchange_lent(NULL));
    npg_lock_cache();
    while (npg_memory.cache.count) npg_delete_block(npg_shelf_remove(&npg_memory.cache, 0));
    npg_unlock_cache();
}

static inline void *npg_allocate(size_t size) {
    void *memory = NULL;
    if (npg_is_too_large(size)) {
        memory = npg_take_lent(size);
    } else if (size >= NPG_SMALLEST_CACHED) {
        npg_lock_cache();
        memory = npg_shelf_take(&npg_memory.cache, size);
        npg_unlock_cache();
    }
    if (memory || (memory = npg_new_block(size))) return memory;
    npg_empty_cache();
    return npg_new_block(size);
}

static inline void npg_free(void *memory) {
    if (!memory) return;
    size_t capacity = npg_block_of(memory)->capacity;
    if (capacity < NPG_SMALLEST_CACHED) {
        npg_delete_block(memory);
        return;
    }
    if (npg_is_too_large(capacity)) {
        npg_lend(memory);
        return;
    }
    npg_shelf *cache = &npg_memory.cache;
    npg_lock_cache();
    while (cache->count == NPG_CACHED_BLOCKS || cache->bytes + capacity > npg_memory.cache_limit)
        npg_delete_block(npg_shelf_remove(cache, 0));
    npg_shelf_put(cache, memory);
    npg_unlock_cache();
}

static inline void *npg_reallocate(void *memory, size_t size) {
    void *moved = npg_allocate(size);
    if (moved && memory) {
        size_t capacity = npg_block_of(memory)->capacity;
        memcpy(moved, memory, capacity < size ? capacity : size);
        npg_free(memory);
    }
    return moved;
}

/* This thread's spare blocks, or NULL where the system has no room to keep any. */
static inline npg_shelf *npg_spares(void) {
    if (!npg_memory.has_spares) return NULL;
    npg_shelf *spares = pthread_getspecific(npg_memory.spares);
    if (spares || !(spares = calloc(1, sizeof *spares))) return spares;
    if (!pthread_setspecific(npg_memory.spares, spares)) return spares;
    free(spares);
    return NULL;
}

static inline void npg_drop_spares(void *shelf) {
    npg_shelf *spares = shelf;
    while (spares->count) npg_free(npg_shelf_remove(spares, 0));
    free(spares);
}

static inline void *npg_scratch_allocate(void *context, int64_t size) {
    (void)context;
    void *memory = NULL;
    if (npg_is_sanitized())
        return posix_memalign(&memory, NPG_ALIGNMENT, (size_t)size) ? NULL : memory;
    npg_shelf *spares = npg_spares();
    if (spares) memory = npg_shelf_take(spares, (size_t)size);
    return memory ? memory : npg_allocate((size_t)size);
}

static inline void npg_scratch_release(void *context, void *memory, int64_t size) {
    (void)context;
    if (npg_is_sanitized() || !memory) {
        free(memory);
        return;
    }
    npg_shelf *spares = (size_t)size <= NPG_LARGEST_SPARE ? npg_spares() : NULL;
    if (spares && spares->count == NPG_SPARE_BLOCKS) npg_free(npg_shelf_remove(spares, 0));
    if (spares) npg_shelf_put(spares, memory);
    else npg_free(memory);
}

/* A sixteenth of the machine's memory, or of what a container may take. */
static inline size_t npg_cache_limit(const char *root) {
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    double quota = npg_memory_quota(root), share = (quota < bytes ? quota : bytes) / 16;
    return share < NPG_LARGEST_CACHE ? (size_t)share : NPG_LARGEST_CACHE;
}

/* Call once, before the first allocation. */
static inline void npg_init_memory(void) {
    npg_memory.cache_limit = npg_cache_limit("");
    npg_memory.has_spares = !pthread_key_create(&npg_memory.spares, npg_drop_spares);
    pthread_atfork(npg_lock_cache, npg_unlock_cache, npg_unlock_cache);
}

#endif
