#include "reader/recording/open_stacks.h"

#include "reader/limits.h"

namespace distprof {
namespace {

// Each becomes an object in Python.
constexpr uint32_t kMostUnlistedAtAGlance = 1 << 18;

OpenStack replay(const LoadedChunk& chunk, limits::UnlistedCalls& unlisted) {
    OpenStack stack{chunk.header.thread_id, chunk.header.start_ticks, {}, {}};
    for (size_t index = 0; index < snapshot_calls(chunk.header); ++index) {
        stack.calls.push_back(snapshot_call(chunk, index));
    }
    stack.calls.resize(unlisted.depth_of(chunk.header),
                       {format::kUnknownName, chunk.header.start_ticks});
    const bool is_cut = stack.calls.size() < chunk.header.stack_depth;
    Records records(chunk);
    for (Record record; records.next(record); stack.last_ticks = record.ticks) {
        if (record.tag == format::Tag::kEnter) {
            stack.calls.push_back({record.name_word, record.ticks});
            stack.last_entries[record.name_word & format::kNameIdMask] = record.ticks;
        } else if (record.tag == format::Tag::kExit || record.tag == format::Tag::kInferredExit) {
            if (!stack.calls.empty()) stack.calls.pop_back();
        }
    }
    stack.is_damaged = is_cut || !records.reached_end();
    return stack;
}

}  // namespace

std::vector<OpenStack> open_stacks(const CallsFile& calls) {
    const File file(calls.path);
    std::vector<OpenStack> stacks;
    LoadedChunk chunk;
    limits::UnlistedCalls unlisted(kMostUnlistedAtAGlance);
    for (size_t index = 0; index < calls.chunks.size(); ++index) {
        if (calls.is_threads_last(index) && load_chunk(file, calls.chunks[index], chunk)) {
            stacks.push_back(replay(chunk, unlisted));
        }
    }
    return stacks;
}

}  // namespace distprof
