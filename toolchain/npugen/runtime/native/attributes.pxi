# Python values as a kernel's attributes.

cdef int convert_element(value, int64_t kind, npg_value *element) except -1:
    """Raises TypeError for a value of another kind, and OverflowError for one out of range."""
    if type(value) is not float and type(value) is not int:
        value = value.item() if getattr(value, "shape", None) == () else value
    if kind == NPG_KIND_BOOL:
        if not isinstance(value, int) or value not in (0, 1):
            raise TypeError
        element.integer = value
    elif kind == NPG_KIND_INT:
        element.integer = operator.index(value)
    elif isinstance(value, (float, int)) or isinstance(value, numbers.Real):
        element.real = value
    else:
        raise TypeError
    return 0


cdef bytes convert_attribute(value, const npg_attribute *attribute, str operator_name, str name):
    """The attribute's values, one `npg_value` each."""
    cdef tuple items
    cdef Py_ssize_t k
    if attribute.is_text:
        if not isinstance(value, str):
            raise TypeError(f"{operator_name}: '{name}' must be a string, not {value!r:.80}")
        text = value.encode(errors="surrogatepass")
        value = npg_find_word(attribute, text, len(text))
    try:
        if not attribute.is_list:
            items = (value,)
        elif isinstance(value, (list, tuple, range)):
            items = tuple(value)
        else:
            items = tuple(as_array(value, name).tolist())
        packed = PyBytes_FromStringAndSize(NULL, len(items) * sizeof(npg_value))
        for k in range(len(items)):
            convert_element(
                items[k], attribute.dtype.kind, <npg_value *>PyBytes_AS_STRING(packed) + k
            )
        return packed
    except TypeError:
        kind = {NPG_KIND_BOOL: "bool", NPG_KIND_INT: "int"}.get(attribute.dtype.kind, "float")
        wanted = f"a list of {kind}" if attribute.is_list else f"of type {kind}"
        raise TypeError(f"{operator_name}: '{name}' must be {wanted}, not {value!r:.80}") from None
    except OverflowError:
        raise ValueError(f"{operator_name}: '{name}' does not fit in 64 bits") from None
