// The cold API for the cap on ended children.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_pruner(pybind11::module_& module);

}  // namespace distprof
