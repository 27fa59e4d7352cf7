// Counts the operators and ranges that torch's profiler records, which it does not tell.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_torch_ranges(pybind11::module_& module);

}  // namespace distprof
