# DLPack tensors as NumPy arrays, with no copy. NumPy's own `from_dlpack` has no bfloat16.

cdef struct DLTensor:
    char *data
    int32_t device_type, device_id, rank
    uint8_t kind, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void *manager
    void *deleter
    uint64_t flags
    DLTensor tensor

cdef struct DLPackExchangeAPI:
    uint32_t major, minor
    void *previous
    void *allocate
    void *export
    void *take
    int (*describe)(PyObject *, DLTensor *) except -1

cdef enum:
    DL_CPU = 1
    DL_CUDA_HOST = 3
    DL_READ_ONLY_OR_COPIED = 3

cdef dict DL_KINDS = {
    NPG_KIND_INT: "int", NPG_KIND_UINT: "uint", NPG_KIND_FLOAT: "float", NPG_KIND_BFLOAT: "bfloat"
}
# By 256 times the kind, plus the bits.
cdef dict DL_DTYPES = {256 * NPG_KIND_BOOL + 8: DType.BOOL} | {
    256 * kind + 8 * dtype.itemsize: dtype
    for kind, prefix in DL_KINDS.items()
    for dtype in DTYPES
    if dtype.startswith(prefix)
}


cdef object export(value, str what):
    # PyTorch negates some views lazily, and exports them without the sign.
    if getattr(value, "is_neg", bool)():
        raise TypeError(f"{what} is negated lazily; pass its `resolve_neg()`")
    try:
        try:
            return value.__dlpack__(max_version=(1, 0))
        except TypeError:
            return value.__dlpack__()
    except (BufferError, RuntimeError) as fault:
        raise TypeError(f"{what} cannot be shared through DLPack: {fault}") from None


cdef cnp.ndarray from_dlpack(value, str what):
    cdef DLManagedTensorVersioned *managed
    cdef DLTensor *tensor
    cdef int flags = 0
    capsule = export(value, what)
    if PyCapsule_IsValid(capsule, b"dltensor_versioned"):
        managed = <DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        if managed.major != 1:
            raise TypeError(f"{what} uses DLPack {managed.major}, and npugen knows version 1")
        tensor = &managed.tensor
        flags = 0 if managed.flags & DL_READ_ONLY_OR_COPIED else cnp.NPY_ARRAY_WRITEABLE
    elif PyCapsule_IsValid(capsule, b"dltensor"):
        tensor = <DLTensor *>PyCapsule_GetPointer(capsule, b"dltensor")
    else:
        raise TypeError(f"{what} has a `__dlpack__` that gives no DLPack capsule")

    # The capsule stays unconsumed, so its own destructor releases the tensor after the array.
    return viewed(tensor, flags, capsule, value, what)


cdef cnp.ndarray viewed(const DLTensor *tensor, int flags, owner, value, str what):
    if tensor.device_type not in (DL_CPU, DL_CUDA_HOST):
        raise TypeError(f"{what} is on another device, and kernels run on the CPU")
    dtype = DL_DTYPES.get(256 * tensor.kind + tensor.bits)
    if dtype is None or tensor.lanes != 1:
        raise TypeError(f"{what} has a dtype that npugen lacks ({getattr(value, 'dtype', '?')})")
    if not 0 <= tensor.rank <= NPG_MAX_RANK:
        raise ValueError(f"{what} has over {NPG_MAX_RANK} axes")
    if not tensor.data:
        shape = [tensor.shape[axis] for axis in range(tensor.rank)]
        if 0 not in shape:
            raise TypeError(f"{what} has no memory behind it")
        return np.empty(shape, dtype.numpy)
    cdef char *data = tensor.data + tensor.byte_offset
    array = make_array(dtype.numpy, tensor.rank, tensor.shape, tensor.strides, data, flags)
    cnp.set_array_base(array, owner)
    return array


cdef class Exchange:
    """Views a framework's tensors through the C functions that DLPack has its type offer."""

    cdef type tensor_type
    cdef const DLPackExchangeAPI *api

    def __init__(self, tensor_type):
        capsule, self.tensor_type = tensor_type.__dlpack_c_exchange_api__, <type>tensor_type
        self.api = <const DLPackExchangeAPI *>PyCapsule_GetPointer(capsule, b"dlpack_exchange_api")
        if self.api.major != 1:
            raise TypeError(f"{tensor_type} uses DLPack {self.api.major}, and npugen knows version 1")

    def arrays(self, tuple values):
        """`values` with an array for each tensor, and whether all of those are contiguous."""
        cdef DLTensor tensor
        cdef list found = []
        cdef bint are_contiguous = True
        for value in values:
            if isinstance(value, self.tensor_type):
                self.api.describe(<PyObject *>value, &tensor)
                value = viewed(&tensor, cnp.NPY_ARRAY_WRITEABLE, value, value, "a tensor")
                are_contiguous &= cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value)
            found.append(value)
        return found, are_contiguous
