// What any event source does with an event, whatever state the thread is in.
#pragma once

#include "recorder/hook/interpreter.h"

// Each returns None, without a reference, so that a callback can end by jumping to it.
namespace distprof {

// `thrown`: entered by throw().
DISTPROF_APART PyObject* record_entry(Interpreter::Frame frame, bool thrown);
DISTPROF_APART PyObject* record_exit(Interpreter::Frame frame);
DISTPROF_APART PyObject* record_call(PyObject* callable, PyObject* first_argument);
DISTPROF_APART PyObject* record_c_return(Interpreter::Frame frame);

// Whether an exception that leaves this frame ends the program, or a multiprocessing child.
bool ends_process(Interpreter::Frame frame);
void report_fatal_exception(PyObject* exception);

// It is given that exception. Set once, and never released.
inline PyObject* fatal_exception_callback = nullptr;

}  // namespace distprof
