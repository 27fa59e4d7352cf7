// Replays one thread's chunks, and writes each call that passes the filters as a slice.
#pragma once

#include <string>
#include <vector>

#include "reader/clock_map.h"
#include "reader/encoding/output.h"
#include "reader/limits.h"
#include "reader/recording/records.h"
#include "reader/recording/spans.h"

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

// As the position that a thread's next chunk should have, it makes that one start afresh.
constexpr uint64_t kNoPosition = UINT64_MAX;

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

class ThreadSlices {
public:
    ThreadSlices(StreamView& stream, uint32_t tid, RangeProbe& probe, Spans& spans, Output& output);

    // Chunks come in order, but any may be missing.
    void replay(const LoadedChunk& chunk);
    void finish();

private:
    struct Call {
        uint32_t name_word;
        uint64_t start_ticks;
        int64_t start_ns;
        const Function* function;
        Context context;  // For what happens inside it.
        uint32_t counted_depth;
        bool is_shown, is_excluded, hides_callees;
    };

    // What marks have said of an open call.
    struct Details {
        size_t index;         // In calls_.
        Context own_context;  // Without its module.
        std::string arguments;
        std::string module_label, module_arguments;
        int64_t module_start_ns = 0;
    };

    int64_t advance(uint64_t ticks);
    void end_open_calls();
    void resume_from_snapshot(const format::Chunk& chunk);
    void enter(uint32_t name_word, uint64_t ticks, int64_t time_ns);
    void exit(int64_t time_ns, bool is_inferred);
    [[gnu::noinline]] void exit_with_details(int64_t time_ns, bool is_inferred);
    void write(size_t index, int64_t end_ns, SliceFlags flags, std::string_view arguments = {});
    void write_module(const Details& details, int64_t end_ns, SliceFlags flags);
    uint32_t track_of(const Context& context);
    Details& details_of_top();
    void begin_context(int64_t time_ns, uint16_t task, uint32_t more_depth);
    void add_detail(const Record& record, int64_t time_ns);
    bool mark(const Record& record, int64_t time_ns);

    StreamView& stream_;
    const uint32_t tid_;
    RangeProbe& probe_;
    Spans& spans_;
    Output& output_;
    const uint32_t track_;

    std::vector<Call> calls_;  // The first stands for "outside any call".
    uint64_t shown_calls_ = 0;
    int64_t last_ns_ = -kLatestTime;
    int64_t period_end_ns_ = kLatestTime;
    uint32_t thread_serial_ = 0;
    uint64_t next_position_ = kNoPosition;
    bool is_past_end_ = false;
    std::vector<Details> details_;  // Outermost first.
    size_t detailed_index_ = 0;     // That of the last of them, or 0.
};

}  // namespace distprof
