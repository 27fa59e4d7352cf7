#include "recorder/hook/short_functions.h"

#include <cstdio>

namespace distprof {
namespace {

// Between torch's operators the caches are cold, and a call's events take about 1 us. So each
// function that stays on costs at most 1% of its time, or 20 us a second.
constexpr double kShortNs = 100'000;
constexpr int64_t kFrequentWithinNs = 5'000'000'000;
// A wrapper, such as Module.__call__, has a long mean through a few long callees, and those show
// without it. It goes once it costs 0.1% of a core.
constexpr double kLongestWrapperNs = 1'000'000;
constexpr int64_t kWrapperFrequentWithinNs = 100'000'000;

}  // namespace

void ShortFunctions::decide(uint32_t name, Stream& stream) noexcept {
    Tally& tally = tallies_[name];
    const int64_t age_ns = clock::read_ns(CLOCK_MONOTONIC) - start_.monotonic_ns;
    const double ns_per_tick =
        static_cast<double>(age_ns) / static_cast<double>(clock::ticks() - start_.ticks);
    const double scale = ns_per_tick / tally.calls.exchange(0);
    const double mean_ns = static_cast<double>(tally.ticks.exchange(0)) * scale;
    const double own_ns = mean_ns - static_cast<double>(tally.callee_ticks.exchange(0)) * scale;
    const int64_t within_ns = age_ns - tally.since_ns.exchange(age_ns);
    const bool is_short = within_ns < kFrequentWithinNs && mean_ns < kShortNs;
    const bool is_wrapper =
        within_ns < kWrapperFrequentWithinNs && mean_ns < kLongestWrapperNs && own_ns < kShortNs;
    if (name == format::kUnknownName || !(is_short || is_wrapper) || tally.is_off.exchange(true)) {
        return;
    }
    char fact[32];
    const int bytes = snprintf(fact, sizeof fact, "turned_off%c%u", '\0', name);
    stream.add_fact({fact, static_cast<size_t>(bytes)});
}

}  // namespace distprof
