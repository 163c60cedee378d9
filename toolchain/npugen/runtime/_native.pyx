# cython: language_level=3, infer_types=True, cdivision=True
# cython: boundscheck=False, wraparound=False, auto_pickle=False
"""The compiled part of the runtime. It is one module, as the pool and the allocator are static."""

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memset, strcpy

import numbers
import operator
import os
import sys
import threading
from importlib import import_module

import numpy as np

# A wheel holds this module under a name of its own. Cython also enters it under the name that it
# was compiled with, where npugen would take it for its own.
_COMPILED_AS = "npugen.runtime._native"
if __name__ != _COMPILED_AS and sys.modules.get(_COMPILED_AS) is sys.modules[__name__]:
    del sys.modules[_COMPILED_AS]
DType = import_module(".dtypes", __package__).DType
Format = import_module(".formats", __package__).Format

cnp.import_array()

include "native/host.pxi"
include "native/launch.pxi"
include "native/arrays.pxi"
include "native/dlpack.pxi"
include "native/attributes.pxi"
include "native/dispatcher.pxi"
include "native/xla.pxi"
