#include "recorder/storage/pruner.h"

#include <algorithm>

#include "recorder/clock.h"
#include "recorder/errors.h"
#include "recorder/storage/plain_file.h"

namespace distprof {
namespace {

// A round lists the recording, which on a file server may be slow, and is shared by every rank.
// The rest of its work has to be done anyway, so resting for that would only build a backlog.
constexpr int kRestPerListingTime = 20;
constexpr std::chrono::milliseconds kShortestRest{50};
constexpr std::chrono::seconds kLongestRest{30};
constexpr std::chrono::milliseconds kLongestFinish{500};

}  // namespace

void signal_parent(const std::string& parents_calls_path) noexcept {
    errno_of([&] {
        if (auto calls = PlainFile::if_present(AT_FDCWD, parents_calls_path, O_WRONLY)) {
            const uint32_t signal = static_cast<uint32_t>(clock::ticks()) | 1;
            calls->write(offsetof(format::CallsHeader, child_signal), signal);
        }
    });
}

void Pruner::look_after(Family::Settings settings) {
    const std::lock_guard lock(mutex_);
    family_ = std::make_shared<Family>(std::move(settings));
    is_due_ = !family_->settings.earlier_blocks.empty();
}

uint32_t Pruner::child_signal() const {
    return __atomic_load_n(&ring_.header().child_signal, __ATOMIC_RELAXED);
}

void Pruner::begin_round() {
    seen_signal_ = child_signal();
    is_due_ = false;
    errno_of([this] {
        round_.emplace(kFileThreadName, [family = family_] {
            family->prune();
            return 0;
        });
    });
}

// False if it is still running. A round that failed is made up for by the next.
bool Pruner::end_round(std::chrono::duration<double> most) {
    if (!round_) return true;
    const bool has_ended = round_->wait(most.count()).has_value();
    ring_.count(format::Loss::kDeletedProcess, family_->deleted_processes.exchange(0));
    ring_.count(format::Loss::kDeletedBlock, family_->deleted_blocks.exchange(0));
    if (!has_ended) return false;
    round_.reset();
    const std::chrono::nanoseconds rest(family_->listing_ns * kRestPerListingTime);
    next_round_ = Clock::now() + std::clamp<Clock::duration>(rest, kShortestRest, kLongestRest);
    return true;
}

void Pruner::poll() noexcept {
    const std::lock_guard lock(mutex_);
    if (!family_ || !end_round({})) return;
    if ((is_due_ || child_signal() != seen_signal_) && Clock::now() >= next_round_) begin_round();
}

void Pruner::finish() noexcept {
    const std::lock_guard lock(mutex_);
    if (!family_) return;
    const Clock::time_point deadline = Clock::now() + kLongestFinish;
    if (end_round(kLongestFinish) && (is_due_ || child_signal())) {
        begin_round();
        end_round(deadline - Clock::now());
    }
    family_->is_cancelled = true;
}

}  // namespace distprof
