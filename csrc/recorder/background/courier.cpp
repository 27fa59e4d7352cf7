#include "recorder/background/courier.h"

#include <cxxabi.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <optional>

#include "recorder/background/background_task.h"
#include "recorder/background/doorbell.h"
#include "recorder/errors.h"
#include "recorder/python311/stuck_breaker.h"
#include "recorder/python_object.h"

namespace distprof::courier {
namespace {

constexpr double kLongestDeliverySeconds = 2;

struct Shift {
    std::atomic<bool> is_over{false};
    std::atomic<bool> is_delivering{false};
};

struct State {
    Doorbell doorbell;
    std::atomic<bool> is_summoned{false};
    std::mutex mutex;
    Owned callback;
    std::shared_ptr<Shift> shift;
    std::optional<BackgroundTask> task;
};
// Never destroyed, and left behind by a fork, since its locks may be held.
State* state = new State;

Owned current_callback() {
    const std::lock_guard lock(state->mutex);
    return Owned(Py_XNewRef(state->callback.get()));
}

// The last one is released outside the lock, since that may run Python code.
void set_callback(Owned callback) {
    const std::lock_guard lock(state->mutex);
    state->callback.swap(callback);
}

// A collection would run the program's finalisers on our thread, under our lock. gc.disable() is
// no use: if the program calls it meanwhile, nothing shows that it must stay so.
class CollectionsHeldOff {
public:
    CollectionsHeldOff() : module_(item_of(PyImport_GetModuleDict(), "gc")), usual_(threshold()) {
        if (usual_ > 0) set_threshold(kUnreachable);
    }
    ~CollectionsHeldOff() {
        if (usual_ > 0 && threshold() == kUnreachable) set_threshold(usual_);
    }

private:
    static constexpr long kUnreachable = 1'999'999'973;

    long threshold() const {
        if (!module_) return 0;
        const Owned all =
            own_or_clear(PyObject_CallMethod(module_.get(), "get_threshold", nullptr));
        const Owned first = own_or_clear(all ? PySequence_GetItem(all.get(), 0) : nullptr);
        return first && PyLong_Check(first.get()) ? PyLong_AsLong(first.get()) : 0;
    }

    void set_threshold(long value) const {
        own_or_clear(PyObject_CallMethod(module_.get(), "set_threshold", "l", value));
    }

    const Owned module_;
    const long usual_;
};

// Python ends a thread that wants the GIL while it finalises. That must not unwind our frames.
template <class Function>
void park_if_ended(Function function) {
    try {
        function();
    } catch (abi::__forced_unwind&) {
        while (true) ::pause();
    }
}

void deliver(const Shift& shift) {
    PyGILState_STATE gil{};
    park_if_ended([&] { gil = PyGILState_Ensure(); });
    stuck_breaker::release();
    PyObject* callback = current_callback().release();  // No unwinding may touch it.
    if (callback && !shift.is_over && state->is_summoned.exchange(false)) {
        const CollectionsHeldOff held_off;
        park_if_ended([callback] {
            if (!call_unseen(callback)) PyErr_WriteUnraisable(callback);
        });
    }
    park_if_ended([callback] { Py_XDECREF(callback); });
    PyGILState_Release(gil);
}

int run(State& own, Shift& shift) {
    while (!shift.is_over) {
        if (!own.is_summoned) own.doorbell.wait(std::chrono::hours(1));
        shift.is_delivering = true;
        if (own.is_summoned && !shift.is_over && Py_IsInitialized()) deliver(shift);
        shift.is_delivering = false;
        if (!Py_IsInitialized()) break;
    }
    return 0;
}

}  // namespace

Owned call_unseen(PyObject* function) {
    PyThreadState* thread = PyThreadState_Get();
    PyThreadState_EnterTracing(thread);
    Owned result(PyObject_CallNoArgs(function));
    PyThreadState_LeaveTracing(thread);
    return result;
}

void start(PyObject* callback) {
    set_callback(Owned(Py_NewRef(callback)));
    resume();
}

void stop() {
    set_callback(nullptr);
    pause();
}

void resume() {
    const std::lock_guard lock(state->mutex);
    if (state->shift || !state->callback) return;
    errno_of([] {
        state->shift = std::make_shared<Shift>();
        const auto work = [own = state, shift = state->shift] { return run(*own, *shift); };
        state->task.emplace("distprof-python", work, BackgroundTask::Descriptors::kProgram);
    });
}

void pause() {
    std::unique_lock lock(state->mutex);
    const std::shared_ptr<Shift> shift = std::move(state->shift);
    const std::optional<BackgroundTask> task = std::exchange(state->task, std::nullopt);
    lock.unlock();
    if (!shift || !task) return;
    shift->is_over = true;
    state->doorbell.ring();
    const bool needs_gil = shift->is_delivering && PyGILState_GetThisThreadState();
    PyThreadState* saved = needs_gil ? PyEval_SaveThread() : nullptr;
    task->wait(kLongestDeliverySeconds);
    if (saved) PyEval_RestoreThread(saved);
}

void forget_after_fork() { state = new State; }

void summon() {
    state->is_summoned = true;
    state->doorbell.ring();
}

bool call_on_main_thread(PyObject* function) {
    const auto call = [](void* pointer) {
        const Owned pending(static_cast<PyObject*>(pointer));
        return call_unseen(pending.get()) ? 0 : -1;
    };
    Owned held(Py_NewRef(function));
    if (Py_AddPendingCall(call, function) != 0) return false;
    static_cast<void>(held.release());
    return true;
}

}  // namespace distprof::courier
