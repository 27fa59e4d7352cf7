// Records garbage collections among a thread's calls.
#pragma once

#include <Python.h>

namespace distprof {

// For gc.callbacks.
PyObject* on_collection(PyObject*, PyObject* const* arguments, size_t count, PyObject*);

}  // namespace distprof
