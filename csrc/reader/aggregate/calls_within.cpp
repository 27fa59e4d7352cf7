#include "reader/aggregate/calls_within.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>

namespace distprof {
namespace {

constexpr size_t kMostOverlapping = 256, kMostSums = 1 << 20;
constexpr int kFunctionBits = 24, kGroupBits = 64 - 2 * kFunctionBits;

}  // namespace

CallsWithin::CallsWithin(std::vector<Stretch> stretches) : stretches_(std::move(stretches)) {
    std::sort(stretches_.begin(), stretches_.end(), [](const Stretch& one, const Stretch& other) {
        return std::tie(one.thread, one.start_ns) < std::tie(other.thread, other.start_ns);
    });
    for (size_t index = 0; index < stretches_.size(); ++index) {
        const Stretch& own = stretches_[index];
        if (own.group >> kGroupBits) throw std::invalid_argument("too many groups");
        const bool follows = index && stretches_[index - 1].thread == own.thread;
        reaches_.push_back(follows ? std::max(reaches_.back(), own.end_ns) : own.end_ns);
    }
    of_any_ = range_of(kAnyThread);
}

void CallsWithin::set_functions(std::vector<Function> functions) {
    for (const Function& each : functions) {
        if (each.number < 0 || each.number >= (1 << kFunctionBits) - 1) {
            throw std::invalid_argument("too many functions");
        }
        open_counts_.resize(std::max(open_counts_.size(), static_cast<size_t>(each.number) + 1));
    }
    functions_ = std::move(functions);
}

CallsWithin::Range CallsWithin::range_of(int64_t thread) const {
    const auto count_before = [this](int64_t limit) {
        const auto is_before = [limit](const Stretch& each) { return each.thread < limit; };
        const auto found = std::partition_point(stretches_.begin(), stretches_.end(), is_before);
        return static_cast<size_t>(found - stretches_.begin());
    };
    return {count_before(thread), count_before(thread + 1)};
}

void CallsWithin::begin_thread(uint32_t tid) {
    of_thread_ = range_of(tid);
    open_.assign(1, {0, -1, -1, -1, false});
}

void CallsWithin::enter(OpenCall entered, uint32_t treatment, int64_t time_ns) {
    const uint32_t name_id = entered.name_word & format::kNameIdMask;
    const Open caller = open_.back();
    Function own = name_id < functions_.size() ? functions_[name_id] : Function{0, 0};
    const bool hides_callees =
        caller.hides_callees || treatment & kHideCallees || own.roles & kHidesCallees;
    if (hides_callees || treatment & kHide) own.roles = 0;
    if (own.roles & kSummed) ++open_counts_[static_cast<size_t>(own.number)];
    open_.push_back({time_ns, own.roles & kSummed ? own.number : -1,
                     own.roles & kOwnerless ? -1 : caller.callees_owner,
                     own.roles & kOwner ? own.number : caller.callees_owner, hides_callees});
}

bool CallsWithin::pop() {
    const int32_t function = open_.back().function;
    open_.pop_back();
    return function >= 0 && !--open_counts_[static_cast<size_t>(function)];
}

int64_t CallsWithin::exit(int64_t time_ns, bool) {
    if (const Open call = open_.back(); pop()) {
        add(of_any_, call, time_ns);
        add(of_thread_, call, time_ns);
    }
    return time_ns;
}

void CallsWithin::add(Range range, const Open& call, int64_t end_ns) {
    const Stretch* all = stretches_.data();
    const auto has_begun = [&](const Stretch& each) { return each.start_ns <= call.start_ns; };
    auto index = static_cast<size_t>(
        std::partition_point(all + range.first, all + range.end, has_begun) - all);
    const size_t first = index - std::min(index - range.first, kMostOverlapping);
    while (index > first && reaches_[--index] >= end_ns) {
        if (all[index].end_ns < end_ns) continue;
        const int64_t group = all[index].group;
        const uint64_t key = static_cast<uint64_t>(group) << 2 * kFunctionBits |
                             static_cast<uint64_t>(call.function) << kFunctionBits |
                             static_cast<uint64_t>(call.owner + 1);
        auto found = places_.find(key);
        if (found == places_.end()) {
            // Group 0 is what the others are compared with, so it must lack nothing.
            if (group && sums.size() >= kMostSums) continue;
            found = places_.emplace(key, sums.size()).first;
            sums.push_back({group, call.function, call.owner, 0, 0, call.start_ns, end_ns});
        }
        Sum& sum = sums[found->second];
        ++sum.calls;
        sum.total_ns += end_ns - call.start_ns;
        sum.first_ns = std::min(sum.first_ns, call.start_ns);
        sum.last_ns = std::max(sum.last_ns, end_ns);
    }
}

}  // namespace distprof
