# What JAX needs of the runtime.

cdef extern from "npugen/host/xla.h" nogil:
    bint npg_xla_add(int64_t key, const npg_signature *, npg_kernel, const npg_host *)
    void *npg_xla_handler(void *)

cdef dict xla_plans = {}


def xla_handler():
    return PyCapsule_New(<void *>npg_xla_handler, NULL, NULL)


def offer_to_xla(int64_t key, Plan plan):
    """From now on, a call with this key runs the plan."""
    if key not in xla_plans:
        if not npg_xla_add(key, plan.signature, plan.kernel, &host):
            raise MemoryError
        xla_plans[key] = plan
