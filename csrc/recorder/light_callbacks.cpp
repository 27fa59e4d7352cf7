#include "recorder/light_callbacks.h"

#include "recorder/clock.h"
#include "recorder/python_object.h"
#include "recorder/threads.h"

namespace distprof::light {
namespace {

using Frame = Interpreter::Frame;

PyObject* disable_sentinel = nullptr;
PyObject* disabled_callback = nullptr;

// Null if a signal handler has raised meanwhile, which the program must get.
DISTPROF_COLD PyObject* disable(Frame frame) {
    PyObject* code = reinterpret_cast<PyObject*>(Interpreter::code(frame));
    return Owned(PyObject_CallOneArg(disabled_callback, code)) ? Py_NewRef(disable_sentinel)
                                                               : nullptr;
}

// The level changes a moment before the callbacks do.
DISTPROF_HOT TracedThread* light_thread(Frame running) {
    TracedThread* thread = threads::attached();
    if (DISTPROF_UNLIKELY(!thread)) thread = threads::attach(running);
    return thread && thread->stack.log().short_functions ? thread : nullptr;
}

// Returns whether the function is off.
DISTPROF_HOT bool enter(Frame frame, bool thrown) {
    const Frame caller = Interpreter::caller(frame);
    TracedThread* thread = light_thread(caller);
    if (!thread) return false;
    const uint32_t name = thread->stack.log().name_of(frame);
    if (name == kLeftOutName) return true;
    thread->stack.enter_under(thread->stack.shown_from(caller), frame, name, thrown,
                              clock::ticks());
    return false;
}

// Returns whether the function's exit events are no longer needed.
DISTPROF_HOT bool exit(Frame frame) {
    TracedThread* thread = light_thread(frame);
    if (!thread) return false;
    auto& stack = thread->stack;
    ShortFunctions& functions = *stack.log().short_functions;
    const uint32_t name = python_name(frame, *thread->stream, thread->epoch);
    const uint64_t now = clock::ticks();
    if (stack.is_top(frame)) {
        functions.count_call(name, now - stack.calls().top().start_ticks, *thread->stream);
    } else if (functions.is_off(name)) {
        const bool has_open_call =
            std::any_of(stack.calls().begin(), stack.calls().end(), [name](const OpenCall& call) {
                return (call.name_word & format::kNameIdMask) == name;
            });
        return !(has_open_call && functions.may_keep_exit(name));
    }
    stack.exit(frame, now);
    if (DISTPROF_UNLIKELY(!stack.calls().top().frame)) threads::note_python_name(*thread);
    return false;
}

}  // namespace

void configure(PyObject* disable, PyObject* on_disabled) {
    disable_sentinel = Py_NewRef(disable);
    disabled_callback = Py_NewRef(on_disabled);
}

PyObject* on_start(PyObject*, PyObject* const*, size_t, PyObject*) {
    const Frame frame = Interpreter::current_frame();
    return enter(frame, false) ? disable(frame) : Py_None;
}

PyObject* on_throw(PyObject*, PyObject* const*, size_t, PyObject*) {
    enter(Interpreter::current_frame(), true);
    return Py_None;
}

PyObject* on_return(PyObject*, PyObject* const*, size_t, PyObject*) {
    const Frame frame = Interpreter::current_frame();
    return exit(frame) ? disable(frame) : Py_None;
}

PyObject* on_unwind(PyObject*, PyObject* const*, size_t, PyObject*) {
    exit(Interpreter::current_frame());
    return Py_None;
}

}  // namespace distprof::light
