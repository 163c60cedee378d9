# Running a bound call: with the GIL, without it, or so that Ctrl-C ends it.

cdef extern from "npugen/host/interrupt.h" nogil:
    enum: NPG_INTERRUPTED
    void npg_init_interrupts()
    bint npg_may_be_long(const npg_call *)
    int32_t npg_run_interruptibly(npg_call *, npg_kernel)

# Python runs its signal handlers on this thread alone.
cdef unsigned long main_thread = threading.main_thread().ident


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


npg_init_interrupts()
os.register_at_fork(after_in_child=_become_main_thread)


cdef bint may_interrupt(const npg_call *call) noexcept:
    """An update in place could be neither left half done nor run again."""
    cdef int64_t first = call.signature.input_count, k
    for k in range(first, first + call.signature.output_count):
        if npg_presence(call, k) == NPG_IN_PLACE:
            return False
    return <unsigned long>PyThread_get_thread_ident() == main_thread


cdef inline int launch(npg_call *call, npg_kernel kernel) except -1:
    cdef int32_t status
    if npg_is_brief(call):
        status = npg_launch(call, kernel)
    elif npg_may_be_long(call) and may_interrupt(call):
        status = launch_interruptibly(call, kernel)
    else:
        with nogil:
            status = npg_launch(call, kernel)
    return check(call, status)


cdef int32_t launch_interruptibly(npg_call *call, npg_kernel kernel) except -1:
    """If the program's handler raises nothing, the kernel starts again."""
    cdef int32_t status = npg_lay_out(call) or NPG_INTERRUPTED
    while status == NPG_INTERRUPTED:
        PyErr_CheckSignals()
        with nogil:
            status = npg_run_interruptibly(call, kernel)
        if npg_must_run_again(call, status):
            status = NPG_INTERRUPTED
    return status
