// Reads one stream's file, exports it in either format, and feeds every other sink. Slices must
// nest.
//
// An input that begins with the magic of notes is a notes file. Any other is a Preamble and then
// chunks, each without its unused words, so that mutations land on what is read. Seals are made
// here, so that mutations get past them. A note needs no checksum.
#include <sys/mman.h>

#include "format/checksum.h"
#include "harness.h"

namespace {

// recording_seeds.py writes it.
struct Preamble {
    uint64_t start_ticks, heartbeat_ticks, stop_ticks;
    uint32_t level_change_ticks;   // After the start, or 0.
    uint32_t first_ns, length_ns;  // Of the window to export, or 0.
    uint8_t choices, inherited_treatment, max_stack_depth, treatment_salt;
};
enum Choice {
    kAsPerfetto = 1,
    kWithBudget = 2,
    kWithFilters = 4,
    kWithSamples = 8,
    kWithSeals = 16,
    kWithWrongSeals = 32,
    kAsFormat1 = 64
};

constexpr uint32_t kPid = 7, kFunctions = 48;
// Deeper stacks reach no other code, and would take all the time.
constexpr uint32_t kDeepestFuzzedStack = 2000;

const int memory_file = memfd_create("stream", 0);
const std::string memory_path = "/proc/self/fd/" + std::to_string(memory_file);

void store(size_t offset, const void* data, size_t size) {
    require(pwrite(memory_file, data, size, static_cast<off_t>(offset)) >= 0, "cannot write");
}

void store_calls(const Preamble& preamble, std::string_view rest) {
    format::CallsHeader header{};
    header.magic = format::kCallsMagic;
    header.version = preamble.choices & kAsFormat1 ? 1 : format::kVersion;
    header.start_ticks = preamble.start_ticks;
    header.heartbeat_ticks = preamble.heartbeat_ticks;
    header.stop_ticks = preamble.stop_ticks;
    for (format::ChunkHeader chunk; take(rest, chunk);) {
        chunk.stack_depth %= kDeepestFuzzedStack;
        const size_t bytes = std::min<size_t>(chunk.used_words, format::kChunkWords) * 4;
        const std::string_view words = rest.substr(0, bytes);
        const size_t offset = format::chunk_offset(header.chunks_in_use++);
        store(offset, &chunk, sizeof chunk);
        store(offset + sizeof chunk, words.data(), words.size());
        if (preamble.choices & kWithSeals) {
            format::Seal seal{format::checksum_of(chunk),
                              format::checksum(words.data(), words.size())};
            if (chunk.position % 2) {
                format::ChunkHeader half = chunk;
                half.used_words = static_cast<uint32_t>(words.size() / 8);
                seal = {format::open_checksum_of(half),
                        format::checksum(words.data(), half.used_words * 4)};
            }
            if (preamble.choices & kWithWrongSeals) {
                (chunk.generation % 2 ? seal.header : seal.words) ^= chunk.generation & 2;
            }
            store(format::seal_offset(header.chunks_in_use - 1), &seal, sizeof seal);
        }
        rest.remove_prefix(words.size());
        header.held_chunks[header.chunks_in_use % 4] = header.chunks_in_use;
    }
    store(0, &header, sizeof header);
}

Replay replay_of(const Preamble& preamble, const CallsFile& calls, const Settings& settings) {
    const auto start = static_cast<int64_t>(preamble.start_ticks % kLatestTime);
    ClockMap clock({{start, kOriginNs},
                    {start + 3'000'000, kOriginNs + 1'000'000},
                    {start + 8'000'000, kOriginNs + 3'000'000}});
    const int64_t last_ns = std::max(kOriginNs, clock(static_cast<int64_t>(calls.last_ticks)));
    Replay::Scope scope{settings.first_ns,
                        settings.until_ns,
                        std::min(last_ns, settings.until_ns),
                        {},
                        preamble.inherited_treatment};
    if (preamble.level_change_ticks) {
        scope.level_ticks = {uint64_t(start), uint64_t(start + preamble.level_change_ticks)};
    }
    return {calls, clock, scope};
}

StreamView view_of(const Preamble& preamble, Replay& replay) {
    StreamView view{replay, kPid, {}, {{0, kLatestTime}}, 0, true, {}};
    if (preamble.choices & kWithSamples) {
        view.sampled_spans = {{kOriginNs, kOriginNs + 9'000'000},
                              {kOriginNs + 12'000'000, kLatestTime}};
    }
    for (uint32_t id = 0; id < kFunctions; ++id) {
        const uint32_t treatment = id % 3 ? 0 : 1u << (id / 3 + preamble.treatment_salt) % 8;
        view.functions.push_back({ChromeJson::label("python", "f"), treatment | kShowSamples});
    }
    return view;
}

// Names that the decoder treats specially, for the ids from 1 on.
const NotesFile& operator_names() {
    static const NotesFile notes = [] {
        const format::NotesHeader header{format::kNotesMagic, sizeof header};
        const int file = memfd_create("notes", 0);
        require(write(file, &header, sizeof header) > 0, "cannot write");
        NotesFile made("/proc/self/fd/" + std::to_string(file));
        for (const char* name : {"aten::mm", "aten::conv2d", "aten::add",
                                 "autograd::engine::evaluate_function: node"}) {
            made.names.push_back({{0, format::NameKind::kOperator, 0}, name});
        }
        return made;
    }();
    return notes;
}

TorchTrace operators_of(const Preamble& preamble, const CallsFile& calls, Settings settings) {
    const int64_t first_ns = std::exchange(settings.first_ns, -kLatestTime);
    Replay replay = replay_of(preamble, calls, settings);
    const size_t most = preamble.choices & kWithBudget ? 5 : 0;
    return OperatorDecoder::decode(replay, operator_names(), kPid, first_ns, most);
}

void feed_other_sinks(const Preamble& preamble, const CallsFile& calls, const Settings& settings) {
    Replay replay = replay_of(preamble, calls, settings);
    std::vector<FunctionClass> classes;
    std::vector<uint8_t> treatments;
    for (uint8_t id = 0; id < kFunctions; ++id) {
        classes.push_back(
            {FunctionClass::Kind(id % 6), uint8_t(id % 7), uint8_t(id % 9), uint8_t(id % 3)});
        treatments.push_back(id % 5 ? 0 : id % 4);
    }
    CallRows rows(treatments, {settings.first_ns, 0, kLatestTime}, 0);
    replay.feed(rows);
    for (size_t row = 0; row < rows.self_ns.size(); ++row) {
        require(0 <= rows.self_ns[row] && rows.self_ns[row] <= rows.duration_ns[row],
                "callees outlast a call");
    }
    MarkRows marks(replay.clock);
    replay.feed(marks);

    const int64_t stop_ns = std::max(settings.first_ns, replay.scope.end_ns);
    Aggregate found({settings.first_ns, stop_ns, settings.first_ns, stop_ns, 0}, true, "x");
    found.add_functions(classes, {});
    OperatorStarts starts;
    for (const auto& thread : replay.threads_of_operators()) replay.feed(thread, starts);
    found.set_operators(starts, 100);
    replay.feed(found);
    for (const auto& [tid, segments] : found.segments) {
        const auto is_earlier = [](auto left, auto right) {
            return left.start_ns < right.start_ns;
        };
        require(std::is_sorted(segments.begin(), segments.end(), is_earlier), "time goes back");
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    std::string_view rest(reinterpret_cast<const char*>(data), size);
    Preamble preamble;
    if (!take(rest, preamble)) return 0;
    require(ftruncate(memory_file, 0) == 0, "cannot truncate");
    if (preamble.start_ticks == format::kNotesMagic) {
        store(0, data, size);
        std::string texts;
        const NotesFile notes(memory_path);
        for (const auto& [name, text] : notes.names) texts += text;
        for (const std::string_view fact : notes.facts) texts += fact;
        require(texts.size() <= size, "notes overlap");
        return 0;
    }

    store_calls(preamble, rest);
    for (const bool of_operators : {false, true})
        open_stacks(CallsFile(memory_path, true), of_operators);
    Settings settings{kOriginNs, kOriginNs + preamble.first_ns};
    if (preamble.length_ns) settings.until_ns = settings.first_ns + preamble.length_ns;
    if (preamble.choices & kWithFilters) {
        settings.min_call_ns = 200;
        settings.fold_ns = 1000;
        settings.max_stack_depth = preamble.max_stack_depth;
    }
    const CallsFile calls(memory_path, false);
    const TorchTrace operators = operators_of(preamble, calls, settings);
    export_and_check(settings, preamble.choices & kAsPerfetto, preamble.choices & kWithBudget,
                     [&](Output& output) {
                         Replay replay = replay_of(preamble, calls, settings);
                         ProcessExport process(output, replay.scope.end_ns);
                         process.add_operators(operators, kPid);
                         process.add_readings(replay, kPid, 0, true);
                         process.add_calls(view_of(preamble, replay));
                         process.finish();
                     });
    feed_other_sinks(preamble, calls, settings);
    return 0;
}
