// Lets one thread sleep until another needs it, or until a time is up.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

namespace distprof {

class Doorbell {
public:
    void ring() {
        {
            const std::lock_guard lock(mutex_);
            rung_ = true;
        }
        condition_.notify_one();
    }

    // Returns whether it was rung.
    bool wait(std::chrono::nanoseconds timeout) {
        std::unique_lock lock(mutex_);
        condition_.wait_for(lock, timeout, [this] { return rung_; });
        return std::exchange(rung_, false);
    }

private:
    std::mutex mutex_;
    std::condition_variable condition_;
    bool rung_ = false;
};

}  // namespace distprof
