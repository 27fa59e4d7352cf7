// The native functions that Python calls for each event, as objects.
#pragma once

#include <Python.h>

namespace distprof {

// A new dict, keyed by the name of a sys.monitoring event, or "gc". Some have a word before that,
// as "light PY_START" does. Null, with an exception set, on failure.
PyObject* make_callbacks();

}  // namespace distprof
