#include "reader/survey/recorded_survey.h"

namespace distprof {
namespace {

class ThreadReplay {
public:
    ThreadReplay(StreamView& stream, std::string_view instant_name, Survey& survey)
        : stream_(stream), instant_name_(instant_name), survey_(survey) {}

    void replay(const LoadedChunk& chunk, std::vector<Instant>& instants) {
        if (!continuity_.is_next(chunk.header)) resume(chunk);
        continuity_.pass(chunk.header);
        Records records(chunk);
        for (Record record; records.next(record);) {
            last_ns_ = stream_.clock(static_cast<int64_t>(record.ticks));
            if (record.tag == format::Tag::kEnter) {
                enter(record.name_word, last_ns_);
            } else if (record.tag == format::Tag::kExit ||
                       record.tag == format::Tag::kInferredExit) {
                survey_.exit(last_ns_);
            } else if (record.tag == format::Tag::kMark &&
                       record.mark.kind == format::MarkKind::kInstant &&
                       record.mark_name == instant_name_) {
                instants.push_back({last_ns_, std::string(record.mark_arguments)});
            }
        }
        if (!records.reached_end()) {
            ++survey_.damaged_chunks;
            continuity_.cut();
        }
    }

    void finish() { survey_.end_thread(std::min(stream_.end_ns, period_end_ns_)); }

private:
    void enter(uint32_t name_word, int64_t time_ns) {
        const uint32_t treatment = name_word & format::kInherited ? stream_.inherited_treatment : 0;
        survey_.enter(name_word & format::kNameIdMask, time_ns,
                      treatment & kHideCallees ? Traits::kSkippedWithCallees
                      : treatment & kHide      ? Traits::kSkipped
                                               : Traits::kLibrary);
    }

    // What happened between two chunks that do not follow each other is not known.
    void resume(const format::Chunk& chunk) {
        const int64_t end_ns = stream_.period_of(chunk.header.start_ticks).second;
        survey_.exit_all(period_end_ns_ < end_ns ? period_end_ns_ : last_ns_);
        period_end_ns_ = end_ns;
        const int64_t start_ns = stream_.clock(static_cast<int64_t>(chunk.header.start_ticks));
        const uint32_t depth = stream_.unlisted_calls.depth_of(chunk.header);
        survey_.damaged_chunks += depth < chunk.header.stack_depth;
        for (uint32_t index = 0; index < depth; ++index) {
            const bool is_known = index < snapshot_calls(chunk.header);
            enter(is_known ? snapshot_call(chunk, index).name_word : format::kUnknownName,
                  start_ns);
        }
    }

    StreamView& stream_;
    const std::string_view instant_name_;
    Survey& survey_;
    Continuity continuity_;
    int64_t last_ns_ = -kLatestTime, period_end_ns_ = kLatestTime;
};

}  // namespace

std::vector<Instant> survey_calls(const CallsFile& calls, StreamView& stream,
                                  std::string_view instant_name, Survey& survey) {
    std::vector<Instant> instants;
    const File file(calls.path);
    LoadedChunk chunk;
    for (auto entry = calls.chunks.begin(); entry != calls.chunks.end();) {
        const uint32_t tid = entry->header.thread_id;
        if (tid & (format::kStepsThread | format::kSampledThread)) {
            ++entry;
            continue;
        }
        survey.begin_thread(tid);
        ThreadReplay thread(stream, instant_name, survey);
        for (; entry != calls.chunks.end() && entry->header.thread_id == tid; ++entry) {
            if (load_chunk(file, *entry, chunk)) {
                thread.replay(chunk, instants);
            } else {
                survey.damaged_chunks += !was_recycled(file, *entry);
            }
        }
        thread.finish();
    }
    return instants;
}

}  // namespace distprof
