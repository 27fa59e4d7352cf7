#include "recorder/ring.h"

#include <algorithm>
#include <cerrno>

namespace distprof {
namespace {

// The lead grows with use, so that an idle helper process takes little disk.
constexpr size_t kSmallestLeadChunks = 4;
constexpr size_t kLargestLeadChunks = 128;

size_t offset_of(size_t chunk) { return format::kCallsHeaderBytes + chunk * format::kChunkBytes; }

size_t chunks_in(size_t bytes) {
    return (std::max(bytes, offset_of(1)) - format::kCallsHeaderBytes) / format::kChunkBytes;
}

}  // namespace

Ring::Ring(std::string path, size_t capacity_bytes, uint64_t start_ticks, Doorbell& running_low)
    : file_(std::move(path), offset_of(1), offset_of(chunks_in(capacity_bytes))),
      running_low_(running_low),
      capacity_chunks_(chunks_in(capacity_bytes)) {
    header().version = format::kVersion;
    header().start_ticks = header().heartbeat_ticks = header().level_ticks = start_ticks;
    header().level = format::Level::kFull;
    format::publish(header().magic, format::kCallsMagic);
}

size_t Ring::lead_chunks() const {
    return std::clamp(chunks_in_use_, kSmallestLeadChunks, kLargestLeadChunks);
}

size_t Ring::reserved_chunks() const { return chunks_in(file_.reserved_bytes()); }

void Ring::stop_growing(int error) {
    format::publish(header().storage_errno, error);
    // Descriptors come back; disk seldom does, and asking again would compete with the program.
    if (error != EMFILE && error != ENFILE) capacity_chunks_ = reserved_chunks();
}

uint32_t Ring::list_entry(const format::Chunk* chunk) const {
    return static_cast<uint32_t>(chunk -
                                 reinterpret_cast<format::Chunk*>(file_.data() + offset_of(0)) + 1);
}

bool Ring::replace_held(uint32_t from, uint32_t to) {
    auto& list = header().held_chunks;
    uint32_t* entry = std::find(std::begin(list), std::end(list), from);
    if (entry != std::end(list)) format::publish(*entry, to);
    return entry != std::end(list);
}

format::Chunk* Ring::acquire() noexcept {
    const std::lock_guard lock(mutex_);
    if (chunks_in_use_ < capacity_chunks_ && chunks_in_use_ >= reserved_chunks()) {
        const size_t wanted = std::min(capacity_chunks_, chunks_in_use_ + kSmallestLeadChunks);
        if (const int error = file_.reserve(offset_of(wanted))) stop_growing(error);
    }

    format::Chunk* chunk = nullptr;
    if (chunks_in_use_ < std::min(capacity_chunks_, reserved_chunks())) {
        chunk = reinterpret_cast<format::Chunk*>(file_.data() + offset_of(chunks_in_use_));
        format::publish(header().chunks_in_use, ++chunks_in_use_);
    } else if (!retired_.empty()) {
        chunk = retired_.front().chunk;
        count(format::Loss::kOverwrittenCall, retired_.front().calls);
        retired_.pop_front();
        if (prepared_retired_) --prepared_retired_;
        format::publish(chunk->header.generation, 0);
        // No new content may become visible under the old generation.
        __atomic_thread_fence(__ATOMIC_RELEASE);
    }

    if (chunk && !replace_held(0, list_entry(chunk))) ++header().unlisted_held_chunks;

    const size_t fresh = prepared_fresh_ - std::min(prepared_fresh_, chunks_in_use_);
    if (fresh + prepared_retired_ <= lead_chunks() / 2) running_low_.ring();
    return chunk;
}

void Ring::retire(format::Chunk* chunk, uint32_t calls) noexcept {
    const std::lock_guard lock(mutex_);
    if (!replace_held(list_entry(chunk), 0)) --header().unlisted_held_chunks;
    try {
        retired_.push_back({chunk, calls});
    } catch (const std::bad_alloc&) {
        // The chunk keeps its contents and is not used again.
    }
}

void Ring::prepare_ahead() noexcept {
    std::unique_lock lock(mutex_);
    const size_t horizon = chunks_in_use_ + lead_chunks();
    const size_t first = std::max(prepared_fresh_, chunks_in_use_);
    const size_t last = std::min(horizon, capacity_chunks_);
    if (first < last) {
        lock.unlock();
        const int error = file_.reserve(offset_of(last));
        if (!error) file_.prefault(offset_of(first), (last - first) * format::kChunkBytes);
        lock.lock();
        if (error) return stop_growing(error);
        prepared_fresh_ = last;
    }

    // Writeback makes old pages fault again on their next write.
    for (size_t index = last + prepared_retired_;
         index < horizon && prepared_retired_ < retired_.size(); ++index) {
        const char* chunk = reinterpret_cast<char*>(retired_[prepared_retired_++].chunk);
        lock.unlock();
        file_.prefault(static_cast<size_t>(chunk - file_.data()), format::kChunkBytes);
        lock.lock();
    }
}

void Ring::release() noexcept {
    const std::lock_guard lock(mutex_);
    file_.release(offset_of(chunks_in_use_));
}

}  // namespace distprof
