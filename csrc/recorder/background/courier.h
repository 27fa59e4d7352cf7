// A thread that takes the GIL and calls Python when there is news, and otherwise sleeps.
//
// A pending call would not do: it waits for the main thread, which may be blocked for good, and on
// 3.12 a main thread that never lets go of the GIL does not notice one.
#pragma once

#include <Python.h>

#include "recorder/python_object.h"

namespace distprof::courier {

// These need the GIL. The callback takes no arguments, and no tool sees its calls.
void start(PyObject* callback);
void stop();
// Around a fork. A delivery that takes long is not waited for.
void pause();
void resume();
void forget_after_fork();

// From any thread, without the GIL. Summons that come close together make one call.
void summon();

// Calls the function between two of the main thread's instructions, unseen by any tool.
bool call_on_main_thread(PyObject* function);

// With tracing held off, the hook records nothing, and torch.compile leaves the frames alone.
Owned call_unseen(PyObject* function);

}  // namespace distprof::courier
