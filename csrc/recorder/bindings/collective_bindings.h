// The part of the Python API that records collectives.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_collectives(pybind11::module_& module);

}  // namespace distprof
