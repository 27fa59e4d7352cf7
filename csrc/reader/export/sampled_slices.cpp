#include "reader/export/sampled_slices.h"

namespace distprof {
namespace {

constexpr int64_t kShortestNs = 1'000'000;  // Any shorter call was in one sample only.

}  // namespace

int64_t SampledSlices::advance(uint64_t ticks) {
    return last_ns_ = std::max(last_ns_ + 1, stream_.clock(static_cast<int64_t>(ticks)));
}

void SampledSlices::replay(const LoadedChunk& chunk) {
    if (!continuity_.is_next(chunk.header)) {
        while (!calls_.empty()) exit(++last_ns_);
        for (size_t index = 0; index < snapshot_calls(chunk.header); ++index) {
            const SnapshotCall call = snapshot_call(chunk, index);
            enter(call.name_word, advance(call.start_ticks));
        }
    }
    continuity_.pass(chunk.header);
    Records records(chunk);
    for (Record record; records.next(record);) {
        if (record.tag == format::Tag::kEnter) {
            enter(record.name_word, advance(record.ticks));
        } else if (record.tag == format::Tag::kExit && !calls_.empty()) {
            exit(advance(record.ticks));
        }
    }
    if (!records.reached_end() || calls_.size() > limits::kDeepestStack) {
        ++output_.counts.damaged_chunks;
        continuity_.cut();
    }
}

void SampledSlices::enter(uint32_t name_word, int64_t time_ns) {
    const Function& function = stream_.function_of(name_word);
    const uint32_t treatment =
        function.treatment | (name_word & format::kInherited ? stream_.inherited_treatment : 0);
    const bool is_inside_hidden = !calls_.empty() && calls_.back().hides_callees;
    const bool is_shown = treatment & kShowSamples && !(treatment & (kHide | kExclude)) &&
                          !is_inside_hidden && calls_.size() < kCallsPerTrack;
    calls_.push_back({&function, time_ns, is_shown, is_inside_hidden || treatment & kHideCallees});
}

void SampledSlices::exit(int64_t time_ns) {
    write(calls_.back(), time_ns);
    calls_.pop_back();
}

void SampledSlices::write(const Call& call, int64_t end_ns) {
    if (!call.is_shown || std::min(end_ns, stream_.end_ns) - call.start_ns < kShortestNs) return;
    const Stretches& spans = stream_.sampled_spans;
    const auto is_before = [&call](const auto& span) { return span.second <= call.start_ns; };
    for (auto span = std::partition_point(spans.begin(), spans.end(), is_before);
         span != spans.end() && span->first < end_ns; ++span) {
        const auto [from_ns, to_ns] = *span;
        const int64_t start_ns = std::max(call.start_ns, from_ns);
        const int64_t cut_ns = std::min({end_ns, to_ns, stream_.end_ns});
        if (start_ns >= cut_ns) continue;
        output_.slice(call.function->label,
                      output_.track(stream_.pid, tid_, Track::Kind::kSampled, 1), start_ns, cut_ns,
                      false, {cut_ns < end_ns}, R"({"sampled":true})");
    }
}

void SampledSlices::finish() {
    for (const Call& call : calls_) write(call, INT64_MAX);
}

}  // namespace distprof
