# The steps that every call takes. `Operator` adds the rare ones, in Python.

cdef enum:
    # An argument's code is one byte: its format, and below that its element type.
    FORMAT_SHIFT = 5
    TYPE_MASK = (1 << FORMAT_SHIFT) - 1
    NOT_GIVEN = 255

cdef bytes AS_LISTED = bytes([k for k, format in enumerate(FORMATS) if format.as_listed])
cdef tuple NUMBER_TYPES = (bool, int, float)
cdef tuple ELEMENT_TYPES = DTYPES + NUMBER_TYPES
assert len(ELEMENT_TYPES) <= TYPE_MASK and len(FORMATS) <= 256 >> FORMAT_SHIFT


cdef class Literal:
    """Python numbers for an input, which take the dtype of the column."""

    cdef readonly object value
    cdef uint8_t code

    def __init__(self, value, number_type):
        self.value = value
        self.code = len(DTYPES) + NUMBER_TYPES.index(number_type)


cdef class Plan:
    """One column, ready to call. A tensor that is not `laid_out` goes to the kernel as stored."""

    cdef object packed
    cdef const npg_signature *signature
    cdef npg_kernel kernel
    cdef npg_weights weights
    cdef tuple dtypes, formats, laid_out
    cdef bytes format_codes
    cdef bint has_layouts, has_blocked_labels
    cdef type tensor_type

    def __init__(
        self, packed, uintptr_t kernel, tuple dtypes, tuple formats, tuple laid_out, tensor_type
    ):
        self.packed, self.dtypes, self.formats, self.laid_out = packed, dtypes, formats, laid_out
        self.signature = <const npg_signature *><uintptr_t>packed.address
        self.kernel = <npg_kernel>kernel
        self.tensor_type = tensor_type
        self.format_codes = bytes(map(FORMATS.index, formats))
        self.has_layouts = any(laid_out)
        self.has_blocked_labels = any([f.is_blocked and not l for f, l in zip(formats, laid_out)])

    def keep_weights(self, uintptr_t kernel, uint64_t constant):
        """From now on, the inputs with a bit in `constant` and all attributes never change."""
        self.weights.kernel, self.weights.constant = <npg_storing_kernel>kernel, constant

    def __dealloc__(self):
        free(self.weights.filled)

    cdef object label(self, const npg_call *call, Py_ssize_t k, cnp.ndarray array, shared_shape):
        """A new output as its caller gets it."""
        cdef uint8_t code = self.format_codes[k]
        if code == 0:
            return array
        if self.laid_out[k] is not True and code not in AS_LISTED:
            return self.tensor_type(array, self.formats[k], shared_shape)
        cdef Labelled tensor = Labelled.__new__(self.tensor_type)
        tensor.data, tensor.format, tensor.format_code = array, self.formats[k], code
        tensor.shape = as_tuple(call.operands[k].shape, call.operands[k].rank)
        return tensor


cdef inline cnp.ndarray array_of(value):
    return <cnp.ndarray>value if type(value) is cnp.ndarray else (<Labelled>value).data


cdef inline void give(npg_operand *operand, cnp.ndarray array) noexcept:
    cdef int shift = __builtin_ctz(cnp.PyArray_ITEMSIZE(array))  # A division would be slower.
    operand.is_given = True
    operand.data = cnp.PyArray_DATA(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        operand.strides[axis] = cnp.PyArray_STRIDE(array, axis) >> shift


cdef bint is_as_bound(const npg_call *call, Py_ssize_t position, cnp.ndarray array) noexcept:
    cdef int64_t sizes[2 * NPG_MAX_RANK]
    cdef int64_t rank = npg_stored_sizes(call, position, sizes)
    return rank == cnp.PyArray_NDIM(array) and not memcmp(sizes, cnp.PyArray_DIMS(array), 8 * rank)


cdef tuple as_tuple(const int64_t *sizes, int64_t rank):
    return tuple([sizes[axis] for axis in range(rank)])


cdef list decode(bytes key):
    return [
        None
        if code == NOT_GIVEN
        else (ELEMENT_TYPES[code & TYPE_MASK], FORMATS[code >> FORMAT_SHIFT])
        for code in key
    ]


cdef class Dispatcher:
    """A call's `values` are its inputs, then outputs, then attributes. None is not given."""

    cdef str name
    cdef tuple names
    cdef dict keywords, plans
    cdef Plan last_plan
    cdef bytes last_key
    cdef Py_ssize_t inputs, tensors
    cdef npg_host host

    def __init__(self, str name, tuple inputs, tuple outputs, tuple attrs):
        self.name, self.names = name, inputs + outputs + attrs
        self.inputs, self.tensors = len(inputs), len(inputs) + len(outputs)
        self.keywords = {name: k for k, name in enumerate(self.names) if name not in outputs}
        self.plans, self.host = {}, host

    def _borrow_threads(self, uintptr_t lender):
        """`lender` is the address of an `npg_lender` that outlives this."""
        self.host.context = <void *>lender

    def __call__(self, *args, **kwargs):
        cdef list values = self.arrange(args, kwargs)
        cdef list outs = values[:] if kwargs else None  # As given, to be returned.
        cdef Plan plan = self.find_plan(values)
        if plan.has_blocked_labels:
            return self.invoke_on_padding(plan, values, outs)
        return self.invoke(plan, values, outs)

    cdef object invoke_on_padding(self, Plan plan, list values, list outs):
        """The kernel takes padding for elements, so a subscript out of range may be only that."""
        try:
            return self.invoke(plan, values[:], outs)
        except IndexError:
            values[: self.inputs] = map(self._repad, values[: self.inputs])
        return self.invoke(plan, values, outs)

    cdef inline object invoke(self, Plan plan, list values, list outs):
        cdef npg_call *call = npg_begin_call(plan.signature, &self.host)
        if not call:
            raise MemoryError
        if plan.weights.kernel:
            call.weights = &plan.weights
        try:
            return self.run(call, plan, values, outs)
        finally:
            npg_end_call(call)

    def _classify(self, tuple args, dict kwargs):
        return decode(self.encode(self.arrange(args, kwargs)))

    def _rehearse(self, dict arguments):
        """Checks a call and runs nothing. Gives its plan, output shapes and packed attributes."""
        cdef list values = self.arrange((), arguments), arrays = [None] * self.tensors
        cdef Plan plan = self.find_plan(values)
        cdef npg_call *call = npg_begin_call(plan.signature, &self.host)
        cdef Py_ssize_t k
        if not call:
            raise MemoryError
        try:
            self.bind(call, plan, values, arrays)
            shapes = []
            for k in range(self.inputs, self.tensors):
                shapes.append(as_tuple(call.operands[k].shape, call.operands[k].rank))
        finally:
            npg_end_call(call)
        return plan, shapes, values[self.tensors :]

    cdef Plan find_plan(self, list values):
        """Most calls are like the one before, and need no key of their own."""
        cdef Py_ssize_t k
        cdef Plan plan = self.last_plan
        cdef bytes key = self.last_key
        for k in range(self.tensors if plan is not None else 0):
            if self.code_of(values, k) != <uint8_t>PyBytes_AS_STRING(key)[k]:
                plan = None
        if plan is None:
            key = self.encode(values)
            if (plan := self.plans.get(key)) is None:
                plan = self.plans[key] = self._plan(decode(key))
            self.last_plan, self.last_key = plan, key
        return plan

    cdef list arrange(self, tuple args, dict kwargs):
        cdef list values = [None] * len(self.names)
        cdef Py_ssize_t k
        if len(args) > self.inputs:
            raise TypeError(
                f"{self.name}: {len(args)} arguments by position, for the inputs "
                f"({', '.join(self.names[:self.inputs])}); pass attributes and `out` by name"
            )
        for k in range(len(args)):
            values[k] = args[k]
        for keyword, value in kwargs.items():
            if keyword == "out":
                self.arrange_outputs(value, values)
                continue
            k = self.keywords.get(keyword, -1)
            if k < 0:
                known = ", ".join([*self.keywords, "out"])
                raise TypeError(f"{self.name}: unexpected argument '{keyword}'; it takes {known}")
            if k < len(args):
                raise TypeError(f"{self.name}: '{keyword}' is given twice")
            values[k] = value
        return values

    cdef int arrange_outputs(self, out, list values) except -1:
        cdef Py_ssize_t count = self.tensors - self.inputs
        if isinstance(out, tuple) and len(<tuple>out) == count:
            values[self.inputs : self.tensors] = out
        elif count == 1 and not isinstance(out, tuple):
            values[self.inputs] = out
        elif out is not None:
            names = ", ".join(self.names[self.inputs : self.tensors])
            raise TypeError(f"{self.name}: `out` needs a tuple of one array for each of {names}")
        return 0

    cdef bytes encode(self, list values):
        return bytes([self.code_of(values, k) for k in range(self.tensors)])

    cdef inline int code_of(self, list values, Py_ssize_t k) except -1:
        """Also makes the argument an array, a Tensor or a Literal."""
        value = values[k]
        if value is None or (value is False and k >= self.inputs):
            values[k] = None
            return NOT_GIVEN
        if type(value) is not cnp.ndarray and not isinstance(value, (Labelled, Literal)):
            value = values[k] = self._convert(k, value)
        if type(value) is Literal:
            return (<Literal>value).code
        cdef int code = dtype_code(array_of(value))
        if code == UNKNOWN_DTYPE:
            self._refuse_dtype(k, value.dtype)
        if type(value) is not cnp.ndarray:
            code |= (<Labelled>value).format_code << FORMAT_SHIFT
        return code

    cdef inline int bind(self, npg_call *call, Plan plan, list values, list arrays) except -1:
        for k in range(self.inputs):
            if values[k] is not None:
                arrays[k] = self.give_input(call, plan, k, values[k])
        for k in range(self.tensors, len(values)):
            if values[k] is not None:
                values[k] = self.give_attribute(call, plan, k, values[k])
            elif call.attrs[k - self.tensors].length < 0:
                raise TypeError(f"{self.name}: the attribute '{self.names[k]}' is missing")
        check(call, npg_bind(call))
        return 0

    cdef object run(self, npg_call *call, Plan plan, list values, list outs):
        cdef list arrays = [None] * self.tensors
        shared_shape = self._shared_shape(values) if plan.has_blocked_labels else None
        self.bind(call, plan, values, arrays)
        self.give_outputs(call, plan, values, outs, arrays)
        for k in range(self.tensors if plan.has_layouts else 0):
            if plan.laid_out[k] is not True or not isinstance(values[k], Labelled):
                continue
            if not is_as_bound(call, k, array_of(values[k])):
                raise ValueError(f"{self.name}: '{self.names[k]}' had its data reshaped in place")
        if outs is not None:
            self.announce_writes(outs)
        launch(call, plan.kernel)
        return self.results(call, plan, values, outs, arrays, shared_shape)

    cdef inline int announce_writes(self, list outs) except -1:
        for k in range(self.inputs, self.tensors):
            if outs[k] is not None and type(outs[k]) is not cnp.ndarray:
                self._announce_write(outs[k])
        return 0

    cdef inline object results(
        self, npg_call *call, Plan plan, list values, list outs, list arrays, shared_shape
    ):
        for k in range(self.inputs, self.tensors):
            if values[k] is not None:
                if arrays[k] is not array_of(values[k]):
                    cnp.PyArray_CopyInto(array_of(values[k]), arrays[k])
                values[k] = outs[k]
            elif arrays[k] is not None:
                values[k] = plan.label(call, k, <cnp.ndarray>arrays[k], shared_shape)
        if self.tensors - self.inputs == 1:
            return values[self.inputs]
        return tuple(values[self.inputs : self.tensors])

    cdef cnp.ndarray give_input(self, npg_call *call, Plan plan, Py_ssize_t position, value):
        cdef npg_operand *operand = &call.operands[position]
        cdef cnp.ndarray array
        if type(value) is Literal:
            value = self._cast(position, value, plan.dtypes[position])
        array = array_of(value)
        if not is_addressable(array):
            array = np.array(array, plan.dtypes[position])
        give(operand, array)
        if plan.laid_out[position] is True:
            shape = (<Labelled?>value).shape
            operand.rank = len(shape)
            for axis in range(operand.rank):
                operand.shape[axis] = shape[axis]
        else:
            operand.rank = cnp.PyArray_NDIM(array)
            for axis in range(operand.rank):
                operand.shape[axis] = cnp.PyArray_DIM(array, axis)
        return array

    cdef bytes give_attribute(self, npg_call *call, Plan plan, Py_ssize_t position, value):
        cdef Py_ssize_t k = position - self.tensors
        packed = convert_attribute(value, &plan.signature.attrs[k], self.name, self.names[position])
        call.attrs[k] = npg_attr(PyBytes_AS_STRING(packed), len(packed) // sizeof(npg_value))
        return packed

    cdef int give_outputs(
        self, npg_call *call, Plan plan, list values, list outs, list arrays
    ) except -1:
        """Where the kernel cannot write to `out` itself, it writes to a new array."""
        cdef int64_t sizes[NPG_MAX_RANK]
        cdef int64_t rank
        for k in range(self.inputs, self.tensors):
            if values[k] is not None:
                self.check_output(call, plan, k, values)
                if self.is_writable_in_place(plan, k, values, arrays):
                    arrays[k] = array_of(values[k])
                    give(&call.operands[k], <cnp.ndarray>arrays[k])
        npg_order_batch(call)
        for k in range(self.inputs, self.tensors):
            if arrays[k] is None:
                rank = npg_stored_sizes(call, k, sizes)
                npg_plan_output(call, k, sizes, rank)
                if outs is not None and outs[k] is False:
                    self.leave_out(call, k)
                    continue
                arrays[k] = new_output(
                    <cnp.dtype>plan.dtypes[k], rank, sizes, call.operands[k].strides
                )
                give(&call.operands[k], <cnp.ndarray>arrays[k])
        return 0

    cdef int leave_out(self, npg_call *call, Py_ssize_t k) except -1:
        if not call.signature.parameters[k].is_optional:
            raise TypeError(f"{self.name}: the output '{self.names[k]}' is not optional")
        call.operands[k].is_given, call.operands[k].data = True, NULL
        return 0

    cdef int check_output(self, npg_call *call, Plan plan, Py_ssize_t k, list values) except -1:
        cdef cnp.ndarray array = array_of(values[k])
        cdef npg_operand *operand = &call.operands[k]
        cdef bint fits = cnp.PyArray_NDIM(array) == operand.rank
        for axis in range(operand.rank if fits else 0):
            fits &= cnp.PyArray_DIM(array, axis) == operand.shape[axis]
        if not fits or plan.laid_out[k] is True:
            shape = (values[k] if plan.laid_out[k] else <object>array).shape
            if shape != as_tuple(operand.shape, operand.rank):
                raise ValueError(
                    f"{self.name}: `out` has shape {shape}, but the output '{self.names[k]}' "
                    f"has shape {as_tuple(operand.shape, operand.rank)}"
                )
        if not cnp.PyArray_ISWRITEABLE(array):
            raise ValueError(f"{self.name}: `out` for '{self.names[k]}' is read-only")
        for axis in range(cnp.PyArray_NDIM(array) if cnp.PyArray_SIZE(array) else 0):
            if cnp.PyArray_STRIDE(array, axis) == 0 and cnp.PyArray_DIM(array, axis) > 1:
                raise ValueError(f"{self.name}: `out` for '{self.names[k]}' is a broadcast view")
        for other in range(self.inputs, k):
            if values[other] is not None and may_overlap(array_of(values[other]), array):
                self._refuse_overlap(other, k, array_of(values[other]), array)
        return 0

    cdef bint is_writable_in_place(
        self, Plan plan, Py_ssize_t k, list values, list arrays
    ) except -1:
        cdef cnp.ndarray array = array_of(values[k])
        # A call on padding may run twice.
        cdef Py_ssize_t source = -1 if plan.has_blocked_labels else plan.signature.parameters[k].updates
        cdef Py_ssize_t at
        for at, other in enumerate(arrays):
            if other is not None and may_overlap(<cnp.ndarray>other, array):
                if at != source or not is_same_view(<cnp.ndarray>other, array):
                    return False
        return is_addressable(array) and not may_overlap_itself(array)
