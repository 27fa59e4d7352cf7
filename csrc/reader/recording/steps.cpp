#include "reader/recording/steps.h"

#include <charconv>

namespace distprof {

namespace {

constexpr int64_t kStepWeightNs = 1'000'000'000;

int64_t total_core_wait_ns(std::string_view arguments) {
    const std::string_view prefix = format::kCoreWaitPrefix;
    int64_t total_ns = -1;
    if (arguments.substr(0, prefix.size()) == prefix) {
        std::from_chars(arguments.data() + prefix.size(), arguments.data() + arguments.size(),
                        total_ns);
    }
    return total_ns;
}

void turn_totals_into_differences(std::vector<StepStart>& starts) {
    for (size_t index = 0; index < starts.size(); ++index) {
        const int64_t after_ns = index + 1 < starts.size() ? starts[index + 1].core_wait_ns : -1;
        int64_t& wait_ns = starts[index].core_wait_ns;
        wait_ns = wait_ns >= 0 && after_ns >= wait_ns ? after_ns - wait_ns : -1;
    }
}

}  // namespace

std::vector<StepStart> read_steps(const CallsFile& calls, size_t& damaged_chunks) {
    std::vector<StepStart> starts;
    const File file(calls.path);
    LoadedChunk chunk;
    for (const ChunkEntry& entry : calls.chunks) {
        if (entry.header.thread_id != format::kStepsThread || !load_chunk(file, entry, chunk)) {
            continue;
        }
        Records records(chunk);
        for (Record record; records.next(record);) {
            if (record.tag != format::Tag::kMark || record.mark.kind != format::MarkKind::kStep) {
                continue;
            }
            if (record.mark.span_id > limits::kLargestCount) break;
            const StepStart start{record.mark.span_id, record.mark.span_start_ticks,
                                  total_core_wait_ns(record.mark_arguments)};
            while (!starts.empty() &&
                   (starts.back().number >= start.number || starts.back().ticks > start.ticks)) {
                starts.pop_back();
            }
            starts.push_back(start);
        }
        damaged_chunks += !records.reached_end();
    }
    turn_totals_into_differences(starts);
    return starts;
}

void export_steps(const std::vector<StepStart>& starts, StreamView& stream, Output& output) {
    auto span = stream.step_spans.begin();
    for (size_t index = 0; index < starts.size(); ++index) {
        const auto [number, ticks, core_wait_ns] = starts[index];
        const bool is_open = index + 1 == starts.size();
        if (is_open ? !stream.shows_open_step : starts[index + 1].number != number + 1) continue;
        const auto start_ticks = static_cast<int64_t>(ticks);
        const int64_t end_ticks =
            is_open ? INT64_MAX : static_cast<int64_t>(starts[index + 1].ticks);
        while (span != stream.step_spans.end() && span->second <= start_ticks) ++span;
        if (span == stream.step_spans.end()) return;
        const int64_t start_ns = stream.clock(start_ticks);
        if (span->first >= end_ticks || start_ns >= stream.end_ns) continue;

        const int64_t end_ns = is_open ? INT64_MAX : std::max(start_ns, stream.clock(end_ticks));
        const std::string text = std::to_string(number);
        std::string arguments = R"({"step":)" + text;
        if (core_wait_ns >= 0) arguments += R"(,"core_wait_ns":)" + std::to_string(core_wait_ns);
        // A step is what a reader looks for first, so it outweighs most calls.
        output.slice(ChromeJson::label("step", "step " + text),
                     output.track(stream.pid, stream.pid, Track::Kind::kSteps, 1), start_ns,
                     std::min(end_ns, stream.end_ns), false, {end_ns > stream.end_ns + kSlopNs},
                     arguments + "}", kStepWeightNs);
    }
}

}  // namespace distprof
