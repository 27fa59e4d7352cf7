#include "recorder/uncompiled_call.h"

namespace distprof {
namespace {

// It sets dynamo's callback for this thread, and returns the one before.
Owned dynamo_switch() {
    if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) ==
        _PyEval_EvalFrameDefault) {
        return nullptr;
    }
    Owned found = item_of(PyImport_GetModuleDict(), "torch._C");
    for (const char* name : {"_dynamo", "eval_frame", "set_eval_frame"}) {
        if (found) found = own_or_clear(PyObject_GetAttrString(found.get(), name));
    }
    return found;
}

}  // namespace

Owned call_uncompiled(PyObject* function, std::initializer_list<PyObject*> arguments) {
    const Owned setter = dynamo_switch();
    const Owned before =
        own_or_clear(setter ? PyObject_CallOneArg(setter.get(), Py_None) : nullptr);
    Owned result(PyObject_Vectorcall(function, arguments.begin(), arguments.size(), nullptr));
    Owned error(PyErr_GetRaisedException());
    if (before) own_or_clear(PyObject_CallOneArg(setter.get(), before.get()));
    if (!error) return result;
    if (PyErr_GivenExceptionMatches(error.get(), PyExc_RecursionError) ||
        PyErr_GivenExceptionMatches(error.get(), PyExc_MemoryError)) {
        return Owned(Py_NewRef(Py_None));
    }
    PyErr_SetRaisedException(error.release());
    return nullptr;
}

}  // namespace distprof
