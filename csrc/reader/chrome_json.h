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
    void slice(std::string_view label, std::string_view track, int64_t start_ns,
               int64_t duration_ns, std::string_view arguments) {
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

    void begin(std::string_view head, std::string_view label, std::string_view track,
               int64_t time_ns, size_t more_bytes) {
        const size_t bytes = kFixedTextBytes + label.size() + track.size() + more_bytes;
        if (used_ + bytes > buffer_.size()) flush(bytes);
        put(head);
        put(label);
        put(track);
        put_time(time_ns);
    }

    void end(std::string_view arguments) {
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

    void put_time(int64_t time_ns) {
        const auto ns = static_cast<uint64_t>(time_ns);
        char* start = buffer_.data() + used_;
        char* cursor = std::to_chars(start, start + 20, ns / 1000).ptr;
        const auto fraction = static_cast<unsigned>(ns % 1000);
        cursor[0] = '.';
        cursor[1] = static_cast<char>('0' + fraction / 100);
        cursor[2] = static_cast<char>('0' + fraction / 10 % 10);
        cursor[3] = static_cast<char>('0' + fraction % 10);
        used_ += static_cast<size_t>(cursor + 4 - start);
    }

    void name(std::string_view kind, uint32_t pid, uint32_t tid, std::string_view text,
              size_t index);
    void flush(size_t bytes_needed);

    Write write_;
    std::vector<char> buffer_;
    size_t used_ = 0;
    uint64_t last_flow_id_ = 0;
    std::string names_;
    size_t named_processes_ = 0, named_threads_ = 0;
};

}  // namespace distprof
