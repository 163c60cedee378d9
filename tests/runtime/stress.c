/* Several callers use the pool and the allocator at once. Each task must run exactly once. */
#define _GNU_SOURCE
#include <assert.h>

#include "npugen/host/memory.h"
#include "npugen/host/pool.h"

enum { CALLERS = 3, JOBS = 1500, MOST_TASKS = 40 };

static void count(void *counts, int64_t index) {
    int64_t size = (int64_t)1 << index % 22;
    char *scratch = npg_scratch_allocate(NULL, size);
    assert((uintptr_t)scratch % 64 == 0);
    scratch[0] = scratch[size - 1] = 1;
    ((int *)counts)[index] += scratch[0];
    npg_scratch_release(NULL, scratch, size);
}

static void *call(void *unused) {
    for (int job = 0; job < JOBS; job++) {
        int counts[MOST_TASKS] = {0}, tasks = job % MOST_TASKS;
        npg_set_threads(1 + job % 5);
        npg_pool_parallel_for(NULL, count, counts, tasks);
        for (int k = 0; k < MOST_TASKS; k++) assert(counts[k] == (k < tasks));
        if (job % 100 == 0) usleep(1000); /* Long enough for the workers to fall asleep. */
    }
    return NULL;
}

/* With an argument, other code has taken every thread-specific key, and keeps a value in one. */
int main(int argument_count, char **arguments) {
    static const char foreign[sizeof(npg_shelf)] = "not a shelf";
    pthread_t callers[CALLERS];
    for (pthread_key_t key; argument_count > 1 && !pthread_key_create(&key, NULL);)
        pthread_setspecific(key, foreign);
    npg_init_pool();
    npg_init_memory();
    npg_scratch_release(NULL, npg_scratch_allocate(NULL, 1), 1);
    for (int k = 0; k < CALLERS; k++) pthread_create(&callers[k], NULL, call, NULL);
    for (int k = 0; k < CALLERS; k++) pthread_join(callers[k], NULL);
    return 0;
}
