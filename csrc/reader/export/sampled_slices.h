// Replays the stacks that were sampled from one thread, onto a track beside that thread's.
#pragma once

#include <vector>

#include "reader/export/thread_slices.h"

namespace distprof {

class SampledSlices {
public:
    SampledSlices(StreamView& stream, uint32_t tid, Output& output)
        : stream_(stream), tid_(tid), output_(output) {}

    // Chunks come in order, but any may be missing.
    void replay(const LoadedChunk& chunk);
    void finish();

private:
    struct Call {
        const Function* function;
        int64_t start_ns;
        bool is_shown, hides_callees;
    };

    int64_t advance(uint64_t ticks);
    void enter(uint32_t name_word, int64_t time_ns);
    void exit(int64_t time_ns);
    void write(const Call& call, int64_t end_ns);

    StreamView& stream_;
    const uint32_t tid_;
    Output& output_;
    std::vector<Call> calls_;
    int64_t last_ns_ = -kLatestTime;
    Continuity continuity_;
};

}  // namespace distprof
