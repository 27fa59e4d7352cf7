// Follows how much memory torch's tensors take on each device.
//
// torch's allocators report only to a profiler that belongs to the calling thread, so one that
// covers all threads hears nothing. Their reports pass through here on the way.
#pragma once

#include <pybind11/pybind11.h>

namespace distprof {

void bind_torch_memory(pybind11::module_& module);

}  // namespace distprof
