// For slices that overlap without being each other's children: each takes the first free lane.
#pragma once

#include <cstdint>
#include <queue>
#include <vector>

namespace distprof {

class Lanes {
public:
    // In order of their start. Lanes count from 1.
    uint32_t take(int64_t start_ns, int64_t end_ns) {
        for (; !busy_.empty() && busy_.top().first < start_ns; busy_.pop()) {
            free_.push(busy_.top().second);
        }
        if (free_.empty()) free_.push(++count_);
        const uint32_t lane = free_.top();
        free_.pop();
        busy_.emplace(end_ns, lane);
        return lane;
    }

private:
    template <class Item>
    using LowestFirst = std::priority_queue<Item, std::vector<Item>, std::greater<>>;
    LowestFirst<std::pair<int64_t, uint32_t>> busy_;
    LowestFirst<uint32_t> free_;
    uint32_t count_ = 0;
};

}  // namespace distprof
