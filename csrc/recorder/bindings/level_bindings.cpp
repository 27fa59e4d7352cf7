#include "recorder/bindings/level_bindings.h"

#include "recorder/background/courier.h"
#include "recorder/hook/light_callbacks.h"
#include "recorder/hook/optimizer_steps.h"
#include "recorder/lifecycle.h"
#include "recorder/python_object.h"

namespace py = pybind11;

namespace distprof {

namespace {

// In Python, a signal handler could raise between taking the lock and the `try` that frees it.
bool call_with_lock(const py::object& lock, double most_seconds, const py::function& function) {
    if (!lock.attr("acquire")(true, most_seconds).cast<bool>()) return false;
    const auto result = py::reinterpret_steal<py::object>(PyObject_CallNoArgs(function.ptr()));
    PyObject* error = PyErr_GetRaisedException();
    // That fails in a child that was forked meanwhile, which has a new lock.
    own_or_clear(PyObject_CallMethod(lock.ptr(), "release", nullptr));
    if (!error) return true;
    PyErr_SetRaisedException(error);
    throw py::error_already_set();
}

}  // namespace

void bind_levels(py::module_& module) {
    module.def(
        "set_level",
        [](uint32_t level, uint64_t ticks) { lifecycle::set_level(format::Level{level}, ticks); },
        py::arg("level"), py::arg("ticks") = 0);
    module.def("configure_light", [](const py::object& disable, const py::dict& disabled) {
        light::configure(disable.ptr(), disabled.ptr());
    });
    module.def("begin_step", [](uint64_t number, uint64_t ticks) {
        if (const auto open = lifecycle::current()) open->steps.begin_step(number, ticks);
    });
    module.def("configure_optimizers", [](const py::object& wrapper, const py::object& scaler,
                                          const py::object& marker, const py::function& otherwise) {
        optimizer_steps::configure(wrapper.ptr(), scaler.ptr(), marker.ptr(), otherwise.ptr());
    });
    module.def("take_over_steps", [](const py::weakref& optimizer, uint64_t steps_done) {
        optimizer_steps::take_over(optimizer.ptr(), steps_done);
    });
    module.def("hand_back_steps", optimizer_steps::hand_back);
    module.def("tell_children", [](uint32_t word) {
        if (const auto open = lifecycle::current()) {
            format::publish(open->stream->ring.header().word_for_children, word);
        }
    });
    module.def("follow_parent", [](const std::string& calls_path) {
        if (const auto open = lifecycle::current()) open->lookout.follow(calls_path);
    });
    module.def("parents_word", [] {
        const auto open = lifecycle::current();
        return open ? open->lookout.parents_word() : 0;
    });
    module.def("request", [] {
        const auto open = lifecycle::current();
        return py::bytes(open ? open->lookout.request() : "");
    });
    module.def("wake_at", [](int64_t monotonic_ns) {
        if (const auto open = lifecycle::current()) open->lookout.wake_at(monotonic_ns);
    });
    module.def("quicken_heartbeat", [] {
        if (const auto open = lifecycle::current()) open->lookout.hurry_for_good();
    });
    module.def("wake_soon", [] {
        if (const auto open = lifecycle::current()) open->lookout.wake_soon();
    });
    module.def("call_with_lock", call_with_lock);
    module.def("start_courier",
               [](const py::function& callback) { courier::start(callback.ptr()); });
    module.def("call_on_main_thread", [](const py::function& function) {
        return courier::call_on_main_thread(function.ptr());
    });
}

}  // namespace distprof
