#include "reader/output.h"

#include "reader/json_text.h"

namespace distprof {
namespace {

// Above every id that Linux gives, and those that the timeline makes up for torch's tracks.
constexpr uint32_t kFirstExtraTid = 9'000'000;

}  // namespace

uint32_t Output::track(uint32_t pid, uint32_t tid, Track::Kind kind, uint32_t number) {
    const auto [entry, is_new] =
        track_indexes_.try_emplace({pid, tid, kind, number}, tracks.size());
    if (is_new) {
        const uint32_t own_tid =
            kind == Track::Kind::kThread ? tid : kFirstExtraTid + entry->second;
        tracks.push_back({pid, tid, kind, number, own_tid, ChromeJson::track(pid, own_tid)});
    }
    return entry->second;
}

void Output::ranges(uint32_t pid, uint32_t tid, const std::vector<Range*>& ranges) {
    const uint32_t own_track = track(pid, tid);
    for (Range* range : ranges) {
        const uint32_t index =
            range->lane ? track(pid, tid, Track::Kind::kSideLane, range->lane) : own_track;
        const bool is_folded = range->start.context.is_folded && !range->is_span;
        if (slice(*range->label, index, range->start.time_ns, range->end.time_ns, is_folded,
                  {range->is_unfinished}, range->arguments)) {
            range->track = index;
        }
    }
}

void Output::point(char phase, std::string_view label, uint32_t track, int64_t time_ns,
                   std::string_view arguments) {
    if (budget.is_surveying() || time_ns < settings.first_ns) return;
    arguments = encode_arguments(arguments, {});
    if (phase != 'C') {
        json_.instant(label, use(track), time_ns - settings.origin_ns, arguments);
    } else if (!arguments.empty()) {
        json_.counter(label, use(track), time_ns - settings.origin_ns, arguments);
    }
}

// Perfetto binds each end to the innermost slice at its time, so it sits at its slice's start.
void Output::flow(std::string_view label, SliceStart from, SliceStart to) {
    if (from.track == kLeftOut || to.track == kLeftOut) return;
    const auto end_at = [this](SliceStart start) -> ChromeJson::FlowEnd {
        return {tracks[start.track].encoded,
                std::max(start.time_ns, settings.first_ns) - settings.origin_ns};
    };
    json_.flow(label, end_at(from), end_at(to));
}

std::string_view Output::encode_arguments(std::string_view arguments, SliceFlags flags) {
    std::string& text = encoded_arguments_;
    text.clear();
    if (!arguments.empty() && !copy_json_object(text, arguments)) {
        ++counts.damaged_arguments;
        text.clear();
    }
    if (text == "{}") text.clear();

    const auto add_flag = [&text](bool is_set, std::string_view key) {
        if (!is_set) return;
        if (text.empty()) {
            text = "{";
        } else {
            text.back() = ',';
        }
        text.append(key).append(":true}");
    };
    add_flag(flags.is_unfinished, R"("unfinished")");
    add_flag(flags.has_inferred_start, R"("inferred_start")");
    add_flag(flags.has_inferred_end, R"("inferred_end")");
    counts.unfinished_slices += flags.is_unfinished;
    return text;
}

}  // namespace distprof
