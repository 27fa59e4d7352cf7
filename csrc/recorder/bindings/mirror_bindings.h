// The part of the cold API that deals with file servers.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_mirror(pybind11::module_& module);

}  // namespace distprof
