#include "recorder/bindings/mirror_bindings.h"

#include <pybind11/stl.h>
#include <sys/vfs.h>

#include <cerrno>

#include "recorder/errors.h"
#include "recorder/mirror/file_systems.h"
#include "recorder/mirror/leftovers.h"
#include "recorder/mirror/mirror.h"

namespace py = pybind11;

namespace distprof {
namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

std::shared_ptr<Mirror> make_mirror(const std::string& local_folder, const std::string& id,
                                    const std::string& stream, const std::string& recording,
                                    const std::string& open_marker) {
    std::shared_ptr<Mirror> mirror;
    errno = errno_of([&] {
        mirror =
            std::make_shared<Mirror>(LocalStream{local_folder, id, stream}, recording, open_marker);
    });
    if (mirror) return mirror;
    PyErr_SetFromErrno(PyExc_OSError);
    throw py::error_already_set();
}

// Binds a system call on a path, to be made in the background.
template <class Call>
void bind_request(py::module_& module, const char* name, Call call) {
    module.def(name, [call](const std::string& path) {
        return BackgroundTask(kFileThreadName, [=] { return call(path.c_str()) ? errno : 0; });
    });
}

}  // namespace

void bind_mirror(py::module_& module) {
    py::class_<BackgroundTask>(module, "Task").def("wait", &BackgroundTask::wait, WithoutGil());
    py::class_<Mirror, std::shared_ptr<Mirror>>(module, "Mirror")
        .def(py::init(&make_mirror))
        .def("start", &Mirror::start, WithoutGil())
        .def("finish", &Mirror::finish);

    module.def("is_on_file_server", is_on_file_server, WithoutGil());
    bind_request(module, "begin_access", [](const char* path) { return access(path, F_OK); });
    bind_request(module, "begin_unlink", [](const char* path) { return unlink(path); });
    bind_request(module, "begin_statfs", [](const char* path) {
        struct statfs status{};
        return statfs(path, &status);
    });
    module.def("begin_rescue", [](const std::string& local_folder, const std::string& id,
                                  const std::string& recording) {
        return BackgroundTask(kFileThreadName,
                              [=] { return leftovers::rescue(local_folder, id, recording); });
    });
    module.def("begin_sweep", [](const std::string& local_folder) {
        return BackgroundTask(kFileThreadName, [=] {
            leftovers::sweep(local_folder);
            return 0;
        });
    });
}

}  // namespace distprof
