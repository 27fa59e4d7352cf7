// The event source from Python 3.12 on: callbacks for sys.monitoring.
#pragma once

#include <Python.h>

#include <utility>
#include <vector>

namespace distprof {

using NamedCallbacks = std::vector<std::pair<const char*, vectorcallfunc>>;

// None on Python 3.11.
NamedCallbacks monitoring_callbacks();

}  // namespace distprof
