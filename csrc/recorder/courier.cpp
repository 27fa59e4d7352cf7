#include "recorder/courier.h"

#include <atomic>
#include <memory>
#include <optional>

#include "recorder/background_task.h"
#include "recorder/doorbell.h"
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
    std::shared_ptr<Shift> shift;
    std::optional<BackgroundTask> task;
};
// Never destroyed, and left behind by a fork, since its locks may be held.
State* state = new State;
std::atomic<PyObject*> delivered_to{nullptr};

// With tracing held off, the hook records nothing, and torch.compile leaves the frames alone.
Owned call_unseen(PyObject* function) {
    PyThreadState* thread = PyThreadState_Get();
    PyThreadState_EnterTracing(thread);
    Owned result(PyObject_CallNoArgs(function));
    PyThreadState_LeaveTracing(thread);
    return result;
}

void deliver(const Shift& shift) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyObject* callback = delivered_to;
    if (callback && !shift.is_over && state->is_summoned.exchange(false) &&
        !call_unseen(callback)) {
        PyErr_WriteUnraisable(callback);
    }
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

void start(PyObject* callback) {
    delivered_to = Py_NewRef(callback);  // Never released: a late delivery may be using the last.
    resume();
}

void stop() {
    delivered_to = nullptr;
    pause();
}

void resume() {
    const std::lock_guard lock(state->mutex);
    if (state->shift || !delivered_to) return;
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

void forget_after_fork() {
    state = new State;
    delivered_to = nullptr;
}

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
