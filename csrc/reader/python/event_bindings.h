// A choice of torch's events, for Python.
#pragma once

#include "reader/decode/json_text.h"
#include "reader/decode/torch/memory_points.h"
#include "reader/export/torch_json.h"
#include "reader/python/sink_bindings.h"

namespace distprof {

inline py::buffer_info event_buffer(const TorchTrace& trace) {
    return {reinterpret_cast<const uint8_t*>(trace.events.data()),
            static_cast<ssize_t>(trace.events.size() * sizeof(TorchTrace::Event))};
}

// The caller keeps the trace and the indexes alive.
inline ChosenEvents choose(const TorchTrace& trace, const py::buffer& indexes,
                           const std::vector<std::vector<ClockMap::Pair>>& clocks) {
    const py::buffer_info info = indexes.request();
    if (info.itemsize != 8 || info.ndim != 1 || (info.size > 1 && info.strides[0] != 8)) {
        throw std::invalid_argument("the indexes must be 64-bit integers, without gaps");
    }
    return {trace, static_cast<const int64_t*>(info.ptr), static_cast<size_t>(info.size),
            std::vector<ClockMap>(clocks.begin(), clocks.end())};
}

template <class Value>
py::bytes column_of(size_t count, Value value) {
    py::bytes column(nullptr, count * sizeof(int64_t));
    char* out = PyBytes_AS_STRING(column.ptr());
    for (size_t row = 0; row < count; ++row) {
        const int64_t number = value(row);
        memcpy(out + row * sizeof number, &number, sizeof number);
    }
    return column;
}

inline py::list graphs_of(const MemoryPoints::Graphs& graphs) {
    py::list named;
    for (const auto& [key, graph] : graphs) {
        named.append(py::make_tuple(py::bytes(key.second), bytes_of_items(graph.points)));
    }
    return named;
}

// With `clock`, also those that the recorder added to the file.
inline py::list memory_points_of(ChosenEvents& events, const std::optional<ClockPairs>& clock,
                                 int64_t first_ns, int64_t end_ns) {
    MemoryPoints memory;
    for (size_t row = 0; row < events.count; ++row) {
        if (events.event(row).phase == 'X') continue;
        memory.add_event(events.trace, events.event(row), {}, events.start_ns(row));
    }
    if (clock) {
        ClockMap ticks_to_ns(*clock);
        memory.add_recorded(events.trace, {}, ticks_to_ns);
    }
    return graphs_of(memory.take(first_ns, end_ns));
}

inline void bind_chosen_events(py::module_& module) {
    using Self = ChosenEvents&;
    py::class_<ChosenEvents>(module, "ChosenEvents")
        .def("span", &ChosenEvents::span)
        .def("feed", &ChosenEvents::feed<Aggregate>, WithoutGil())
        .def("feed", &ChosenEvents::feed<CallRows>, WithoutGil())
        .def("feed", &ChosenEvents::feed<CallsWithin>, WithoutGil())
        .def("feed", &ChosenEvents::feed<OperatorStarts>, WithoutGil())
        .def("memory_points", memory_points_of)
        .def("times",
             [](Self self, bool at_end) {
                 return column_of(self.count, [&](size_t row) {
                     return at_end ? self.end_ns(row) : self.start_ns(row);
                 });
             })
        .def("integers",
             [](Self self, std::string_view quoted_key) {
                 return column_of(self.count, [&](size_t row) {
                     const std::string arguments = self.trace.arguments(self.event(row));
                     return find_integer(arguments, quoted_key).value_or(-1);
                 });
             })
        .def("contain",
             [](Self self, std::string_view text) {
                 std::vector<uint8_t> found(self.count);
                 for (size_t row = 0; row < self.count; ++row) {
                     found[row] = self.trace.arguments(self.event(row)).find(text) != text.npos;
                 }
                 return bytes_of_items(found);
             })
        .def("write", [](Self self, const NamedLabels& labels, int64_t base_ns,
                         int64_t last_flow_id, const py::function& write) {
            return write_torch_events(
                self, labels, base_ns, last_flow_id,
                [&](std::string_view piece) { write(py::memoryview::from_memory(piece)); });
        });
}

}  // namespace distprof
