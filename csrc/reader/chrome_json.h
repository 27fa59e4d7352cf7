// Encodes events as Chrome trace JSON, through a fixed buffer. Times count from the trace's start.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace distprof {

class ChromeJson {
public:
    using Write = std::function<void(std::string_view)>;

    explicit ChromeJson(Write write);

    // The parts of an event that many events share, encoded once.
    static std::string label(std::string_view category, std::string_view name);
    static std::string track(uint32_t pid, uint32_t tid);

    // `arguments` is a strict JSON object, or empty.
    [[gnu::always_inline]] void slice(std::string_view label, std::string_view track,
                                      int64_t start_ns, int64_t duration_ns,
                                      std::string_view arguments) {
        begin(R"({"ph":"X",)", label, track, start_ns, arguments.size());
        put(R"(,"dur":)");
        put_time(duration_ns);
        end(arguments);
    }

    void instant(std::string_view label, std::string_view track, int64_t time_ns,
                 std::string_view arguments);
    void counter(std::string_view label, std::string_view track, int64_t time_ns,
                 std::string_view arguments);

    struct FlowEnd {
        std::string_view track;
        int64_t time_ns;
    };
    void flow(std::string_view label, FlowEnd from, FlowEnd to);

    // In the order in which to show them, and after all other events.
    void name_process(uint32_t pid, std::string_view name);
    void name_thread(uint32_t pid, uint32_t tid, std::string_view name);

    // `summary` is a strict JSON object, which becomes the top-level "distprof".
    void finish(std::string_view summary);

private:
    static constexpr size_t kFixedTextBytes = 160;  // Keys, numbers and punctuation of one event.

    [[gnu::always_inline]] void begin(std::string_view head, std::string_view label,
                                      std::string_view track, int64_t time_ns, size_t more_bytes) {
        const size_t bytes = kFixedTextBytes + label.size() + track.size() + more_bytes;
        if (used_ + bytes > buffer_.size()) flush(bytes);
        put(head);
        put(label);
        put(track);
        put_time(time_ns);
    }

    [[gnu::always_inline]] void end(std::string_view arguments) {
        if (!arguments.empty()) {
            put(R"(,"args":)");
            put(arguments);
        }
        put("},\n");
    }

    void put(std::string_view text) {
        memcpy(buffer_.data() + used_, text.data(), text.size());
        used_ += text.size();
    }

    // In microseconds.
    [[gnu::always_inline]] void put_time(int64_t time_ns) {
        const auto ns = static_cast<uint64_t>(time_ns);
        const uint64_t whole = ns / 1000, milliseconds = whole / 1000;
        char* cursor = buffer_.data() + used_;
        if (milliseconds) {
            if (milliseconds != recent_milliseconds_) spell(milliseconds);
            memcpy(cursor, recent_digits_, sizeof recent_digits_);
            cursor = put_three_digits(cursor + recent_digit_count_, whole % 1000);
        } else if (whole < 10) {
            *cursor++ = static_cast<char>('0' + whole);
        } else {
            cursor = std::to_chars(cursor, cursor + 3, whole).ptr;
        }
        *cursor = '.';
        used_ = static_cast<size_t>(put_three_digits(cursor + 1, ns % 1000) - buffer_.data());
    }

    static char* put_three_digits(char* cursor, uint64_t number) {
        const auto small = static_cast<unsigned>(number);
        cursor[0] = static_cast<char>('0' + small / 100);
        cursor[1] = static_cast<char>('0' + small / 10 % 10);
        cursor[2] = static_cast<char>('0' + small % 10);
        return cursor + 3;
    }

    void spell(uint64_t milliseconds);
    void name(std::string_view kind, uint32_t pid, uint32_t tid, std::string_view text,
              size_t index);
    void flush(size_t bytes_needed);

    Write write_;
    std::vector<char> buffer_;
    size_t used_ = 0;
    // Most events fall in the same millisecond as the one before.
    uint64_t recent_milliseconds_ = 0;
    char recent_digits_[16] = {};
    size_t recent_digit_count_ = 0;
    uint64_t last_flow_id_ = 0;
    std::string names_;
    size_t named_processes_ = 0, named_threads_ = 0;
};

}  // namespace distprof
