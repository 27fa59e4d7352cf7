#include "recorder/monitoring.h"

#include <cstdio>

#include "recorder/clock.h"
#include "recorder/light_callbacks.h"
#include "recorder/optimizer_steps.h"
#include "recorder/python_object.h"
#include "recorder/threads.h"

// Every callback returns None, which is immortal and so needs no reference. Each on_ function deals
// with the usual event itself and ends by handing over any other, so it has next to no prologue.
namespace distprof {
namespace {

using Frame = Interpreter::Frame;

DISTPROF_APART PyObject* record_entry(Frame frame, bool thrown) {
    TracedThread* thread = threads::attached();
    if (!thread && !(thread = threads::attach(Interpreter::caller(frame)))) return Py_None;
    const uint32_t name = python_name(frame, *thread->stream, thread->epoch);
    thread->stack.enter(frame, name, thrown, clock::ticks());
    return Py_None;
}

template <class Clock>
PyObject* on_entry(PyObject*, PyObject* const*, size_t, PyObject*) {
    const Frame frame = Interpreter::current_frame();
    TracedThread* thread = threads::at_hand();
    uint32_t name;
    if (DISTPROF_LIKELY(thread && find_python_name(frame, thread->epoch, name) &&
                        thread->stack.try_enter(frame, name, Clock{}()))) {
        return Py_None;
    }
    return record_entry(frame, false);
}

PyObject* on_throw(PyObject*, PyObject* const*, size_t, PyObject*) {
    return record_entry(Interpreter::current_frame(), true);
}

DISTPROF_APART PyObject* record_exit(Frame frame) {
    TracedThread* thread = threads::attached();
    if (!thread && !(thread = threads::attach(frame))) return Py_None;
    thread->stack.exit(frame, clock::ticks());
    // A thread may have renamed itself.
    if (!thread->stack.calls().top().frame) threads::note_python_name(*thread);
    return Py_None;
}

template <class Clock>
PyObject* on_return(PyObject*, PyObject* const*, size_t, PyObject*) {
    const Frame frame = Interpreter::current_frame();
    TracedThread* thread = threads::at_hand();
    if (DISTPROF_LIKELY(thread && thread->stack.try_exit(frame, Clock{}()))) return Py_None;
    return record_exit(frame);
}

// Whether an exception that leaves this frame ends the program, or a multiprocessing child.
bool ends_process(Frame frame) {
    PyObject* name = Interpreter::code(frame)->co_qualname;
    const auto is = [name](const char* text) {
        return !PyUnicode_CompareWithASCIIString(name, text);
    };
    return is("BaseProcess.run") ||
           (!Interpreter::caller(frame) && (is("<module>") || is("_run_module_as_main")));
}

// (code, offset, exception)
template <vectorcallfunc on_exit_event>
PyObject* on_unwind(PyObject* self, PyObject* const* arguments, size_t count, PyObject*) {
    if (fatal_exception_callback && PyVectorcall_NARGS(count) >= 3 &&
        ends_process(Interpreter::current_frame())) {
        own_or_clear(PyObject_CallOneArg(fatal_exception_callback, arguments[2]));
    }
    return on_exit_event(self, arguments, count, nullptr);
}

DISTPROF_APART PyObject* record_call(PyObject* const* arguments) {
    TracedThread* thread = threads::current();
    if (!thread) return Py_None;
    const uint32_t name = thread->c_names.name_of(arguments[2], arguments[3]);
    if (name != kNoSlice) {
        thread->stack.enter_c(Interpreter::current_frame(), name, clock::ticks());
    } else if (thread->stack.is_in_c_call()) {
        thread->stack.return_to(Interpreter::current_frame(), clock::ticks());
    }
    return Py_None;
}

template <class Clock>
DISTPROF_APART PyObject* record_known_call(PyObject* const* arguments, TracedThread& thread,
                                           uint32_t name) {
    const Frame frame = Interpreter::current_frame();
    if (DISTPROF_LIKELY(thread.stack.try_enter_c(frame, name, Clock{}()))) return Py_None;
    return record_call(arguments);
}

// (code, offset, callable, first argument)
template <class Clock>
PyObject* on_call(PyObject*, PyObject* const* arguments, size_t count, PyObject*) {
    if (DISTPROF_UNLIKELY(PyVectorcall_NARGS(count) < 4)) return Py_None;
    if (TracedThread* thread = threads::at_hand(); DISTPROF_LIKELY(thread)) {
        uint32_t name = kNoSlice;
        if (PyFunction_Check(arguments[2]) ||
            DISTPROF_LIKELY(thread->c_names.find(arguments[2], name))) {
            if (name != kNoSlice) return record_known_call<Clock>(arguments, *thread, name);
            if (DISTPROF_LIKELY(!thread->stack.is_in_c_call())) return Py_None;
        }
    }
    return record_call(arguments);
}

DISTPROF_APART PyObject* record_c_return(Frame frame) {
    if (TracedThread* thread = threads::attached()) thread->stack.exit_c(frame, clock::ticks);
    return Py_None;
}

template <class Clock>
PyObject* on_c_return(PyObject*, PyObject* const*, size_t, PyObject*) {
    const Frame frame = Interpreter::current_frame();
    TracedThread* thread = threads::at_hand();
    if (DISTPROF_LIKELY(thread && thread->stack.try_exit_c(frame, Clock{}))) return Py_None;
    return record_c_return(frame);
}

long number_in(PyObject* info, const char* key) {
    const Owned value = item_of(info, key);
    int overflow = 0;
    return value && PyLong_Check(value.get()) ? PyLong_AsLongAndOverflow(value.get(), &overflow)
                                              : 0;
}

// (phase, info)
PyObject* on_collection(PyObject*, PyObject* const* arguments, size_t count, PyObject*) try {
    if (PyVectorcall_NARGS(count) < 2 || !PyUnicode_Check(arguments[0])) return Py_None;
    // Inside another tool's callback, the running frames are not the program's.
    const bool is_silenced = Interpreter::thread()->tracing;
    TracedThread* thread = is_silenced ? threads::attached() : threads::current();
    if (!thread) return Py_None;

    PyObject* info = arguments[1];
    const long generation = number_in(info, "generation");
    char text[128];
    if (PyUnicode_CompareWithASCIIString(arguments[0], "start") == 0) {
        snprintf(text, sizeof text, "gc (generation %ld)", generation);
        const uint32_t name = thread->stream->name_id(format::NameKind::kGarbageCollection, text);
        const Frame frame =
            is_silenced ? nullptr : thread->stack.shown_from(Interpreter::running_frame());
        thread->stack.enter_collection(frame, name, clock::ticks());
    } else if (const uint64_t now = clock::ticks(); thread->stack.return_to_collection(now)) {
        snprintf(text, sizeof text, R"({"generation":%ld,"collected":%ld})", generation,
                 number_in(info, "collected"));
        thread->stack.log().mark({format::MarkKind::kCallArguments, 0, 0, 0, 0}, {}, text, now);
        thread->stack.exit_collection(now);
    }
    return Py_None;
} catch (const std::bad_alloc&) {
    return Py_None;
}

// A builtin function would add a recursion check and an indirect call to every event.
struct Callback {
    PyObject base;
    vectorcallfunc function;
};

PyTypeObject* make_callback_type() {
    static PyMemberDef members[] = {
        {"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(Callback, function), Py_READONLY, nullptr},
        {},
    };
    static PyType_Slot slots[] = {
        {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
        {Py_tp_members, members},
        {},
    };
    static PyType_Spec spec = {
        "distprof.capture._recorder.Callback", sizeof(Callback), 0,
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
}

template <class Clock>
PyObject* make_callbacks_for() {
    const std::pair<const char*, vectorcallfunc> events[] = {
        {"PY_START", on_entry<Clock>},
        {"PY_RESUME", on_entry<Clock>},
        {"PY_THROW", on_throw},
        {"PY_RETURN", on_return<Clock>},
        {"PY_YIELD", on_return<Clock>},
        {"PY_UNWIND", on_unwind<on_return<Clock>>},
        {"light PY_START", light::on_start},
        {"light PY_RESUME", light::on_start},
        {"light PY_THROW", light::on_throw},
        {"light PY_RETURN", light::on_return},
        {"light PY_YIELD", light::on_return},
        {"light PY_UNWIND", on_unwind<light::on_unwind>},
        {"CALL", on_call<Clock>},
        {"C_RETURN", on_c_return<Clock>},
        {"C_RAISE", on_c_return<Clock>},
        {"optimizer PY_RETURN", optimizer_steps::on_return},
        {"gc", on_collection},
    };
    PyTypeObject* type = make_callback_type();
    Owned callbacks(type ? PyDict_New() : nullptr);
    if (!callbacks) return nullptr;
    for (const auto& [event, function] : events) {
        const Owned callback(type->tp_alloc(type, 0));
        if (!callback) return nullptr;
        reinterpret_cast<Callback*>(callback.get())->function = function;
        if (PyDict_SetItemString(callbacks.get(), event, callback.get()) < 0) return nullptr;
    }
    return callbacks.release();
}

}  // namespace

PyObject* make_callbacks() {
    return clock::use_cycle_counter ? make_callbacks_for<clock::Cycles>()
                                    : make_callbacks_for<clock::Monotonic>();
}

}  // namespace distprof
