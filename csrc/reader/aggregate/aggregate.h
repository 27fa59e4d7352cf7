// Sums one process's calls by function, and reduces each thread to what it was doing when.
// The sums are without the tracer's own time, and the segments keep the times that were measured.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "reader/aggregate/operator_starts.h"
#include "reader/aggregate/overhead.h"
#include "reader/aggregate/span_rows.h"
#include "reader/decode/sink.h"

namespace distprof {

// What analysis/profile/classify.py says of each function.
struct FunctionClass {
    // A sleep is a library's function. It is idle where none of the program's own has called it.
    enum Kind : uint8_t { kLibrary, kInstalled, kOwn, kSleep, kSkipped, kSkippedWithCallees };

    static constexpr uint8_t kWakingState = 1;     // It is kept, however short.
    static constexpr uint8_t kOptimizerStage = 4;  // It yields to the stages of its closure.
    static constexpr uint8_t kFirstIdleState = 7;

    Kind kind;
    uint8_t stage;       // The outermost that is not 0 holds.
    uint8_t state;       // It holds for callees too, until the program's own code runs again.
    uint8_t precedence;  // Such a state gives way only to a higher one, and 1 to own code too.
};

// It may be fed several times, in order of time, as for each of a process's files.
class Aggregate : public Sink {
public:
    struct Total {
        int64_t calls, total_ns, self_ns;
        int64_t steady_calls, steady_total_ns, steady_self_ns;
        int64_t idle_ns, steady_idle_ns;  // Of the self time.
    };
    // It lasts until the next one begins. A thread's last is empty.
    struct Segment {
        int64_t start_ns;
        int32_t function;  // The innermost of the program's own, or -1.
        uint8_t stage, state;
        uint16_t reserved;
        int64_t stage_caller;  // What `function` was as the stage began.
    };
    // A path of calls. The first is the root, and each comes after its parent.
    struct Node {
        int64_t parent, function, steady_ns;
    };
    struct Limits {
        int64_t start_ns, stop_ns, steady_start_ns, steady_stop_ns;
        int64_t covered_ns;  // Without the gaps between windows.
    };

    Aggregate(Limits limits, bool has_tree, std::string instant_name);

    // Before each feeding: the functions that are new, and the function for each name id. Without
    // the latter, an id is its function's index.
    void add_functions(const std::vector<FunctionClass>& classes, std::vector<uint32_t> by_name_id);
    // What tracing adds to a call of each function, in nanoseconds.
    void set_call_costs(std::vector<uint32_t> by_function) { costs_ = std::move(by_function); }
    // For the next feeding: the operators that ran in its calls, and what tracing adds to each.
    void set_operators(OperatorStarts& starts, int64_t cost_ns) {
        operator_starts_ = std::move(starts.by_thread);
        operator_cost_ns_ = cost_ns;
    }

    void begin_thread(uint32_t tid);
    void enter(OpenCall call, uint32_t treatment, int64_t time_ns);
    int64_t exit(int64_t time_ns, bool is_inferred);
    bool mark(const Record& record, int64_t time_ns);
    void pause(int64_t start_ns, int64_t end_ns);
    void end_open_calls(int64_t time_ns);
    void end_thread();

    // By thread, for the next feeding: when distprof's own calls ran, if it will lack them.
    using Stretch = std::tuple<int64_t, int64_t, bool>;  // Start, end, and whether it is a pause.
    using Stretches = std::vector<Stretch>;              // In order and apart.
    void set_hidden_calls(std::map<uint32_t, Stretches> by_thread);

    std::vector<Total> totals;
    std::vector<Node> tree;  // Empty unless it was asked for.
    std::map<uint32_t, std::vector<Segment>> segments;
    std::map<uint32_t, Overhead> overheads;
    std::map<uint32_t, int64_t> steady_calls_by_thread;
    // The time and arguments of each instant that has the name.
    std::vector<std::pair<int64_t, std::string>> instants;
    SpanRows spans;

private:
    struct Call {
        uint32_t function, node;
        int64_t start_ns;
        int64_t earlier_overhead_ns, earlier_steady_overhead_ns;
        Segment doing;
        uint32_t cost_ns;
        uint8_t precedence;
        bool is_counted, skips_callees, has_own;
        bool is_pause;  // It is the tracer's own work.
        bool is_idle;   // Also where the state is another, as in a wait within a logger.
    };

    int64_t advance(int64_t time_ns, uint32_t cost_ns = 0);
    [[gnu::noinline]] void advance_past_edges(int64_t time_ns, uint32_t cost_ns);
    void pass_time(int64_t time_ns, bool is_counted, bool is_pause);
    void pass_stretch(int64_t time_ns, bool is_counted, bool is_pause);
    void add_self_time(int64_t length_ns, int64_t steady_ns);
    int64_t steady_part(int64_t start_ns, int64_t end_ns) const;
    uint32_t child_node(uint32_t parent, uint32_t function);
    void note_doing(const Segment& doing, int64_t time_ns);

    std::vector<FunctionClass> classes_;
    std::vector<uint32_t> by_name_id_, costs_;
    const Limits limits_;
    const int64_t shortest_segment_ns_;
    const std::string instant_name_;
    std::unordered_map<uint64_t, uint32_t> node_indexes_;
    std::vector<uint32_t> open_counts_;  // So that recursion adds to a total once.
    std::vector<Call> calls_;            // The first stands for "outside any call".
    std::vector<Segment>* thread_ = nullptr;
    int64_t* threads_steady_calls_ = nullptr;
    Overhead overhead_;  // This thread's, while it is fed.
    uint32_t tid_ = 0;
    int64_t last_ns_ = 0, steady_overhead_ns_ = 0;
    // Until then time is all steady or none of it is, and holds no hidden call, operator or knot.
    int64_t next_edge_ns_ = 0;
    bool is_steady_ = false;
    std::map<uint32_t, Stretches> hidden_by_thread_;
    Stretches hidden_;  // Those of this thread that are yet to end, with the next one last.
    std::map<uint32_t, std::vector<int64_t>> operator_starts_;
    std::vector<int64_t> operators_;  // Likewise.
    int64_t operator_cost_ns_ = 0;
};

}  // namespace distprof
