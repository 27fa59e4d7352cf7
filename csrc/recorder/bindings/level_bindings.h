// The part of the cold API that changes what is recorded, and when.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_levels(pybind11::module_& module);

}  // namespace distprof
