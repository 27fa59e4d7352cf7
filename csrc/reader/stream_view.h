// How to read one stream: its clock, its functions and its windows, as the timeline gives them.
#pragma once

#include <string>
#include <vector>

#include "reader/clock_map.h"
#include "reader/limits.h"

namespace distprof {

// How calls of one function are exported. The timeline decides; see timeline/functions.py.
enum Treatment : uint32_t {
    kHide = 1,            // Not the program's call, so not shown and not counted.
    kHideCallees = 2,     // Nor is anything that it calls.
    kFold = 4,            // Only long slices are shown inside it.
    kExclude = 8,         // A filter leaves it out.
    kFollowCaller = 16,   // Excluded if its caller is.
    kIgnoreFilters = 32,  // Not a call.
    kPlumbing = 64,       // Inside a fold it is left out, however long.
    kShowSamples = 128,   // Its long calls are shown where samples found them.
};

struct Function {
    std::string label;
    uint32_t treatment;
};

// Times that were converted separately may differ by this much.
constexpr int64_t kSlopNs = 100;

using Stretches = std::vector<std::pair<int64_t, int64_t>>;  // In order.

// What the threads of one stream share.
struct StreamView {
    const Function& function_of(uint32_t name_word) const {
        const uint32_t id = name_word & format::kNameIdMask;
        return functions[id < functions.size() ? id : format::kUnknownName];
    }

    // The start and end, in nanoseconds, of the stretch at one level that holds these ticks.
    std::pair<int64_t, int64_t> period_of(uint64_t ticks) {
        const auto next = std::upper_bound(level_ticks.begin(), level_ticks.end(), ticks);
        return {next == level_ticks.begin() ? -kLatestTime : clock(static_cast<int64_t>(next[-1])),
                next == level_ticks.end() ? kLatestTime : clock(static_cast<int64_t>(*next))};
    }

    uint32_t pid;
    ClockMap clock;
    std::vector<Function> functions;  // By name id.
    // Added for calls that were open when tracing began. With kFold, everything is folded.
    uint32_t inherited_treatment;
    int64_t end_ns;
    std::vector<uint64_t> level_ticks;  // When the level changed, in order.
    Stretches step_spans;  // In ticks, since steps and windows share their ends exactly.
    bool shows_open_step;
    Stretches sampled_spans;
    limits::UnlistedCalls unlisted_calls{limits::kMostUnlistedCalls};
};

}  // namespace distprof
