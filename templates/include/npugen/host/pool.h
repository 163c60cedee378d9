/* A fork-safe thread pool.

   It runs one job at a time, and the caller works too. A caller that finds it taken runs its
   tasks alone, since the cores are busy then anyway. Each thread starts on its own range of tasks,
   so that repeated calls find their data in the same core's cache, and then steals from the
   others' ends. Nobody waits for a worker that is still asleep.

   A job may instead run on a framework's threads, which spin after each of its own operators and
   would take the cores from the pool's. */
#ifndef NPUGEN_HOST_POOL_H
#define NPUGEN_HOST_POOL_H

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

#include "npugen/abi.h"

#define NPG_MAX_THREADS 1024
#define NPG_SPIN_NANOSECONDS 100000
#define NPG_JOB_OPEN (1u << 31)
/* The one signal that workers take, by which they are stopped. By default it is ignored. */
#define NPG_WORKER_SIGNAL SIGURG

typedef struct {
    _Alignas(128) _Atomic uint64_t bounds; /* The first task left, and above it the end. */
} npg_range;

/* A host's `context` may be one of these. The types are those of PyTorch's stable C interface. */
typedef struct {
    int32_t (*count_threads)(uint32_t *count);
    int32_t (*parallel_for)(int64_t start, int64_t stop, int64_t grain,
                            void (*run)(int64_t start, int64_t stop, void *), void *);
} npg_lender;

static struct {
    atomic_int threads;
    atomic_bool is_chosen; /* The user set `threads`, so no lender's are used. */
    atomic_bool taken;
    atomic_int workers;
    pthread_t handles[NPG_MAX_THREADS]; /* From 1. */
    pthread_mutex_t bed;
    pthread_cond_t alarm;
    atomic_int sleepers;

    _Alignas(128) atomic_uint job_number;
    atomic_uint attendance; /* NPG_JOB_OPEN, and the number of workers in the job. */
    atomic_int team, callers_cpu;
    npg_task task;
    void *argument;
    fenv_t float_mode;
    npg_range ranges[NPG_MAX_THREADS];
} npg_pool;

static inline void npg_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static inline int64_t npg_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The first or the last task of a range, or -1. */
static inline int64_t npg_take_task(npg_range *range, bool first) {
    uint64_t bounds = atomic_load(&range->bounds);
    for (;;) {
        int64_t start = (uint32_t)bounds, end = (int64_t)(bounds >> 32);
        if (start == end) return -1;
        uint64_t rest = first ? bounds + 1 : bounds - (1ull << 32);
        if (atomic_compare_exchange_weak(&range->bounds, &bounds, rest))
            return first ? start : end - 1;
    }
}

static inline void npg_work(int self) {
    int team = npg_pool.team;
    for (int step = 0; self < team && step < team; step++) {
        npg_range *range = &npg_pool.ranges[(self + step) % team];
        for (int64_t index; (index = npg_take_task(range, step == 0)) >= 0;)
            npg_pool.task(npg_pool.argument, index);
    }
}

static inline unsigned npg_await_job(unsigned seen, bool spin) {
    int64_t bedtime = npg_nanoseconds() + NPG_SPIN_NANOSECONDS;
    while (spin && npg_pool.job_number == seen && npg_nanoseconds() < bedtime) npg_relax();
    if (npg_pool.job_number == seen) {
        pthread_mutex_lock(&npg_pool.bed);
        npg_pool.sleepers++;
        while (npg_pool.job_number == seen) pthread_cond_wait(&npg_pool.alarm, &npg_pool.bed);
        npg_pool.sleepers--;
        pthread_mutex_unlock(&npg_pool.bed);
    }
    return npg_pool.job_number;
}

static inline bool npg_join_job(void) {
    unsigned attendance = npg_pool.attendance;
    while (attendance & NPG_JOB_OPEN)
        if (atomic_compare_exchange_weak(&npg_pool.attendance, &attendance, attendance + 1))
            return true;
    return false;
}

/* Linux may wake a worker on the caller's core, and then does so for every short job that follows. */
static inline void npg_leave_callers_cpu(void) {
    int cpu = sched_getcpu();
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != npg_pool.callers_cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (npg_pool.team <= CPU_COUNT(&allowed) && sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

static inline void *npg_worker(void *number) {
    int self = (int)(intptr_t)number;
    for (unsigned seen = 0;;) {
        seen = npg_await_job(seen, self < npg_pool.team);
        if (self < npg_pool.team) npg_leave_callers_cpu();
        if (self < npg_pool.team && npg_join_job()) {
            /* A caller may flush subnormals, and the thread count must not change the result. */
            fesetenv(&npg_pool.float_mode);
            npg_work(self);
            npg_pool.attendance--;
        }
    }
    return NULL;
}

/* Also what a forked child does, which inherits the state but none of the threads. */
static inline void npg_reset_pool(void) {
    pthread_mutex_init(&npg_pool.bed, NULL);
    pthread_cond_init(&npg_pool.alarm, NULL);
    npg_pool.workers = 0;
    npg_pool.sleepers = 0;
    npg_pool.attendance = 0;
    npg_pool.taken = false;
}

/* Call once, before the first job. No thread starts until one is needed. */
static inline void npg_init_pool(void) {
    npg_reset_pool();
    pthread_atfork(NULL, NULL, npg_reset_pool);
}

static inline int npg_get_threads(void) { return npg_pool.threads; }

static inline void npg_refuse_lenders(void) { npg_pool.is_chosen = true; }

static inline void npg_set_threads(int threads) {
    npg_pool.threads = threads < NPG_MAX_THREADS ? threads : NPG_MAX_THREADS;
}

/* Where the system refuses a thread, the others steal its share. */
static inline void npg_hire_workers(int wanted) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, NPG_WORKER_SIGNAL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (npg_pool.workers < wanted) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, npg_worker, (void *)(intptr_t)(npg_pool.workers + 1)))
            break;
        pthread_detach(thread);
        npg_pool.handles[npg_pool.workers + 1] = thread;
        npg_pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static inline void npg_share_job(npg_task task, void *argument, uint64_t count, int team) {
    npg_pool.task = task;
    npg_pool.argument = argument;
    npg_pool.team = team;
    npg_pool.callers_cpu = sched_getcpu();
    fegetenv(&npg_pool.float_mode);
    for (int member = 0; member < team; member++)
        npg_pool.ranges[member].bounds = count * member / team | count * (member + 1) / team << 32;
}

static inline void npg_open_job(void) {
    npg_pool.attendance = NPG_JOB_OPEN;
    npg_pool.job_number++;
    if (npg_pool.sleepers) {
        /* Passing through the lock ensures that whoever is falling asleep hears the alarm. */
        pthread_mutex_lock(&npg_pool.bed);
        pthread_mutex_unlock(&npg_pool.bed);
        pthread_cond_broadcast(&npg_pool.alarm);
    }
}

static inline void npg_close_job(void) {
    npg_pool.attendance &= ~NPG_JOB_OPEN;
    int64_t patience = npg_nanoseconds() + NPG_SPIN_NANOSECONDS;
    while (npg_pool.attendance) {
        if (npg_nanoseconds() < patience) npg_relax();
        else sched_yield();
    }
}

static void npg_work_on_loan(int64_t member, int64_t stop, void *unused) {
    (void)stop, (void)unused;
    fenv_t own_mode;
    fegetenv(&own_mode);
    fesetenv(&npg_pool.float_mode);
    npg_work((int)member);
    fesetenv(&own_mode);
}

static inline void npg_pool_parallel_for(void *context, npg_task task, void *argument,
                                         int64_t count) {
    const npg_lender *lender = npg_pool.is_chosen ? NULL : context;
    uint32_t threads = (uint32_t)npg_pool.threads;
    if (lender) lender->count_threads(&threads);
    int team = threads < NPG_MAX_THREADS ? (int)threads : NPG_MAX_THREADS;
    if (count < team) team = (int)count;
    if (team < 2 || count > UINT32_MAX || atomic_exchange(&npg_pool.taken, true)) {
        for (int64_t index = 0; index < count; index++) task(argument, index);
        return;
    }
    npg_share_job(task, argument, (uint64_t)count, team);
    if (lender) {
        lender->parallel_for(0, team, 1, npg_work_on_loan, NULL);
    } else {
        if (npg_pool.workers < team - 1) npg_hire_workers(team - 1);
        npg_open_job();
        npg_work(0);
        npg_close_job();
    }
    npg_pool.taken = false;
}

#endif
