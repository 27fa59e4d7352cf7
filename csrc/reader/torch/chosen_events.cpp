#include "reader/torch/chosen_events.h"

namespace distprof {

std::optional<size_t> ChosenEvents::row_of(int64_t index) const {
    const int64_t* found = std::lower_bound(indexes_, indexes_ + count, index);
    if (found == indexes_ + count || *found != index) return std::nullopt;
    return static_cast<size_t>(found - indexes_);
}

std::pair<int64_t, int64_t> ChosenEvents::span() {
    if (!count) return {0, 0};
    int64_t first = INT64_MAX, last = INT64_MIN;
    for (size_t row = 0; row < count; ++row) {
        first = std::min(first, event(row).start_ns);
        last = std::max(last, event(row).start_ns + event(row).duration_ns);
    }
    return {convert(first), convert(last)};
}

void ChosenEvents::feed(Survey& survey) {
    std::vector<int64_t> open_ends;
    const auto exit_until = [&](int64_t time_ns) {
        for (; !open_ends.empty() && open_ends.back() <= time_ns; open_ends.pop_back()) {
            survey.exit(open_ends.back());
        }
    };
    for (size_t row = 0; row < count;) {
        const uint32_t track = event(row).track;
        survey.begin_thread(track);
        for (; row < count && event(row).track == track; ++row) {
            const int64_t time_ns = start_ns(row);
            exit_until(time_ns);
            survey.enter(event(row).label + 1, time_ns);
            // One that crosses its parent's end is cut there.
            open_ends.push_back(
                std::min(end_ns(row), open_ends.empty() ? INT64_MAX : open_ends.back()));
        }
        exit_until(INT64_MAX);
        survey.end_thread(survey.limits().stop_ns);
    }
}

}  // namespace distprof
