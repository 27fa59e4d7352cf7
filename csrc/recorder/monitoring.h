// The event source: callbacks for sys.monitoring and for gc.callbacks.
#pragma once

#include <Python.h>

namespace distprof {

// A new dict of callbacks, keyed by the name of a sys.monitoring event, or "gc". Some have
// a word before that, as "light PY_START" does.
// Null, with an exception set, on failure.
PyObject* make_callbacks();

// Called with an exception that is about to end the process. Set once, and never released.
inline PyObject* fatal_exception_callback = nullptr;

}  // namespace distprof
