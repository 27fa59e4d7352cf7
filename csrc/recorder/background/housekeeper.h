// The background thread: heartbeats, clock points, prefaulting and the lookout. It never needs the
// GIL.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "recorder/background/background_task.h"
#include "recorder/background/lookout.h"
#include "recorder/storage/stream.h"

namespace distprof {

class Housekeeper {
public:
    Housekeeper(Stream& stream, Lookout& lookout);
    ~Housekeeper() { pause(); }

    // Without the thread, recording goes on with fewer clock points and more page faults.
    void resume() noexcept;
    void pause() noexcept;
    bool lacks_thread();

private:
    void run();

    Stream& stream_;
    Lookout& lookout_;

    std::mutex control_mutex_;
    std::optional<BackgroundTask> task_;
    std::atomic<bool> stopping_{false};

    // The background thread's own.
    int64_t point_interval_ns_;
    int64_t next_point_ns_;
    int64_t next_slow_beat_ns_ = 0;
};

}  // namespace distprof
