/* Abandoning a kernel on SIGINT.

   Kernels poll nothing. They hold no lock and own only what the host lent them, so a signal handler
   may jump out of one at any point. Each thread has an escape while it runs a kernel's own code, and
   none while it is in the pool or the allocator: there it looks for the signal on its way back.

   The handler is in place only during such a call, and only one thread makes them. */
#ifndef NPUGEN_HOST_INTERRUPT_H
#define NPUGEN_HOST_INTERRUPT_H

#include <setjmp.h>

#include "npugen/host/launch.h"
#include "npugen/host/memory.h"
#include "npugen/host/pool.h"

/* Fewer steps than this end within a fraction of a second, however slow each is. */
#define NPG_MANY_STEPS (1 << 22)

enum { NPG_INTERRUPTED = NPG_VALUE_ERROR + 1 };

/* Stands before each block that the kernel has not given back yet. */
typedef struct npg_loan {
    _Alignas(NPG_ALIGNMENT) struct npg_loan *previous;
    struct npg_loan *next;
    int64_t size;
} npg_loan;

static struct {
    pthread_t caller;
    atomic_bool is_guarding, is_stopped;
    struct sigaction usual, usual_for_workers;
    sigjmp_buf *_Atomic escapes[NPG_MAX_THREADS]; /* The caller's, and then each worker's. */
    pthread_mutex_t lock;
    npg_loan loans; /* The head of a ring. */
} npg_interrupt;

static inline bool npg_may_be_long(const npg_call *call) {
    int64_t steps;
    if (!npg_has_work(call)) return false;
    if (npg_compute(call, &call->signature->steps, &steps) || steps < 0) return true;
    for (int64_t axis = 0; axis < call->batch_rank; axis++)
        if (__builtin_mul_overflow(steps, call->batch[axis], &steps)) return true;
    return steps >= NPG_MANY_STEPS;
}

/* This thread's place in `escapes`. A lender's has -1, and stops only between tasks. */
static inline int npg_seat(void) {
    pthread_t self = pthread_self();
    if (pthread_equal(self, npg_interrupt.caller)) return 0;
    for (int seat = 1; seat <= npg_pool.workers; seat++)
        if (pthread_equal(self, npg_pool.handles[seat])) return seat;
    return -1;
}

static inline sigjmp_buf *npg_leave_kernel(int seat) {
    return seat < 0 ? NULL : atomic_exchange(&npg_interrupt.escapes[seat], NULL);
}

static inline void npg_escape_if_stopped(int seat) {
    sigjmp_buf *escape = npg_interrupt.is_stopped ? npg_leave_kernel(seat) : NULL;
    if (escape) siglongjmp(*escape, 1);
}

static inline void npg_enter_kernel(int seat, sigjmp_buf *escape) {
    if (seat < 0) return;
    npg_interrupt.escapes[seat] = escape;
    npg_escape_if_stopped(seat);
}

static inline void npg_on_worker_signal(int number) {
    (void)number;
    int seat = npg_seat();
    if (seat > 0) npg_escape_if_stopped(seat);
}

/* Handlers block no signal, so a jump out of one has no mask to restore. */
static inline void npg_on_interrupt(int number, siginfo_t *info, void *context) {
    if (npg_seat() != 0) {
        pthread_kill(npg_interrupt.caller, number);
        return;
    }
    const struct sigaction *usual = &npg_interrupt.usual;
    if (usual->sa_flags & SA_SIGINFO) usual->sa_sigaction(number, info, context);
    else usual->sa_handler(number);
    if (atomic_exchange(&npg_interrupt.is_stopped, true)) return;

    struct sigaction action = {.sa_handler = npg_on_worker_signal, .sa_flags = SA_NODEFER};
    sigaction(NPG_WORKER_SIGNAL, &action, &npg_interrupt.usual_for_workers);
    for (int seat = 1; seat <= npg_pool.workers; seat++)
        if (npg_interrupt.escapes[seat]) pthread_kill(npg_pool.handles[seat], NPG_WORKER_SIGNAL);
    npg_escape_if_stopped(0);
}

typedef struct {
    npg_task task;
    void *argument;
} npg_guarded_job;

static void npg_guarded_task(void *argument, int64_t index) {
    const npg_guarded_job *job = argument;
    const int seat = npg_seat();
    sigjmp_buf escape;
    if (npg_interrupt.is_stopped) return;
    if (sigsetjmp(escape, 0)) return;
    npg_enter_kernel(seat, &escape);
    job->task(job->argument, index);
    npg_leave_kernel(seat);
}

static void npg_guarded_parallel_for(void *context, npg_task task, void *argument, int64_t count) {
    int seat = npg_seat();
    sigjmp_buf *escape = npg_leave_kernel(seat);
    npg_pool_parallel_for(context, npg_guarded_task, &(npg_guarded_job){task, argument}, count);
    npg_enter_kernel(seat, escape);
}

static void *npg_guarded_allocate(void *context, int64_t size) {
    int seat = npg_seat();
    sigjmp_buf *escape = npg_leave_kernel(seat);
    npg_loan *head = &npg_interrupt.loans, *loan = npg_scratch_allocate(context, sizeof *loan + size);
    if (loan) {
        pthread_mutex_lock(&npg_interrupt.lock);
        *loan = (npg_loan){head, head->next, sizeof *loan + size};
        head->next = head->next->previous = loan;
        pthread_mutex_unlock(&npg_interrupt.lock);
    }
    npg_enter_kernel(seat, escape);
    return loan ? loan + 1 : NULL;
}

static inline void npg_end_loan(npg_loan *loan) {
    pthread_mutex_lock(&npg_interrupt.lock);
    loan->previous->next = loan->next;
    loan->next->previous = loan->previous;
    pthread_mutex_unlock(&npg_interrupt.lock);
    npg_scratch_release(NULL, loan, loan->size);
}

static void npg_guarded_release(void *context, void *memory, int64_t size) {
    (void)context, (void)size;
    int seat = npg_seat();
    sigjmp_buf *escape = npg_leave_kernel(seat);
    npg_end_loan((npg_loan *)memory - 1);
    npg_enter_kernel(seat, escape);
}

/* False where the process has no handler, and so dies of the signal or ignores it. */
static inline bool npg_begin_guard(void) {
    struct sigaction *usual = &npg_interrupt.usual;
    sigaction(SIGINT, NULL, usual);
    if (usual->sa_handler == SIG_DFL || usual->sa_handler == SIG_IGN) return false;
    npg_interrupt.caller = pthread_self();
    npg_interrupt.is_guarding = true;
    struct sigaction own = {.sa_sigaction = npg_on_interrupt, .sa_flags = SA_SIGINFO | SA_NODEFER};
    return !sigaction(SIGINT, &own, NULL);
}

static inline void npg_end_guard(void) {
    if (!npg_interrupt.is_guarding) return;
    sigaction(SIGINT, &npg_interrupt.usual, NULL);
    if (atomic_exchange(&npg_interrupt.is_stopped, false))
        sigaction(NPG_WORKER_SIGNAL, &npg_interrupt.usual_for_workers, NULL);
    npg_interrupt.is_guarding = false;
}

static __attribute__((noinline)) int32_t npg_run_guarded(npg_call *call, npg_kernel kernel,
                                                         const char **message) {
    const npg_host guarded = {call->host->context, npg_guarded_parallel_for, npg_guarded_allocate,
                              npg_guarded_release};
    sigjmp_buf escape;
    if (sigsetjmp(escape, 0)) return NPG_INTERRUPTED;
    npg_enter_kernel(0, &escape);
    int32_t status = npg_call_kernel(call, kernel, &guarded, message);
    npg_leave_kernel(0);
    return status;
}

/* Runs a call that is laid out. After NPG_INTERRUPTED the usual handler has seen the signal, the
   outputs are partly written, and the call may be run again. */
static inline int32_t npg_run_interruptibly(npg_call *call, npg_kernel kernel) {
    if (!npg_begin_guard()) return npg_run_kernel(call, kernel);
    const char *message = NULL;
    fenv_t float_mode; /* A handler starts with the default one, and a jump keeps that. */
    fegetenv(&float_mode);
    int32_t status = npg_run_guarded(call, kernel, &message);
    npg_end_guard();
    if (status != NPG_INTERRUPTED) return npg_conclude(call, status, message);
    fesetenv(&float_mode);
    while (npg_interrupt.loans.next != &npg_interrupt.loans) npg_end_loan(npg_interrupt.loans.next);
    return status;
}

/* Also what a forked child does, in which the guarded call does not go on. */
static inline void npg_reset_interrupts(void) {
    npg_end_guard();
    pthread_mutex_init(&npg_interrupt.lock, NULL);
    npg_interrupt.loans.previous = npg_interrupt.loans.next = &npg_interrupt.loans;
    for (int seat = 0; seat < NPG_MAX_THREADS; seat++) npg_interrupt.escapes[seat] = NULL;
}

/* Call once, before the first call. */
static inline void npg_init_interrupts(void) {
    npg_reset_interrupts();
    pthread_atfork(NULL, NULL, npg_reset_interrupts);
}

#endif
