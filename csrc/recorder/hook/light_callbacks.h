// Light mode's callbacks for Python calls. They turn off the events of short functions.
#pragma once

#include <Python.h>

namespace distprof::light {

// `disable` is sys.monitoring.DISABLE. The dict `disabled` gets a weak reference to each code
// object for which that is returned. Both are kept for good.
void configure(PyObject* disable, PyObject* disabled);

// PY_THROW and PY_UNWIND cannot be turned off.
PyObject* on_start(PyObject*, PyObject* const*, size_t, PyObject*);
PyObject* on_throw(PyObject*, PyObject* const*, size_t, PyObject*);
PyObject* on_return(PyObject*, PyObject* const*, size_t, PyObject*);
PyObject* on_unwind(PyObject*, PyObject* const*, size_t, PyObject*);

}  // namespace distprof::light
