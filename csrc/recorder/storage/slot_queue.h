// Slot numbers, first in and first out. Most follow one another, so they are kept as runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <new>

namespace distprof {

class SlotQueue {
public:
    size_t size() const { return size_; }

    void push(size_t slot) noexcept try {
        if (runs_.empty() || runs_.back().end != slot) {
            runs_.push_back({static_cast<uint32_t>(slot), static_cast<uint32_t>(slot)});
        }
        ++runs_.back().end;
        ++size_;
    } catch (const std::bad_alloc&) {
        // The slot keeps its record and is not used again.
    }

    size_t pop() noexcept {
        const size_t slot = runs_.front().first++;
        if (runs_.front().first == runs_.front().end) runs_.pop_front();
        --size_;
        return slot;
    }

private:
    struct Run {
        uint32_t first, end;
    };

    std::deque<Run> runs_;
    size_t size_ = 0;
};

}  // namespace distprof
