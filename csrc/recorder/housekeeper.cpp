#include "recorder/housekeeper.h"

#include <algorithm>

#include "recorder/clock.h"

namespace distprof {
namespace {

constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kHeartbeatNs = 10 * kMillisecond;  // It orders the deaths of ranks.
constexpr int64_t kLongestPointIntervalNs = 10'000 * kMillisecond;

int64_t now_ns() { return clock::read_ns(CLOCK_MONOTONIC); }

}  // namespace

Housekeeper::Housekeeper(Stream& stream, Lookout& lookout)
    : stream_(stream),
      lookout_(lookout),
      point_interval_ns_(kMillisecond),
      next_point_ns_(now_ns() + kMillisecond) {
    resume();
}

void Housekeeper::resume() noexcept {
    const std::lock_guard lock(control_mutex_);
    if (task_ && !task_->wait(0)) return;
    stopping_ = false;
    errno_of([this] {
        task_.emplace("distprof", [this] {
            run();
            return 0;
        });
    });
}

void Housekeeper::pause() noexcept {
    const std::lock_guard lock(control_mutex_);
    if (!task_) return;
    stopping_ = true;
    stream_.doorbell.ring();
    while (!task_->wait(1)) continue;  // It uses the stream, so it cannot be left behind.
    task_.reset();
}

void Housekeeper::run() {
    while (!stopping_) {
        format::publish(stream_.ring.header().heartbeat_ticks, clock::ticks());
        stream_.tend();

        const int64_t now = now_ns();
        if (now >= next_point_ns_) {
            // Doubling keeps the stretch after the last point no longer than the one before it.
            stream_.add_clock_point();
            point_interval_ns_ = std::min(2 * point_interval_ns_, kLongestPointIntervalNs);
            next_point_ns_ = now + point_interval_ns_;
        }
        lookout_.look(now);
        stream_.doorbell.wait(
            std::chrono::nanoseconds(std::min(kHeartbeatNs, next_point_ns_ - now)));
    }
}

}  // namespace distprof
