"""Redirecting CuPy's calls of CUDA to Python functions.

CuPy's Cython modules reach CUDA through the function pointers that its `runtime`, `driver` and
`nvrtc` modules publish in `__pyx_capi__`, and read them once, on import. Each is swapped for a
generated C function that calls Python. Unlike a ctypes callback, that can pass an exception on.
"""

import ctypes
import importlib
import re

from tests.cupy_on_host import _build
from tests.cupy_on_host._errors import refusal

# These do not touch a GPU.
KEPT = {"check_status", "get_build_version", "_getCUDAMajorVersion", "_is_cuda_python"}
# C result: (conversion from Python, the value that signals an exception)
RESULTS = {
    "PyObject *": (None, "0"),
    "int": ("PyLong_AsLongLong", "-1"),
    "intptr_t": ("PyLong_AsLongLong", "0"),
    "size_t": ("PyLong_AsLongLong", "-1"),
    "uintmax_t": ("PyLong_AsLongLong", "0"),
    "unsigned int": ("PyLong_AsLongLong", "0"),
    "float": ("PyFloat_AsDouble", "0"),
}
FORMATS = {"PyObject *": "O", "int": "i", "unsigned int": "I", "intptr_t": "l"}
FORMATS |= {"size_t": "k", "uintmax_t": "k"}
# Declared by hand, so that Python's headers need not be installed.
HEADER = """
#include <stddef.h>
#include <stdint.h>
struct PyObject;
extern "C" {
PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
long long PyLong_AsLongLong(PyObject*);
double PyFloat_AsDouble(PyObject*);
void Py_DecRef(PyObject*);
}
"""

_get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)


def replace(apis):
    """Point each named module of `cupy_backends.cuda` at a dict of functions."""
    for module_name, api in apis.items():
        module = importlib.import_module(f"cupy_backends.cuda.{module_name}")
        capsules = module.__pyx_capi__
        sources = {
            name: source
            for name, capsule in capsules.items()
            if name not in KEPT and (source := _trampoline(name, _get_name(capsule).decode()))
        }
        library = _build.load(HEADER + "".join(sources.values()))
        for name in sources:
            handler = api.get(name) or refusal(f"{module_name}.{name}")
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(handler))  # C keeps it for good
            ctypes.c_void_p.in_dll(library, f"handler_{name}").value = id(handler)
            _set_pointer(capsules[name], ctypes.cast(library[f"call_{name}"], ctypes.c_void_p))
            setattr(module, name, handler)


def _trampoline(name, signature):
    """C source for one function; None for a variable, or a texture helper that returns a struct."""
    signature = re.sub(r"struct __pyx_obj_\w+ \*", "PyObject *", signature)
    signature = re.sub(
        r"__pyx_t_\w+_(MemoryKind|Device)\b|cudaMemcpyKind|CUdevice", "int", signature
    )
    result, bracket, listed = (part.strip(" )") for part in signature.partition("("))
    if not bracket or result not in RESULTS:
        return None
    # Cython's own arguments come last, so they can be left out.
    types = [each for each in listed.split(", ") if "__pyx" not in each and each != "void"]
    declared = ", ".join(f"{each} a{i}" for i, each in enumerate(types))
    passed = "".join(f", a{i}" for i in range(len(types)))
    formats = "".join(FORMATS[each] for each in types)
    convert, failure = RESULTS[result]
    finish = f"auto value = {convert}(out); Py_DecRef(out); return value;"
    return f"""
        PyObject* handler_{name};
        extern "C" {result} call_{name}({declared}) {{
            PyObject* out = PyObject_CallFunction(handler_{name}, "({formats})"{passed});
            if (!out) return {failure};
            {finish if convert else "return out;"}
        }}
    """
