#include "reader/survey/survey.h"

#include <algorithm>
#include <stdexcept>

#include "reader/limits.h"

namespace distprof {
namespace {

// A shorter stretch counts toward the next. Which one crosses the limit depends on their lengths,
// so many short ones are shared out fairly.
constexpr int64_t kShortestSegmentNs = 20'000, kMostSegments = 500'000;
constexpr size_t kMostNodes = 1 << 20;
constexpr Survey::Segment kNothing{0, -1, 0, 0, 0, -1};

bool is_same(const Survey::Segment& left, const Survey::Segment& right) {
    return left.function == right.function && left.stage == right.stage &&
           left.state == right.state && left.stage_caller == right.stage_caller;
}

}  // namespace

Survey::Survey(std::vector<Traits> traits, Limits limits, uint8_t first_idle_state, bool has_tree)
    : totals(traits.size()),
      tree(has_tree),
      traits_(std::move(traits)),
      limits_(limits),
      shortest_segment_ns_(std::max(
          kShortestSegmentNs, limits.stop_ns / kMostSegments - limits.start_ns / kMostSegments)),
      first_idle_state_(first_idle_state),
      open_counts_(traits_.size()) {
    if (traits_.empty() || limits.start_ns > limits.stop_ns) {
        throw std::invalid_argument("a survey needs functions and a stretch of time");
    }
}

void Survey::begin_thread(uint32_t tid) {
    thread_ = &segments[tid];
    threads_steady_calls_ = &steady_calls_by_thread[tid];
    last_ns_ = thread_->empty() ? limits_.start_ns : thread_->back().start_ns;
    calls_.assign(1, {0, 0, last_ns_, kNothing, 0, false, false, false, false});
}

int64_t Survey::steady_part(int64_t start_ns, int64_t end_ns) const {
    return std::max<int64_t>(
        std::min(end_ns, limits_.steady_stop_ns) - std::max(start_ns, limits_.steady_start_ns), 0);
}

int64_t Survey::advance(int64_t time_ns) {
    time_ns = std::clamp(time_ns, last_ns_, std::max(last_ns_, limits_.stop_ns));
    if (const Call& call = calls_.back(); call.is_counted) {
        Total& total = totals[call.function];
        const int64_t steady_ns = steady_part(last_ns_, time_ns);
        total.self_ns += time_ns - last_ns_;
        total.steady_self_ns += steady_ns;
        if (call.is_idle) {
            total.idle_ns += time_ns - last_ns_;
            total.steady_idle_ns += steady_ns;
        }
    }
    return last_ns_ = time_ns;
}

uint32_t Survey::child_node(uint32_t parent, uint32_t function) {
    const uint64_t key = uint64_t{parent} << 32 | function;
    if (const auto found = node_indexes_.find(key); found != node_indexes_.end()) {
        return found->second;
    }
    if (tree.size() == kMostNodes) return parent;
    tree.push_back({parent, function, 0});
    return node_indexes_[key] = static_cast<uint32_t>(tree.size() - 1);
}

void Survey::note_doing(const Segment& doing, int64_t time_ns) {
    std::vector<Segment>& all = *thread_;
    if (!all.empty() && is_same(all.back(), doing)) return;
    if (!all.empty() && time_ns - all.back().start_ns < shortest_segment_ns_ &&
        all.back().state != Traits::kWakingState) {
        time_ns = all.back().start_ns;
        all.pop_back();
        if (!all.empty() && is_same(all.back(), doing)) return;
    }
    all.push_back({time_ns, doing.function, doing.stage, doing.state, 0, doing.stage_caller});
}

void Survey::enter(uint32_t function, int64_t time_ns, Traits::Kind unless_skipped) {
    if (calls_.size() > limits::kDeepestStack) exit(time_ns);
    if (function >= traits_.size()) function = 0;
    const Traits& traits = traits_[function];
    const Traits::Kind kind = std::max(traits.kind, unless_skipped);
    const int64_t start_ns = advance(time_ns);

    Call call = calls_.back();
    call.function = function;
    call.start_ns = time_ns;
    call.is_counted = !call.skips_callees && kind < Traits::kSkipped;
    call.skips_callees |= kind == Traits::kSkippedWithCallees;
    if (call.is_counted) {
        ++open_counts_[function];
        if (!tree.empty()) call.node = child_node(call.node, function);
        Segment& doing = call.doing;
        const bool is_program =
            kind == Traits::kOwn || (kind == Traits::kInstalled && !call.has_own);
        if (kind == Traits::kOwn && call.precedence == 1) call.precedence = 0;
        if (is_program && !call.precedence) doing.function = static_cast<int32_t>(function);
        call.has_own |= kind == Traits::kOwn;
        const bool is_stage_open = !doing.stage || doing.stage == Traits::kOptimizerStage;
        if (is_stage_open && traits.stage && traits.stage != doing.stage) {
            doing.stage = traits.stage;
            doing.stage_caller = doing.function;
        }
        if (traits.precedence > call.precedence ||
            (!call.precedence && (kind == Traits::kOwn || !doing.state))) {
            doing.state = traits.state;
            call.precedence = traits.precedence;
        }
        if (kind == Traits::kOwn || traits.precedence) call.is_idle = false;
        call.is_idle |= traits.state >= first_idle_state_;
        note_doing(doing, start_ns);
    }
    calls_.push_back(call);
}

void Survey::exit(int64_t time_ns) {
    if (!depth()) return;
    const bool is_before = time_ns <= limits_.start_ns;
    const int64_t end_ns = advance(time_ns);
    const Call call = calls_.back();
    calls_.pop_back();
    if (!call.is_counted) return;
    Total& total = totals[call.function];
    total.calls += !is_before && call.start_ns < limits_.stop_ns;
    // One that began earlier counts too, since its time does.
    const bool lasts_into_steady = !is_before && end_ns > limits_.steady_start_ns;
    const bool is_steady = (call.start_ns >= limits_.steady_start_ns || lasts_into_steady) &&
                           call.start_ns < limits_.steady_stop_ns;
    total.steady_calls += is_steady;
    *threads_steady_calls_ += is_steady;
    if (call.node != calls_.back().node)
        tree[call.node].steady_ns += steady_part(std::max(call.start_ns, limits_.start_ns), end_ns);
    if (!--open_counts_[call.function]) {
        const int64_t start_ns =
            std::clamp(call.start_ns, std::min(limits_.start_ns, end_ns), end_ns);
        total.total_ns += end_ns - start_ns;
        total.steady_total_ns += steady_part(start_ns, end_ns);
    }
    note_doing(calls_.back().doing, end_ns);
}

void Survey::exit_all(int64_t time_ns) {
    while (depth()) exit(time_ns);
}

void Survey::end_thread(int64_t time_ns) {
    exit_all(time_ns);
    if (thread_->empty() || !is_same(thread_->back(), kNothing)) {
        thread_->push_back({last_ns_, -1, 0, 0, 0, -1});
    }
}

}  // namespace distprof
