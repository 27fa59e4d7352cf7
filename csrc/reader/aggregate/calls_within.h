// Sums the calls that lie wholly within given stretches, such as a server's requests.
#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "reader/decode/sink.h"

namespace distprof {

class CallsWithin : public Sink {
public:
    static constexpr int64_t kAnyThread = -1;

    // They may overlap. Those of one group are summed together.
    struct Stretch {
        int64_t thread, start_ns, end_ns, group;
    };
    enum Role : int32_t {
        kSummed = 1,
        kOwner = 2,      // What it calls is summed apart from what others call.
        kOwnerless = 4,  // It has one sum, whoever calls it.
        kHidesCallees = 8,
    };
    struct Function {
        int32_t number, roles;
    };
    // Of a recursion, only the outermost call counts. `owner` is -1 if there is none.
    struct Sum {
        int64_t group, function, owner, calls, total_ns, first_ns, last_ns;
    };

    explicit CallsWithin(std::vector<Stretch> stretches);

    // Before each feeding, by name id. Numbers are from 0, and mean the same in each.
    void set_functions(std::vector<Function> functions);

    void begin_thread(uint32_t tid);
    void enter(OpenCall call, uint32_t treatment, int64_t time_ns);
    int64_t exit(int64_t time_ns, bool /*is_inferred*/);
    void end_open_calls(int64_t /*time_ns*/) {
        while (open_.size() > 1) pop();
    }

    std::vector<Sum> sums;

private:
    struct Open {
        int64_t start_ns;
        int32_t function;  // Or -1, if it is not summed.
        int32_t owner, callees_owner;
        bool hides_callees;
    };
    struct Range {
        size_t first, end;
    };

    Range range_of(int64_t thread) const;
    bool pop();  // Whether the call counts.
    void add(Range range, const Open& call, int64_t end_ns);

    std::vector<Stretch> stretches_;  // By thread, and then by start.
    std::vector<int64_t> reaches_;    // The latest end so far on that thread.
    std::vector<Function> functions_;
    std::vector<uint32_t> open_counts_;
    std::vector<Open> open_;  // The first stands for "outside any call".
    std::unordered_map<uint64_t, size_t> places_;
    Range of_any_{}, of_thread_{};
};

}  // namespace distprof
