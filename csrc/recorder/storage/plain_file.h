// A file that is read and written by offset. Every failure throws std::system_error.
#pragma once

#include <fcntl.h>

#include <optional>
#include <string>
#include <utility>

namespace distprof {

class PlainFile {
public:
    // `folder` is a descriptor, or AT_FDCWD.
    PlainFile(int folder, const std::string& name, int flags);
    static std::optional<PlainFile> if_present(int folder, const std::string& name, int flags);
    PlainFile(PlainFile&& other) noexcept
        : descriptor_(std::exchange(other.descriptor_, -1)), is_dirty_(other.is_dirty_) {}
    ~PlainFile();

    int descriptor() const { return descriptor_; }
    size_t size() const;

    // False if the file ends first.
    bool read(size_t offset, void* destination, size_t bytes) const;
    std::string read_start(size_t most_bytes) const;
    void write(size_t offset, const void* source, size_t bytes);

    // All zeros if the file ends first.
    template <class Record>
    Record read(size_t offset) const {
        Record record;
        return read(offset, &record, sizeof record) ? record : Record{};
    }

    template <class Record>
    void write(size_t offset, const Record& record) {
        write(offset, &record, sizeof record);
    }

    // Returns once the server has what was written. Only this keeps writes in order: a client
    // sends its cached pages in any order, and may die between two.
    void sync();

private:
    explicit PlainFile(int descriptor) : descriptor_(descriptor) {}

    int descriptor_;
    bool is_dirty_ = false;
};

}  // namespace distprof
