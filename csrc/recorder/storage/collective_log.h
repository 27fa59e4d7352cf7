// NAME.collectives: one record for each collective, written at its start and amended in place.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "format.h"
#include "recorder/storage/mapped_file.h"
#include "recorder/storage/ring.h"
#include "recorder/storage/slot_queue.h"

namespace distprof {

class CollectiveLog {
public:
    struct Entry {
        uint64_t serial = 0;  // 0 if the collective could not be recorded.
        size_t slot = 0;
    };

    // Losses are counted in `ring`'s header.
    CollectiveLog(std::string path, size_t capacity_bytes, const Ring& ring);

    Entry add(format::Collective collective) noexcept;

    // Does nothing if the record has since been overwritten.
    template <class Change>
    void amend(Entry entry, Change change) noexcept {
        const std::lock_guard lock(mutex_);
        if (!entry.serial || slots()[entry.slot].serial != entry.serial) return;
        count_unfinished(slots()[entry.slot], -1);
        change(slots()[entry.slot]);
        count_unfinished(slots()[entry.slot], 1);
    }

    // Now and then, takes the file's pages out of this process's memory. For the background thread.
    void drop_pages() noexcept;

    void release() noexcept;

private:
    format::CollectivesHeader& header() const;
    format::Collective* slots() const;
    void count_unfinished(const format::Collective& record, int amount) const;
    bool open() noexcept;
    size_t take_slot(bool is_standby) noexcept;
    std::optional<size_t> take_finished(SlotQueue& queue) noexcept;

    const std::string path_;
    const Ring& ring_;
    std::mutex mutex_;
    std::optional<MappedFile> file_;
    size_t capacity_slots_;
    bool is_out_of_disk_ = false;
    // Standby may go on for days after a window, and must not erase it.
    SlotQueue window_slots_, standby_slots_;
    uint64_t last_serial_ = 0;
    uint64_t serial_at_drop_ = 0;
};

}  // namespace distprof
