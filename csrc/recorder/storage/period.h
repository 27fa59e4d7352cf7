// A stretch of a stream at one level. Every thread begins it with a new stack and a new chunk.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <utility>
#include <vector>

#include "recorder/hook/short_functions.h"
#include "recorder/storage/stream.h"

namespace distprof {

// The frames that were running when the stream began. After a fork, they are the parent's.
class FirstFrames {
public:
    void add(const void* frame, const void* code) { frames_.emplace_back(frame, code); }

    // The flag for a call that is found running.
    uint32_t flag_of(const void* frame, const void* code) const {
        const bool is_first = std::count(frames_.begin(), frames_.end(), std::pair(frame, code));
        return is_first ? format::kInherited : format::kOpenBefore;
    }

private:
    std::vector<std::pair<const void*, const void*>> frames_;
};

struct Period {
    uint32_t id;
    format::Level level;
    uint64_t start_ticks;
    std::shared_ptr<Stream> stream;
    std::shared_ptr<const FirstFrames> first_frames;
    std::shared_ptr<ShortFunctions> short_functions;  // Null until the first light period.

    std::mutex mutex;
    std::unordered_set<uint32_t> thread_ids;  // The live threads that have had an event.
};

}  // namespace distprof
