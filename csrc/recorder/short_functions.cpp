#include "recorder/short_functions.h"

#include <cstdio>

namespace distprof {
namespace {

// With about 0.1 us added to a call, each function that stays on costs at most 0.1% of its time,
// or 2 us a second.
constexpr double kShortNs = 100'000;
constexpr int64_t kFrequentWithinNs = 5'000'000'000;

}  // namespace

void ShortFunctions::decide(uint32_t name, Stream& stream) noexcept {
    Tally& tally = tallies_[name];
    const int64_t age_ns = clock::read_ns(CLOCK_MONOTONIC) - start_.monotonic_ns;
    const double ns_per_tick =
        static_cast<double>(age_ns) / static_cast<double>(clock::ticks() - start_.ticks);
    const double mean_ns =
        static_cast<double>(tally.ticks.exchange(0)) * ns_per_tick / tally.calls.exchange(0);
    const bool is_frequent = age_ns - tally.since_ns.exchange(age_ns) < kFrequentWithinNs;
    if (name == format::kUnknownName || !is_frequent || !(mean_ns < kShortNs) ||
        tally.is_off.exchange(true)) {
        return;
    }
    char fact[32];
    const int bytes = snprintf(fact, sizeof fact, "turned_off%c%u", '\0', name);
    stream.add_fact({fact, static_cast<size_t>(bytes)});
}

}  // namespace distprof
