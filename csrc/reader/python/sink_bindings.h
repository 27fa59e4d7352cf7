// The replay and what it feeds, for Python.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "reader/aggregate/aggregate.h"
#include "reader/aggregate/call_rows.h"
#include "reader/aggregate/calls_within.h"
#include "reader/aggregate/longest_paths.h"
#include "reader/aggregate/mark_rows.h"
#include "reader/decode/replay.h"

namespace distprof {

namespace py = pybind11;

using ClockPairs = std::vector<ClockMap::Pair>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

template <class Items, class Convert>
py::list list_of(const Items& items, Convert convert) {
    py::list list;
    for (const auto& item : items) list.append(convert(item));
    return list;
}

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

// A vector that Python has taken over, and reads in place.
struct Column {
    template <class Item>
    explicit Column(std::vector<Item>& items)
        : data(reinterpret_cast<uint8_t*>(items.data())),
          size(static_cast<ssize_t>(items.size() * sizeof(Item))),
          owner(std::make_shared<std::vector<Item>>(std::move(items))) {}

    uint8_t* data;
    ssize_t size;
    std::shared_ptr<void> owner;
};

inline std::unique_ptr<Replay> make_replay(const CallsFile& calls, const ClockPairs& clock,
                                           std::vector<uint64_t> level_ticks,
                                           uint32_t inherited_treatment, int64_t first_ns,
                                           std::optional<int64_t> until_ns, int64_t end_ns) {
    return std::make_unique<Replay>(calls, ClockMap(clock),
                                    Replay::Scope{first_ns, until_ns.value_or(INT64_MAX), end_ns,
                                                  std::move(level_ticks), inherited_treatment});
}

template <class AnySink>
void feed_replay(Replay& replay, AnySink& sink) {
    replay.feed(sink);
}

inline py::list list_of_texts(const TextNumbers& texts) {
    py::list list;
    for (size_t index = 0; index < texts.count(); ++index) list.append(py::bytes(texts[index]));
    return list;
}

inline void bind_longest_paths(py::module_& module) {
    py::class_<LongestPaths>(module, "LongestPaths")
        .def(py::init([](size_t node_count, std::string_view edges) {
            return LongestPaths(node_count, items_of<LongestPaths::Edge>(edges));
        }))
        .def("run",
             [](const LongestPaths& self, const py::buffer& lengths, const py::buffer& times) {
                 const py::buffer_info from = lengths.request(), to = times.request(true);
                 for (const py::buffer_info* each : {&from, &to}) {
                     if (each->ndim != 1 || each->strides[0] != sizeof(double) ||
                         static_cast<size_t>(each->size) != self.node_count()) {
                         throw std::invalid_argument("it takes a double for each node");
                     }
                 }
                 self.run(static_cast<const double*>(from.ptr), static_cast<double*>(to.ptr));
             });
}

inline void bind_aggregate(py::module_& module) {
    using Self = Aggregate&;
    py::class_<OperatorStarts>(module, "OperatorStarts").def(py::init());
    py::class_<Aggregate>(module, "Aggregate")
        .def(py::init([](std::pair<int64_t, int64_t> span, std::pair<int64_t, int64_t> steady,
                         int64_t covered_ns, bool has_tree, std::string instant_name) {
            return Aggregate({span.first, span.second, steady.first, steady.second, covered_ns},
                             has_tree, std::move(instant_name));
        }))
        .def("add_functions",
             [](Self self, std::string_view classes, std::vector<uint32_t> by_name_id) {
                 self.add_functions(items_of<FunctionClass>(classes), std::move(by_name_id));
             })
        .def("set_hidden_calls", &Aggregate::set_hidden_calls)
        .def("set_operators", &Aggregate::set_operators)
        .def("set_call_costs", &Aggregate::set_call_costs)
        .def("take_overheads",
             [](Self self) {
                 py::dict by_thread;
                 for (auto& [tid, overhead] : self.overheads) {
                     if (overhead.sum_ns)
                         by_thread[py::int_(tid)] = bytes_of_items(overhead.take_knots());
                 }
                 return by_thread;
             })
        .def("totals", [](Self self) { return bytes_of_items(self.totals); })
        .def("tree", [](Self self) { return bytes_of_items(self.tree); })
        .def_readonly("steady_calls_by_thread", &Aggregate::steady_calls_by_thread)
        .def("instants",
             [](Self self) {
                 py::list found;
                 for (const auto& [time_ns, arguments] : self.instants) {
                     found.append(py::make_tuple(time_ns, py::bytes(arguments)));
                 }
                 return found;
             })
        .def("take_spans",
             [](Self self) {
                 return py::make_tuple(Column(self.spans.rows), list_of_texts(self.spans.names));
             })
        .def("segments", [](Self self) {
            py::dict by_thread;
            for (const auto& [tid, segments] : self.segments) {
                by_thread[py::int_(tid)] = bytes_of_items(segments);
            }
            return by_thread;
        });
}

inline void bind_rows(py::module_& module) {
    py::class_<Column>(module, "Column", py::buffer_protocol()).def_buffer([](Column& self) {
        return py::buffer_info(self.data, self.size);
    });
    py::class_<CallRows>(module, "CallRows")
        .def(py::init([](std::string_view treatments, int64_t first_ns,
                         std::pair<int64_t, int64_t> starts, size_t expected_rows) {
            return CallRows(items_of<uint8_t>(treatments), {first_ns, starts.first, starts.second},
                            expected_rows);
        }))
        .def("take_columns", [](CallRows& self) {
            return py::make_tuple(Column(self.start_ns), Column(self.duration_ns),
                                  Column(self.self_ns), Column(self.name_id), Column(self.thread),
                                  Column(self.depth), Column(self.is_unfinished));
        });
    py::class_<MarkRows>(module, "MarkRows")
        .def(py::init(
            [](const ClockPairs& clock) { return std::make_unique<MarkRows>(ClockMap(clock)); }))
        .def("rows", [](const MarkRows& self) { return bytes_of_items(self.rows); })
        .def("texts", [](const MarkRows& self) { return list_of_texts(self.texts); });
    py::class_<CallsWithin>(module, "CallsWithin")
        .def(py::init([](std::string_view stretches) {
            return CallsWithin(items_of<CallsWithin::Stretch>(stretches));
        }))
        .def("set_functions",
             [](CallsWithin& self, std::string_view functions) {
                 self.set_functions(items_of<CallsWithin::Function>(functions));
             })
        .def("sums", [](const CallsWithin& self) { return bytes_of_items(self.sums); });
}

inline void bind_sinks(py::module_& module) {
    bind_aggregate(module);
    bind_rows(module);
    py::class_<Replay>(module, "Replay")
        .def(py::init(&make_replay), py::keep_alive<1, 2>())
        .def_readonly("damaged_chunks", &Replay::damaged_chunks)
        .def_readonly("overwritten_chunks", &Replay::overwritten_chunks)
        .def("feed", feed_replay<Aggregate>, WithoutGil())
        .def(
            "feed",
            [](Replay& self, OperatorStarts& starts) {
                for (const auto& thread : self.threads_of_operators()) self.feed(thread, starts);
            },
            WithoutGil())
        .def("feed", feed_replay<CallRows>, WithoutGil())
        .def("feed", feed_replay<CallsWithin>, WithoutGil())
        .def("feed", feed_replay<MarkRows>, WithoutGil());
}

}  // namespace distprof
