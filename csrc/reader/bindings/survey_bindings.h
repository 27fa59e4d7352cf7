// Part of module.cpp, since a second file that uses pybind11 would take as long again to compile.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "reader/survey/recorded_survey.h"

namespace distprof {

namespace py = pybind11;

template <class Item>
py::bytes bytes_of_items(const std::vector<Item>& items) {
    return {reinterpret_cast<const char*>(items.data()), items.size() * sizeof(Item)};
}

template <class Item>
std::vector<Item> items_of(std::string_view bytes) {
    std::vector<Item> items(bytes.size() / sizeof(Item));
    std::copy_n(bytes.data(), items.size() * sizeof(Item), reinterpret_cast<char*>(items.data()));
    return items;
}

inline Survey make_survey(std::string_view traits, const std::array<int64_t, 4>& limits,
                          uint8_t first_idle_state, bool has_tree) {
    return {items_of<Traits>(traits),
            {limits[0], limits[1], limits[2], limits[3]},
            first_idle_state,
            has_tree};
}

inline py::list survey_recording(Survey& survey, const CallsFile& calls,
                                 const std::vector<ClockMap::Pair>& clock,
                                 uint32_t inherited_treatment,
                                 const std::vector<uint64_t>& level_ticks,
                                 const std::string& instant_name) {
    std::vector<Instant> instants;
    {
        const py::gil_scoped_release release;
        StreamView stream{
            0,  ClockMap(clock), {}, inherited_treatment, survey.limits().stop_ns, level_ticks,
            {}, false,           {}};
        instants = survey_calls(calls, stream, instant_name, survey);
    }
    py::list found;
    for (const Instant& each : instants) {
        found.append(py::make_tuple(each.time_ns, py::bytes(each.arguments)));
    }
    return found;
}

inline void bind_survey(py::module_& module) {
    py::class_<Survey>(module, "Survey")
        .def(py::init(&make_survey))
        .def("add_calls", survey_recording)
        .def("totals", [](const Survey& self) { return bytes_of_items(self.totals); })
        .def("tree", [](const Survey& self) { return bytes_of_items(self.tree); })
        .def_readonly("steady_calls_by_thread", &Survey::steady_calls_by_thread)
        .def_readonly("damaged_chunks", &Survey::damaged_chunks)
        .def("segments", [](const Survey& self) {
            py::dict by_thread;
            for (const auto& [tid, segments] : self.segments) {
                by_thread[py::int_(tid)] = bytes_of_items(segments);
            }
            return by_thread;
        });
}

}  // namespace distprof
