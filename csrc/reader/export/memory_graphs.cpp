#include "reader/export/memory_graphs.h"

#include <algorithm>

#include "reader/encoding/json_text.h"
#include "reader/torch/torch_lists.h"

namespace distprof {
namespace {

constexpr std::string_view kMemoryCategory = "memory";
// Just under that of an unfinished call.
constexpr int64_t kHeaviestPoint = INT64_MAX - 1;

// The types are c10::DeviceType's.
std::string graph_name(int64_t type, int64_t index) {
    if (type == 0) return "CPU memory";
    const bool is_gpu = type == 1 || type == 6 || type == 12;  // CUDA, HIP and XPU.
    const std::string kind = is_gpu ? "GPU " : "device " + std::to_string(type) + ":";
    return kind + std::to_string(index) + " memory";
}

}  // namespace

bool MemoryGraphs::add_event(const TorchTrace& trace, const TorchTrace::Event& event,
                             ThreadKey thread, int64_t time_ns) {
    const TorchTrace::Label& label = trace.labels[event.label];
    const bool is_ours = event.phase == 'C' && label.category == kMemoryCategory;
    if (!is_ours && !(event.phase == 'i' && label.name == "[memory]")) return false;
    const std::string arguments = trace.arguments(event);
    const auto allocated =
        find_integer(arguments, is_ours ? "\"allocated\"" : "\"Total Allocated\"");
    if (!allocated || *allocated < 0) return false;
    const auto number = [&](std::string_view key) {
        return find_integer(arguments, key).value_or(0);
    };
    if (is_ours) {
        add(thread, label.name, {time_ns, *allocated, number("\"reserved\"")});
    } else if (const int64_t type = number("\"Device Type\"")) {
        add(thread, graph_name(type, number("\"Device Id\"")),
            {time_ns, *allocated, number("\"Total Reserved\"")});
    } else {
        add(thread, graph_name(type, 0), {time_ns, *allocated, 0, number("\"Bytes\"")});
    }
    return true;
}

void MemoryGraphs::add_recorded(const TorchTrace& trace, ThreadKey thread, ClockMap& clock) {
    for_each_integer_list(trace.surroundings, "\"distprofMemory\"", [&](const auto& fields) {
        if (fields.size() != 5) return;
        add(thread, graph_name(fields[1], fields[2]), {clock(fields[0]), fields[3], fields[4]});
    });
}

void MemoryGraphs::add(ThreadKey thread, std::string name, const Point& point) {
    const auto entry =
        graphs_.try_emplace({thread.first, std::move(name)}, Graph{thread.second, {}}).first;
    entry->second.points.push_back(point);
}

// Leaves them in order, each at a time of its own and within the limits.
void MemoryGraphs::tidy(std::vector<Point>& points, int64_t first_ns, int64_t end_ns) {
    std::stable_sort(points.begin(), points.end(), [](const Point& left, const Point& right) {
        return left.time_ns < right.time_ns;
    });
    size_t count = 0;
    for (Point point : points) {
        if (point.time_ns >= end_ns) break;
        // For a block of shared memory, torch gives a total of 0 whatever else there is.
        const int64_t level = count ? points[count - 1].allocated_bytes : 0;
        if (!point.allocated_bytes && point.change_bytes && point.change_bytes != -level) continue;
        if (point.time_ns <= first_ns) count = 0;  // The last of these is the level at the start.
        point.time_ns = std::max(point.time_ns, count ? points[count - 1].time_ns + 1 : first_ns);
        points[count++] = point;
    }
    points.resize(count);
}

// A point weighs as much as the longest stretch that it ends, or of which it is the peak. Those
// over any weight then draw the graph at that resolution, as the slices over it draw the calls.
std::vector<int64_t> MemoryGraphs::weights_of(const std::vector<Point>& points) {
    std::vector<int64_t> weights(points.size(), kHeaviestPoint);
    for (size_t index = 1; index + 1 < points.size(); ++index) {
        // Stretches are aligned powers of two, so that a steady climb keeps evenly spaced points.
        const auto differing =
            static_cast<uint64_t>(points[index].time_ns ^ points[index + 1].time_ns);
        weights[index] = int64_t{1} << std::min(63 - __builtin_clzll(differing), 62);
    }
    for (const auto bytes : {&Point::allocated_bytes, &Point::reserved_bytes}) {
        std::vector<int64_t> to_higher(points.size(), kHeaviestPoint);
        std::vector<size_t> falling;
        const auto pair_up = [&](size_t lower, size_t higher) {
            const int64_t apart = std::abs(points[higher].time_ns - points[lower].time_ns);
            to_higher[lower] = std::min(to_higher[lower], apart);
        };
        for (size_t index = 0; index < points.size(); ++index) {
            while (!falling.empty() && points[falling.back()].*bytes < points[index].*bytes) {
                pair_up(falling.back(), index);
                falling.pop_back();
            }
            if (!falling.empty()) pair_up(index, falling.back());
            falling.push_back(index);
        }
        for (size_t index = 0; index < points.size(); ++index) {
            weights[index] = std::max(weights[index], to_higher[index]);
        }
    }
    return weights;
}

void MemoryGraphs::write(Output& output, int64_t end_ns) {
    for (auto& [key, graph] : graphs_) {
        std::vector<Point>& points = graph.points;
        tidy(points, output.settings.first_ns, end_ns);
        const std::vector<int64_t> weights = weights_of(points);
        const bool has_pool = std::any_of(points.begin(), points.end(),
                                          [](const Point& point) { return point.reserved_bytes; });
        const std::string label = ChromeJson::label(kMemoryCategory, key.second);
        const uint32_t track = output.track(key.first, graph.tid);
        for (size_t index = 0; index < points.size(); ++index) {
            if (output.budget.is_counting()) {
                output.budget.count(weights[index]);
            } else if (!output.budget.admit(weights[index])) {
                ++output.counts.over_max_events;
            } else {
                const Point& point = points[index];
                std::string values = "{\"allocated\":" + std::to_string(point.allocated_bytes);
                if (has_pool) values += ",\"reserved\":" + std::to_string(point.reserved_bytes);
                output.point('C', label, track, point.time_ns, values += '}');
            }
        }
    }
    graphs_.clear();
}

}  // namespace distprof
