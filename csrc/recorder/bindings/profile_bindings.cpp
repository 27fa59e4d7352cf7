#include "recorder/bindings/profile_bindings.h"

#include "recorder/python311/profile_hook.h"

namespace py = pybind11;

namespace distprof {

void bind_profile_hook([[maybe_unused]] py::module_& module) {
#if PY_VERSION_HEX < 0x030C0000
    constexpr auto or_null = [](const py::object& each) {
        return each.is_none() ? nullptr : each.ptr();
    };
    module.def("profile_calls", profile_hook::record);
    module.def("watch_code", [or_null](const py::object& code, const py::object& on_start,
                                       const py::object& on_return) {
        if (!PyCode_Check(code.ptr())) throw py::type_error("not a code object");
        profile_hook::watch_code(reinterpret_cast<PyCodeObject*>(code.ptr()), or_null(on_start),
                                 or_null(on_return));
    });
    module.def("watch_c_calls", [or_null](const py::object& on_call) {
        profile_hook::watch_c_calls(or_null(on_call));
    });
    module.def("watch_this_return", profile_hook::watch_this_return);
#endif
}

}  // namespace distprof
