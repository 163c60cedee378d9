# The C side of a call, and the process's one pool and allocator.

cdef extern from "npugen/glibc.h":
    pass

cdef extern from "npugen/host/launch.h" nogil:
    enum:
        NPG_MAX_RANK, NPG_OK, NPG_INDEX_ERROR, NPG_NO_MEMORY, NPG_IN_PLACE
        NPG_KIND_INT, NPG_KIND_UINT, NPG_KIND_FLOAT, NPG_KIND_BFLOAT, NPG_KIND_BOOL

    ctypedef void (*npg_task)(void *, int64_t) noexcept
    ctypedef void *npg_kernel

    ctypedef struct npg_host:
        void *context
        void (*parallel_for)(void *, npg_task, void *, int64_t) noexcept
        void *(*allocate)(void *, int64_t) noexcept
        void (*release)(void *, void *, int64_t) noexcept

    ctypedef union npg_value:
        int64_t integer
        double real

    ctypedef struct npg_attr:
        const void *values
        int64_t length

    ctypedef struct npg_dtype:
        int64_t kind

    ctypedef struct npg_attribute:
        npg_dtype dtype
        int64_t is_list, is_text

    ctypedef struct npg_parameter:
        int64_t is_optional, updates

    ctypedef struct npg_signature:
        int64_t input_count, output_count
        const npg_parameter *parameters
        const npg_attribute *attrs

    ctypedef struct npg_operand:
        bint is_given
        void *data
        int64_t rank
        int64_t *shape
        int64_t *strides

    ctypedef void *npg_storing_kernel

    ctypedef struct npg_weights:
        npg_storing_kernel kernel
        uint64_t constant
        void *filled

    ctypedef struct npg_call:
        npg_weights *weights
        const npg_signature *signature
        npg_operand *operands
        npg_attr *attrs
        char *message

    npg_call *npg_begin_call(const npg_signature *, const npg_host *)
    int64_t npg_find_word(const npg_attribute *, const char *text, size_t length)
    int32_t npg_bind(npg_call *)
    int64_t npg_stored_sizes(const npg_call *, int64_t position, int64_t *sizes)
    void npg_order_batch(npg_call *)
    void npg_plan_output(npg_call *, int64_t position, const int64_t *sizes, int64_t rank)
    bint npg_is_brief(const npg_call *)
    int64_t npg_presence(const npg_call *, int64_t position)
    int32_t npg_lay_out(npg_call *)
    bint npg_must_run_again(npg_call *, int32_t status)
    int32_t npg_launch(npg_call *, npg_kernel)
    void npg_end_call(npg_call *)

cdef extern from *:
    int __builtin_ctz(unsigned) nogil

cdef extern from "npugen/host/cpu.h" nogil:
    bint npg_cpu_runs(const char *target)
    int npg_usable_cores(const char *root)

cdef extern from "npugen/host/pool.h" nogil:
    enum: NPG_MAX_THREADS
    void npg_init_pool()
    int npg_get_threads()
    void npg_set_threads(int)
    void npg_refuse_lenders()
    void npg_pool_parallel_for(void *, npg_task, void *, int64_t)

cdef extern from "npugen/host/memory.h" nogil:
    void npg_init_memory()
    size_t npg_cache_limit(const char *root)
    bint npg_is_sanitized()
    void *npg_allocate(size_t)
    void *npg_reallocate(void *, size_t)
    void npg_free(void *)
    void *npg_scratch_allocate(void *, int64_t)
    void npg_scratch_release(void *, void *, int64_t)


npg_init_pool()
npg_init_memory()

cdef npg_host host
host.parallel_for = npg_pool_parallel_for
host.allocate = npg_scratch_allocate
host.release = npg_scratch_release

HOST_ADDRESS = <uintptr_t>&host
MAX_THREADS = NPG_MAX_THREADS


def cpu_runs(str target):
    return npg_cpu_runs(target.encode())


def usable_cores(root=""):
    """`root` is the folder that has `proc` and `sys`."""
    return npg_usable_cores(os.fsencode(root))


def cache_limit(root=""):
    """The most bytes of freed memory that are kept for later calls."""
    return npg_cache_limit(os.fsencode(root))


def get_threads():
    return npg_get_threads()


def set_threads(int count, bint is_chosen):
    npg_set_threads(count)
    if is_chosen:
        npg_refuse_lenders()


cdef int check(npg_call *call, int32_t status) except -1:
    if status == NPG_OK:
        return 0
    fault = {NPG_INDEX_ERROR: IndexError, NPG_NO_MEMORY: MemoryError}.get(status, ValueError)
    raise fault(call.message.decode("utf-8", "replace"))
