# NumPy arrays: their dtypes, their place in memory, and new ones.

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
        void *(*realloc)(void *, void *, size_t) noexcept nogil
        void (*free)(void *, void *, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, PyObject *
    )

cdef enum:
    # Below this, NumPy's own allocator is the faster one, and alignment gains nothing.
    SMALLEST_ALIGNED = 1024
    UNKNOWN_DTYPE = 255

cdef tuple DTYPES = tuple(DType)
cdef tuple FORMATS = tuple(Format)
cdef int bfloat16_number = -1  # NumPy has one only once ml_dtypes is imported.
cdef uint8_t BFLOAT16_CODE = DTYPES.index(DType.BFLOAT16)

# By NumPy's type number, the position in DTYPES. Two numbers may stand for one dtype.
cdef uint8_t DTYPE_CODES[32]
memset(DTYPE_CODES, UNKNOWN_DTYPE, 32)
for character in "?bBhHiIlLqQefd":
    DTYPE_CODES[np.dtype(character).num] = DTYPES.index(np.dtype(character).name)


cdef class Labelled:
    """The fields of a `Tensor`."""

    cdef readonly cnp.ndarray data
    cdef readonly object format
    cdef readonly tuple shape
    cdef uint8_t format_code

    def __init__(self, cnp.ndarray data not None, format, tuple shape not None):
        self.data, self.format, self.shape = data, format, shape
        self.format_code = FORMATS.index(format)


def as_array(value, str what):
    """A NumPy array over the memory of an array, a NumPy scalar or a DLPack tensor."""
    if isinstance(value, (np.ndarray, np.generic)):
        if "numpy.ma" in sys.modules and np.ma.is_masked(value):
            raise TypeError(f"{what} has masked elements, which npugen would treat as values")
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return from_dlpack(value, what)
    raise TypeError(
        f"{what} must be a NumPy array, a NumPy scalar or a DLPack tensor, "
        f"not {type(value).__name__}"
    )


cdef inline uint8_t dtype_code(cnp.ndarray array) except? 0:
    global bfloat16_number
    cdef int number = cnp.PyArray_TYPE(array)
    if 0 <= number < 32:
        return DTYPE_CODES[number]
    if bfloat16_number < 0:
        bfloat16_number = DType.BFLOAT16.numpy.num
    return BFLOAT16_CODE if number == bfloat16_number else UNKNOWN_DTYPE


cdef inline bint is_addressable(cnp.ndarray array) noexcept:
    """Whether a kernel can use it in place: native bytes, and aligned to its elements."""
    cdef uintptr_t bits = <uintptr_t>cnp.PyArray_DATA(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        bits |= <uintptr_t>cnp.PyArray_STRIDE(array, axis)
    return bits & (cnp.PyArray_ITEMSIZE(array) - 1) == 0 and cnp.PyArray_ISNOTSWAPPED(array)


cdef inline (char *, char *) extent(cnp.ndarray array) noexcept:
    cdef char *low = cnp.PyArray_BYTES(array)
    cdef char *high = low + cnp.PyArray_ITEMSIZE(array)
    cdef cnp.npy_intp reach
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) == 0:
            return low, low
        reach = (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)
        if reach < 0:
            low += reach
        else:
            high += reach
    return low, high


cdef inline bint may_overlap(cnp.ndarray first, cnp.ndarray second) noexcept:
    a, b = extent(first), extent(second)
    return a[0] < b[1] and b[0] < a[1]


cdef bint is_same_view(cnp.ndarray first, cnp.ndarray second) noexcept:
    """For arrays of one dtype."""
    cdef int rank = cnp.PyArray_NDIM(first)
    if cnp.PyArray_DATA(first) != cnp.PyArray_DATA(second) or rank != cnp.PyArray_NDIM(second):
        return False
    for axis in range(rank):
        if cnp.PyArray_DIM(first, axis) != cnp.PyArray_DIM(second, axis):
            return False
        if cnp.PyArray_STRIDE(first, axis) != cnp.PyArray_STRIDE(second, axis):
            if cnp.PyArray_DIM(first, axis) > 1:
                return False
    return True


cdef bint may_overlap_itself(cnp.ndarray array) noexcept:
    """False where each axis steps over all that the axes with shorter strides reach."""
    cdef cnp.npy_intp stride, shorter, reach
    for axis in range(cnp.PyArray_NDIM(array)):
        stride, reach = abs(cnp.PyArray_STRIDE(array, axis)), 0
        for other in range(cnp.PyArray_NDIM(array)):
            shorter = abs(cnp.PyArray_STRIDE(array, other))
            if other != axis and shorter <= stride:
                reach += shorter * (cnp.PyArray_DIM(array, other) - 1)
        if cnp.PyArray_DIM(array, axis) > 1 and stride <= reach:
            return True
    return False


cdef void *output_malloc(void *context, size_t size) noexcept nogil:
    return npg_allocate(size)


cdef void *output_calloc(void *context, size_t count, size_t size) noexcept nogil:
    cdef void *memory = npg_allocate(count * size)
    return memset(memory, 0, count * size) if memory else NULL


cdef void *output_realloc(void *context, void *memory, size_t size) noexcept nogil:
    return npg_reallocate(memory, size)


cdef void output_free(void *context, void *memory, size_t size) noexcept nogil:
    npg_free(memory)


cdef PyDataMem_Handler output_handler
strcpy(output_handler.name, b"npugen")
output_handler.version = 1
output_handler.allocator = PyDataMemAllocator(
    output_malloc, output_calloc, output_realloc, output_free
)
cdef object OUTPUT_HANDLER = PyCapsule_New(&output_handler, b"mem_handler", NULL)


cdef cnp.ndarray make_array(
    cnp.dtype dtype, int rank, const int64_t *sizes, const int64_t *steps, void *data, int flags
):
    """`steps` are strides in elements, or NULL for row-major. With no `data`, it allocates."""
    cdef cnp.npy_intp strides[NPG_MAX_RANK]
    for axis in range(rank if steps else 0):
        strides[axis] = steps[axis] * dtype.itemsize
    Py_INCREF(dtype)
    return PyArray_NewFromDescr(
        <PyTypeObject *>cnp.ndarray, dtype, rank, <cnp.npy_intp *>sizes,
        &strides[0] if steps else NULL, data, flags, NULL,
    )


cdef cnp.ndarray new_output(cnp.dtype dtype, int rank, const int64_t *sizes, const int64_t *steps):
    cdef int64_t size = dtype.itemsize
    for axis in range(rank):
        size *= sizes[axis]
    if size < SMALLEST_ALIGNED or npg_is_sanitized():
        return make_array(dtype, rank, sizes, steps, NULL, 0)
    usual = PyDataMem_SetHandler(OUTPUT_HANDLER)
    try:
        return make_array(dtype, rank, sizes, steps, NULL, 0)
    finally:
        PyDataMem_SetHandler(usual)


def strided_array(cnp.dtype dtype, tuple shape, tuple strides):
    """A new output with no gaps. `strides` count elements."""
    cdef int64_t sizes[NPG_MAX_RANK]
    cdef int64_t steps[NPG_MAX_RANK]
    if len(shape) > NPG_MAX_RANK:
        raise ValueError(f"an output has over {NPG_MAX_RANK} axes")
    for axis in range(len(shape)):
        sizes[axis], steps[axis] = shape[axis], strides[axis]
    return new_output(dtype, len(shape), sizes, steps)
