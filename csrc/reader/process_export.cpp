#include "reader/process_export.h"

#include "reader/sampled_slices.h"
#include "reader/steps.h"

namespace distprof {
namespace {

// The most that clock error is allowed to explain. Times on a device are never changed.
constexpr int64_t kHostSlackNs = 1000;

}  // namespace

void ProcessExport::add_torch(const TorchTrace& trace,
                              const std::vector<std::optional<ThreadKey>>& targets,
                              std::vector<ClockMap> clocks) {
    const size_t first_label = labels_.size();
    for (const TorchTrace::Label& label : trace.labels) {
        labels_.push_back(ChromeJson::label(label.category, label.name));
    }
    const auto convert = [&clocks](int64_t time) {
        for (ClockMap& clock : clocks) time = clock(time);
        return time;
    };

    // A device may work on after the end, at what it was given before.
    std::vector<bool> was_launched_in_time(trace.events.size());
    for (const TorchTrace::Flow& flow : trace.flows) {
        was_launched_in_time[flow.to] = convert(trace.events[flow.from].start_ns) < end_ns_;
    }

    std::vector<const Range*> range_of_event(trace.events.size());
    for (size_t index = 0; index < trace.events.size(); ++index) {
        const TorchTrace::Event& event = trace.events[index];
        const TorchTrace::Label& label = trace.labels[event.label];
        const std::optional<ThreadKey>& target = targets.at(event.track);
        const bool is_device = trace.tracks[event.track].is_device;
        const int64_t start_ns = convert(event.start_ns);
        const int64_t end_ns = std::max(start_ns, convert(event.start_ns + event.duration_ns));
        const bool is_late =
            is_device ? start_ns > output_.settings.until_ns && !was_launched_in_time[index]
                      : start_ns >= end_ns_;
        if (!target || label.name == format::kClockAnchorName ||
            end_ns < output_.settings.first_ns || is_late) {
            continue;
        }
        const std::string& encoded = labels_[first_label + event.label];
        if (event.phase != 'X') {
            output_.point(event.phase, encoded, output_.track(target->first, target->second),
                          start_ns, event.arguments);
            continue;
        }
        Range& range = torch_ranges_.emplace_back();
        range.is_unfinished = !is_device && end_ns > end_ns_;
        range.start.time_ns = start_ns;
        range.end.time_ns = range.is_unfinished ? end_ns_ : end_ns;
        range.label = &encoded;
        range.arguments = event.arguments;
        range.stands_aside = is_device && !is_device_work(label.category);
        Thread& thread = threads_[*target];
        thread.ranges.push_back(&range);
        thread.is_device = is_device;
        range_of_event[index] = &range;
    }
    for (const TorchTrace::Flow& flow : trace.flows) {
        const Range *from = range_of_event[flow.from], *to = range_of_event[flow.to];
        if (from && to) flows_.push_back({&labels_[first_label + flow.label], from, to});
    }
}

void ProcessExport::add_calls(const CallsFile& calls, StreamView stream,
                              const std::function<void()>& on_chunk) {
    const File file(calls.path);
    format::Chunk chunk;
    for (auto entry = calls.chunks.begin(); entry != calls.chunks.end();) {
        const uint32_t tid = entry->header.thread_id;
        const auto is_on_thread = [&](auto other) {
            return other != calls.chunks.end() && other->header.thread_id == tid;
        };
        const auto replay_into = [&](auto&& slices) {
            for (; is_on_thread(entry); ++entry) {
                on_chunk();
                const auto next = entry + 1;
                if (is_on_thread(next) &&
                    stream.clock(static_cast<int64_t>(next->header.start_ticks)) <
                        output_.settings.first_ns) {
                    continue;
                }
                if (load_chunk(file, *entry, chunk)) {
                    slices.replay(chunk);
                } else {
                    ++output_.counts.damaged_chunks;
                }
            }
            slices.finish();
        };
        if (tid & format::kStepsThread) {
            ++entry;
        } else if (tid & format::kSampledThread) {
            replay_into(SampledSlices(stream, tid & ~format::kSampledThread, output_));
        } else {
            RangeProbe probe(threads_[{stream.pid, tid}].ranges);
            replay_into(ThreadSlices(stream, tid, probe, spans_, output_));
        }
    }
    export_steps(read_steps(calls), stream, output_);
    for (Spans::Span& span : spans_.all) {
        span.range.end.time_ns = std::max(span.range.end.time_ns, span.range.start.time_ns);
        threads_[{stream.pid, span.tid}].ranges.push_back(&span.range);
    }
}

void ProcessExport::finish() {
    for (auto& [key, thread] : threads_) {
        assign_lanes(thread.ranges, thread.is_device ? 0 : kHostSlackNs);
        output_.ranges(key.first, key.second, thread.ranges);
    }
    for (const auto& [label, from, to] : flows_) {
        output_.flow(*label, {from->track, from->start.time_ns}, {to->track, to->start.time_ns});
    }
}

}  // namespace distprof
