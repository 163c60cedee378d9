cdef extern from "npugen/kernel.h" nogil:
    ctypedef float f32
    ctypedef double f64
    ctypedef signed char int8_t
    ctypedef unsigned char uint8_t
    ctypedef short int16_t
    ctypedef unsigned short uint16_t
    ctypedef int i32
    ctypedef unsigned int u32
    ctypedef long long i64
    ctypedef unsigned long long u64
    const f64 INFINITY, NAN

    # Cython takes these vectors for scalars, and so passes their operators on to C.
    ctypedef float vf32
    ctypedef int vi32
    ctypedef unsigned int vu32
    ctypedef struct vf64:
        pass
    ctypedef struct vi64:
        pass
    ctypedef struct vu64:
        pass
    ctypedef struct vu8:
        pass
    ctypedef struct vu16:
        pass
    ctypedef struct vbool:
        pass

    ctypedef struct npg_tensor:
        void *data
    ctypedef struct npg_attr:
        const void *values
    ctypedef struct npg_host:
        pass
    ctypedef struct npg_store:
        pass
    ctypedef struct npg_call:
        const npg_tensor *tensors
        const i64 *symbols
        const npg_attr *attrs
    ctypedef struct npg_blame:
        i32 fault
        i64 value
    ctypedef struct npg_frame:
        const npg_call *call
    ctypedef struct npg_axis:
        pass
    ctypedef union npg_slot:
        void *pointer
        bint as_bool
        f32 as_f32
        f64 as_f64
        i32 as_i32
        u32 as_u32
        i64 as_i64
        u64 as_u64
    ctypedef i32 (*npg_body)(npg_frame *) noexcept nogil
    ctypedef i32 (*npg_part)(npg_frame *, const npg_slot *, const i64 *, const i64 *) noexcept nogil
    const i32 NPG_FAULT_NO_MEMORY, NPG_FAULT_NAN, NPG_GIVEN, NPG_IN_PLACE

    bint npg_rarely(bint)
    i64 npg_stride(const npg_tensor *, i64 axis)
    i64 npg_size(const npg_tensor *, i64 axis)
    i64 npg_outer_size(const npg_tensor *, i64 batch)
    i64 npg_batch_offset(const npg_tensor *, i64 batch, i64 index)
    void *npg_reserve(npg_frame *, f64 size)
    void *npg_grow(npg_frame *, void *, f64 size)
    bint npg_is_constant(const npg_call *, i64 input)
    bint npg_store_is_new(const npg_call *)
    void *npg_kept(const npg_call *, f64 size)
    i32 npg_blame_value(const npg_call *, i32 fault, i64 value)
    const char *npg_show_value(const char *before, i64 value, const char *after)
    void npg_fetch_far(const void *, i64 bytes)
    npg_axis npg_cut(i64 extent, i64 grain)
    i32 npg_share(const npg_call *, npg_part, const npg_slot *, npg_axis *, i64 rank, f64 cycles)
    i32 npg_enter(npg_body, const npg_tensor *, const i64 *, const npg_attr *, const npg_host *, npg_blame *, npg_store *)
    i32 npg_enter_lending(const char *itemsizes, npg_body, const npg_tensor *, const i64 *, const npg_attr *,
                          const npg_host *, npg_blame *, npg_store *)
    i32 npg_run_dense(npg_frame *, npg_body, const char *itemsizes, i64 count, f64 cycles, bint has_products)
    i32 npg_status(i32 fault, const char **message)

    const i32 NPG_INT8, NPG_UINT8, NPG_INT16
    bint npg_product_f16(npg_frame *, ...)
    bint npg_product_bf16(npg_frame *, ...)
    bint npg_product_f32(npg_frame *, ...)
    bint npg_product_f64(npg_frame *, ...)
    bint npg_product_i32(npg_frame *, ...)
