#include "recorder/bindings/pruner_bindings.h"

#include <pybind11/stl.h>

#include "recorder/lifecycle.h"

namespace distprof {

void bind_pruner(pybind11::module_& module) {
    module.def("signal_parent", signal_parent);
    module.def("prune_family",
               [](const std::string& recording, const std::string& recording_id,
                  const std::string& name, const std::string& local_folder, size_t buffer_bytes,
                  const std::map<std::string, std::string>& earlier_blocks) {
                   if (const auto open = lifecycle::current()) {
                       open->stream->pruner.look_after({recording, recording_id, name, local_folder,
                                                        buffer_bytes, earlier_blocks});
                   }
               });
}

}  // namespace distprof
