#include "reader/aggregate/aggregate.h"

#include <algorithm>
#include <stdexcept>

namespace distprof {
namespace {

// A shorter stretch counts toward the next. Which one crosses the limit depends on their lengths,
// so many short ones are shared out fairly.
constexpr int64_t kShortestSegmentNs = 20'000, kMostSegments = 500'000;
constexpr size_t kMostNodes = 1 << 20;
constexpr Aggregate::Segment kNothing{0, -1, 0, 0, 0, -1};

bool is_same(const Aggregate::Segment& left, const Aggregate::Segment& right) {
    return left.function == right.function && left.stage == right.stage &&
           left.state == right.state && left.stage_caller == right.stage_caller;
}

}  // namespace

Aggregate::Aggregate(Limits limits, bool has_tree, std::string instant_name)
    : tree(has_tree),
      limits_(limits),
      shortest_segment_ns_(std::max(kShortestSegmentNs, limits.covered_ns / kMostSegments)),
      instant_name_(std::move(instant_name)) {
    if (limits.start_ns > limits.stop_ns) throw std::invalid_argument("it stops before it starts");
}

void Aggregate::add_functions(const std::vector<FunctionClass>& classes,
                              std::vector<uint32_t> by_name_id) {
    classes_.insert(classes_.end(), classes.begin(), classes.end());
    totals.resize(classes_.size());
    open_counts_.resize(classes_.size());
    by_name_id_ = std::move(by_name_id);
    spans.begin_stream();
}

void Aggregate::set_hidden_calls(std::map<uint32_t, Stretches> by_thread) {
    hidden_by_thread_ = std::move(by_thread);
}

void Aggregate::begin_thread(uint32_t tid) {
    if (classes_.empty()) throw std::invalid_argument("name 0 needs a function");
    thread_ = &segments[tid];
    threads_steady_calls_ = &steady_calls_by_thread[tid];
    last_ns_ = thread_->empty() ? limits_.start_ns : thread_->back().start_ns;
    overhead_ = std::move(overheads[tid_ = tid]);
    last_ns_ = std::max(last_ns_, overhead_.counted_until_ns);
    overhead_.begin(last_ns_, INT64_C(1) << (63 - __builtin_clzll(uint64_t(shortest_segment_ns_))));
    next_edge_ns_ = INT64_MIN;
    costs_.resize(classes_.size());
    const Stretches& hidden = hidden_by_thread_[tid];
    hidden_.assign(hidden.rbegin(), hidden.rend());
    operators_ = std::move(operator_starts_[tid]);
    std::reverse(operators_.begin(), operators_.end());
    calls_.assign(1, {0, 0, last_ns_, 0, 0, kNothing, 0, 0, false, false, false, false, false});
}

int64_t Aggregate::steady_part(int64_t start_ns, int64_t end_ns) const {
    return std::max<int64_t>(
        std::min(end_ns, limits_.steady_stop_ns) - std::max(start_ns, limits_.steady_start_ns), 0);
}

[[gnu::always_inline]] inline void Aggregate::add_self_time(int64_t length_ns, int64_t steady_ns) {
    const Call& call = calls_.back();
    Total& total = totals[call.function];
    total.self_ns += length_ns;
    total.steady_self_ns += steady_ns;
    if (call.is_idle) {
        total.idle_ns += length_ns;
        total.steady_idle_ns += steady_ns;
    }
}

// A call such as backward runs many operators, and each one's cost belongs where it began.
void Aggregate::pass_time(int64_t time_ns, bool is_counted, bool is_pause) {
    for (; !operators_.empty() && operators_.back() < time_ns; operators_.pop_back()) {
        if (operators_.back() < last_ns_) continue;
        pass_stretch(operators_.back(), is_counted, is_pause);
        overhead_.owe_before_event(operator_cost_ns_);
    }
    pass_stretch(time_ns, is_counted, is_pause);
}

void Aggregate::pass_stretch(int64_t time_ns, bool is_counted, bool is_pause) {
    time_ns = std::clamp(time_ns, last_ns_, std::max(last_ns_, limits_.stop_ns));
    const int64_t steady_ns = steady_part(last_ns_, time_ns);
    const int64_t overhead_ns = overhead_.pass(last_ns_, time_ns, is_pause);
    const int64_t steady_overhead_ns = std::min(overhead_ns, steady_ns);
    steady_overhead_ns_ += steady_overhead_ns;
    if (is_counted) add_self_time(time_ns - last_ns_ - overhead_ns, steady_ns - steady_overhead_ns);
    last_ns_ = time_ns;

    const bool is_early = last_ns_ < limits_.steady_start_ns;
    is_steady_ = !is_early && last_ns_ < limits_.steady_stop_ns;
    next_edge_ns_ = std::min({overhead_.next_edge_ns(), limits_.stop_ns,
                              is_early     ? limits_.steady_start_ns
                              : is_steady_ ? limits_.steady_stop_ns
                                           : INT64_MAX,
                              hidden_.empty() ? INT64_MAX : std::get<0>(hidden_.back()),
                              operators_.empty() ? INT64_MAX : operators_.back()});
}

void Aggregate::advance_past_edges(int64_t time_ns, uint32_t cost_ns) {
    const Call& call = calls_.back();
    for (; !hidden_.empty() && std::get<0>(hidden_.back()) < time_ns; hidden_.pop_back()) {
        const auto [start_ns, end_ns, is_pause] = hidden_.back();
        pass_time(start_ns, call.is_counted, call.is_pause);
        pass_time(std::min(end_ns, time_ns), false, is_pause);
        if (end_ns > time_ns) break;
    }
    // A wrapper bears none of the cost, as in an export, where it is a hidden call.
    if (cost_ns && !call.is_counted && calls_.size() > 1) pass_time(time_ns, false, call.is_pause);
    overhead_.owe_before_event(cost_ns);
    pass_time(time_ns, call.is_counted, call.is_pause);
}

[[gnu::always_inline]] inline int64_t Aggregate::advance(int64_t time_ns, uint32_t cost_ns) {
    if (time_ns < last_ns_ || time_ns >= next_edge_ns_ || !calls_.back().is_counted) {
        advance_past_edges(time_ns, cost_ns);
        return last_ns_;
    }
    overhead_.owe_before_event(cost_ns);
    const int64_t length_ns = time_ns - last_ns_, overhead_ns = overhead_.pay(length_ns);
    steady_overhead_ns_ += is_steady_ ? overhead_ns : 0;
    add_self_time(length_ns - overhead_ns, is_steady_ ? length_ns - overhead_ns : 0);
    return last_ns_ = time_ns;
}

void Aggregate::pause(int64_t start_ns, int64_t end_ns) {
    if (start_ns == end_ns) return;
    advance(start_ns);
    pass_time(end_ns, false, true);
}

uint32_t Aggregate::child_node(uint32_t parent, uint32_t function) {
    const uint64_t key = uint64_t{parent} << 32 | function;
    if (const auto found = node_indexes_.find(key); found != node_indexes_.end()) {
        return found->second;
    }
    if (tree.size() == kMostNodes) return parent;
    tree.push_back({parent, function, 0});
    return node_indexes_[key] = static_cast<uint32_t>(tree.size() - 1);
}

[[gnu::always_inline]] inline void Aggregate::note_doing(const Segment& doing, int64_t time_ns) {
    std::vector<Segment>& all = *thread_;
    if (!all.empty() && is_same(all.back(), doing)) return;
    if (!all.empty() && time_ns - all.back().start_ns < shortest_segment_ns_ &&
        all.back().state != FunctionClass::kWakingState) {
        time_ns = all.back().start_ns;
        all.pop_back();
        if (!all.empty() && is_same(all.back(), doing)) return;
    }
    all.emplace_back(doing).start_ns = time_ns;
}

void Aggregate::enter(OpenCall entered, uint32_t treatment, int64_t time_ns) {
    uint32_t function = entered.name_word & format::kNameIdMask;
    if (!by_name_id_.empty()) function = function < by_name_id_.size() ? by_name_id_[function] : 0;
    if (function >= classes_.size()) function = 0;
    const FunctionClass& own = classes_[function];
    const FunctionClass::Kind kind = treatment & kHideCallees ? FunctionClass::kSkippedWithCallees
                                     : treatment & kHide
                                         ? std::max(own.kind, FunctionClass::kSkipped)
                                         : own.kind;
    const bool is_counted = !calls_.back().skips_callees && kind < FunctionClass::kSkipped;
    // Half of a call's cost lies between its two time stamps, and a quarter on either side.
    const uint32_t cost_ns = is_counted ? costs_[function] : 0;
    const int64_t start_ns = advance(time_ns, cost_ns / 4);
    if (is_counted) overhead_.owe_after_event(cost_ns / 4);

    // Built in place: copying fields that were just written one by one stalls the processor.
    Call& call = calls_.emplace_back(calls_.back());
    call.function = function;
    call.start_ns = time_ns;
    call.earlier_overhead_ns = overhead_.sum_ns;
    call.earlier_steady_overhead_ns = steady_overhead_ns_;
    call.cost_ns = cost_ns;
    call.is_counted = is_counted;
    call.is_pause |= own.kind == FunctionClass::kSkippedWithCallees;
    call.skips_callees |= kind == FunctionClass::kSkippedWithCallees;
    if (call.is_counted) {
        ++open_counts_[function];
        if (!tree.empty()) call.node = child_node(call.node, function);
        Segment& doing = call.doing;
        const bool is_program =
            kind == FunctionClass::kOwn || (kind == FunctionClass::kInstalled && !call.has_own);
        if (kind == FunctionClass::kOwn && call.precedence == 1) call.precedence = 0;
        if (is_program && !call.precedence) doing.function = static_cast<int32_t>(function);
        call.has_own |= kind == FunctionClass::kOwn;
        const bool is_stage_open = !doing.stage || doing.stage == FunctionClass::kOptimizerStage;
        if (is_stage_open && own.stage && own.stage != doing.stage) {
            doing.stage = own.stage;
            doing.stage_caller = doing.function;
        }
        if (own.precedence > call.precedence ||
            (!call.precedence && (kind == FunctionClass::kOwn || !doing.state))) {
            doing.state = own.state;
            call.precedence = own.precedence;
        }
        if (kind == FunctionClass::kOwn || own.precedence) call.is_idle = false;
        call.is_idle |= own.state >= FunctionClass::kFirstIdleState;
        call.is_idle |= kind == FunctionClass::kSleep && !call.has_own;
        note_doing(doing, start_ns);
    }
}

int64_t Aggregate::exit(int64_t time_ns, bool) {
    const bool is_before = time_ns <= limits_.start_ns;
    const Call &call = calls_.back(), &caller = (&call)[-1];
    const int64_t end_ns = advance(time_ns, call.cost_ns / 4);
    if (!call.is_counted) return calls_.pop_back(), time_ns;
    overhead_.owe_after_event(call.cost_ns - call.cost_ns / 4 * 3);
    const int64_t steady_overhead_ns = steady_overhead_ns_ - call.earlier_steady_overhead_ns;
    Total& total = totals[call.function];
    total.calls += !is_before && call.start_ns < limits_.stop_ns;
    // One that began earlier counts too, since its time does.
    const bool lasts_into_steady = !is_before && end_ns > limits_.steady_start_ns;
    const bool is_steady = (call.start_ns >= limits_.steady_start_ns || lasts_into_steady) &&
                           call.start_ns < limits_.steady_stop_ns;
    total.steady_calls += is_steady;
    *threads_steady_calls_ += is_steady;
    if (call.node != caller.node) {
        tree[call.node].steady_ns +=
            steady_part(std::max(call.start_ns, limits_.start_ns), end_ns) - steady_overhead_ns;
    }
    if (!--open_counts_[call.function]) {
        const int64_t start_ns =
            std::clamp(call.start_ns, std::min(limits_.start_ns, end_ns), end_ns);
        total.total_ns += end_ns - start_ns - (overhead_.sum_ns - call.earlier_overhead_ns);
        total.steady_total_ns += steady_part(start_ns, end_ns) - steady_overhead_ns;
    }
    note_doing(caller.doing, end_ns);
    calls_.pop_back();
    return time_ns;
}

bool Aggregate::mark(const Record& record, int64_t time_ns) {
    if (record.mark.kind == format::MarkKind::kInstant && record.mark_name == instant_name_) {
        instants.emplace_back(time_ns, record.mark_arguments);
    }
    spans.add(record, tid_, time_ns);
    return true;
}

void Aggregate::end_open_calls(int64_t time_ns) {
    while (calls_.size() > 1) exit(time_ns, false);
}

void Aggregate::end_thread() {
    if (!hidden_.empty()) advance(std::get<1>(hidden_.front()));  // Those after the last slice.
    if (overhead_.sum_ns) overhead_.counted_until_ns = last_ns_;
    overheads[tid_] = std::move(overhead_);
    if (thread_->empty() || !is_same(thread_->back(), kNothing)) {
        thread_->push_back({last_ns_, -1, 0, 0, 0, -1});
    }
}

}  // namespace distprof
