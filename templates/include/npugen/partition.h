/* Cutting a box of loop iterations into tasks. Part of kernel.h.

   The cuts depend on the sizes alone. Threads only decide who runs which task, so their number
   cannot change a bit of the result. */
#ifndef NPUGEN_PARTITION_H
#define NPUGEN_PARTITION_H

enum { NPG_MOST_TASKS = 256, NPG_TASK_CYCLES = 8000 };

/* A value that a function hands to its tasks. */
typedef union {
    void *pointer;
    int as_bool;
    f32 as_f32;
    f64 as_f64;
    i32 as_i32;
    u32 as_u32;
    i64 as_i64;
    u64 as_u64;
} npg_slot;

/* One loop: `units` runs of `grain` iterations, dealt out to `parts` tasks. */
typedef struct {
    int64_t extent, grain, units, parts;
} npg_axis;

typedef int32_t (*npg_part)(npg_frame *, const npg_slot *, const int64_t *begin,
                            const int64_t *end);

typedef struct {
    const npg_call *call;
    npg_part part;
    const npg_slot *shared;
    const npg_axis *axes;
    int64_t rank;
    int32_t fault;
} npg_job;

static inline npg_axis npg_cut(int64_t extent, int64_t grain) {
    return (npg_axis){extent, grain, extent > 0 ? (extent - 1) / grain + 1 : 0, 1};
}

static inline int64_t npg_cut_at(const npg_axis *axis, int64_t part) {
    if (part == 0 || part == axis->parts) return part ? axis->extent : 0;
    int64_t each = axis->units / axis->parts, spare = axis->units % axis->parts;
    return (each * part + spare * part / axis->parts) * axis->grain;
}

static __attribute__((unused)) void npg_run_task(void *argument, int64_t index) {
    npg_job *job = argument;
    if (__atomic_load_n(&job->fault, __ATOMIC_RELAXED)) return;
    int64_t begin[job->rank], end[job->rank];
    for (int64_t at = job->rank - 1; at >= 0; at--) {
        const npg_axis *axis = &job->axes[at];
        int64_t part = 0;
        if (axis->parts > 1) part = index % axis->parts, index /= axis->parts;
        begin[at] = npg_cut_at(axis, part);
        end[at] = npg_cut_at(axis, part + 1);
    }
    npg_frame frame = {job->call, NULL};
    int32_t fault = npg_leave(&frame, job->part(&frame, job->shared, begin, end));
    stream_fence(); /* Streaming stores must be visible before their task ends. */
    if (fault) __atomic_store_n(&job->fault, fault, __ATOMIC_RELAXED);
}

/* Each task has to start up, so once there are enough for a few threads they grow longer. */
static inline int64_t npg_tasks_for(double cycles) {
    int64_t tasks = 1;
    while (tasks < NPG_MOST_TASKS && cycles >= 2.0 * tasks * NPG_TASK_CYCLES * (tasks < 8 ? 1 : 4))
        tasks *= 2;
    return tasks;
}

/* Runs `part` over the whole box, which should take about `cycles`. Outer loops are cut first. */
static __attribute__((noinline, unused)) int32_t npg_share(const npg_call *call, npg_part part,
                                                           const npg_slot *shared, npg_axis *axes,
                                                           int64_t rank, double cycles) {
    int64_t wanted = npg_tasks_for(cycles), tasks = 1;
    for (int64_t at = 0; at < rank; at++) {
        if (axes[at].units == 0) return 0;
        if (tasks >= wanted) continue;
        int64_t missing = (wanted + tasks - 1) / tasks;
        axes[at].parts = axes[at].units < missing ? axes[at].units : missing;
        tasks *= axes[at].parts;
    }
    npg_job job = {call, part, shared, axes, rank, 0};
    if (tasks == 1)
        npg_run_task(&job, 0);
    else
        call->host->parallel_for(call->host->context, npg_run_task, &job, tasks);
    return job.fault;
}

#endif
