// The PY_RETURN callback for torch's functions that step an optimizer; see
// capture/watching/torch_watch.py.
//
// Python code that runs once a step finds the caches cold, and takes about 50 us. So while one
// optimizer ends every step and no window waits, steps are counted here alone.
#pragma once

#include <Python.h>

#include <cstdint>

namespace distprof::optimizer_steps {

// `wrapper` and `scaler` are the code objects that step, and `marker` the one that the wrapper
// calls. Any may be None. `otherwise` gets the event's arguments unless it is dealt with here.
void configure(PyObject* wrapper, PyObject* scaler, PyObject* marker, PyObject* otherwise);

// From now on, each step of the optimizer behind this weak reference ends a step.
void take_over(PyObject* reference, uint64_t steps_done);
// Returns how many have ended since.
uint64_t hand_back();

void forget_after_fork();

PyObject* on_return(PyObject*, PyObject* const*, size_t, PyObject*);

}  // namespace distprof::optimizer_steps
