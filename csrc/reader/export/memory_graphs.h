// Graphs of the memory that torch's tensors take, as a counter for each process and device.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "reader/clock_map.h"
#include "reader/encoding/output.h"
#include "reader/torch/torch_trace.h"

namespace distprof {

class MemoryGraphs {
public:
    using ThreadKey = std::pair<uint32_t, uint32_t>;

    // Returns whether the event is a point of a graph: torch's instant, or an earlier export's.
    bool add_event(const TorchTrace& trace, const TorchTrace::Event& event, ThreadKey thread,
                   int64_t time_ns);
    // Those that the recorder put at the end of a window's file, in its ticks.
    void add_recorded(const TorchTrace& trace, ThreadKey thread, ClockMap& clock);

    // Over max_events, peaks and the levels that last longest are kept.
    void write(Output& output, int64_t end_ns);

private:
    struct Point {
        int64_t time_ns, allocated_bytes, reserved_bytes;
        int64_t change_bytes = 0;  // If it is known.
    };
    struct Graph {
        uint32_t tid;
        std::vector<Point> points;
    };

    void add(ThreadKey thread, std::string name, const Point& point);
    static void tidy(std::vector<Point>& points, int64_t first_ns, int64_t end_ns);
    static std::vector<int64_t> weights_of(const std::vector<Point>& points);

    std::map<std::pair<uint32_t, std::string>, Graph> graphs_;  // By pid and name.
};

}  // namespace distprof
