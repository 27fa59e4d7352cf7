// The profile hook's share of the cold API. It is empty from Python 3.12 on.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_profile_hook(pybind11::module_& module);

}  // namespace distprof
