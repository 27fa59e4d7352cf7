// Some of a trace's events on another clock, as timeline/json_traces/torch_columns.py picks them.
#pragma once

#include "reader/clock_map.h"
#include "reader/survey/survey.h"
#include "reader/torch/torch_trace.h"

namespace distprof {

class ChosenEvents {
public:
    // The indexes rise. Times pass through each clock in turn.
    ChosenEvents(const TorchTrace& whole, const int64_t* indexes, size_t rows,
                 std::vector<ClockMap> clocks)
        : trace(whole), count(rows), indexes_(indexes), clocks_(std::move(clocks)) {}

    const TorchTrace& trace;
    const size_t count;

    const TorchTrace::Event& event(size_t row) const {
        return trace.events.at(static_cast<size_t>(indexes_[row]));
    }
    std::optional<size_t> row_of(int64_t index) const;
    int64_t start_ns(size_t row) { return convert(event(row).start_ns); }
    int64_t end_ns(size_t row) { return convert(event(row).start_ns + event(row).duration_ns); }

    // The first start and the last end, or zeros.
    std::pair<int64_t, int64_t> span();
    // A label's function is its index plus 1, and a track's index is its thread.
    void feed(Survey& survey);

private:
    int64_t convert(int64_t time) {
        for (ClockMap& clock : clocks_) time = clock(time);
        return time;
    }

    const int64_t* indexes_;
    std::vector<ClockMap> clocks_;
};

}  // namespace distprof
