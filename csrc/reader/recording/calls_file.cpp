#include "reader/recording/calls_file.h"

#include <algorithm>
#include <tuple>

#include "reader/recording/records.h"

namespace distprof {
namespace {

bool is_sane(const format::ChunkHeader& header) {
    return header.used_words <= format::kChunkWords &&
           header.used_words >= snapshot_calls(header) * format::kSnapshotCallWords;
}

}  // namespace

bool load_chunk(const File& file, const ChunkEntry& entry, format::Chunk& chunk) {
    const size_t bytes = entry.header.used_words * sizeof(uint32_t);
    uint64_t generation = 0;
    chunk.header = entry.header;
    const size_t start = entry.offset + sizeof chunk.header + entry.first_word * sizeof(uint32_t);
    return file.read(start, chunk.words, bytes) == bytes && file.read(entry.offset, generation) &&
           generation == entry.header.generation;
}

bool was_recycled(const File& file, const ChunkEntry& entry) {
    uint64_t generation = 0;
    return file.read(entry.offset, generation) && generation != entry.header.generation;
}

CallsFile::CallsFile(std::string file_path, bool only_open) : path(std::move(file_path)) {
    const File file(path);
    if (!file.read(0, header) || header.magic != format::kCallsMagic) {
        throw BadInput("its calls file has no header");
    }
    if (header.version != format::kVersion) {
        throw BadInput("its calls file has format version " + std::to_string(header.version));
    }
    index_chunks(file, only_open);
    read_threads_ends(file);
}

// False if the file ends before it.
bool CallsFile::index_chunk(const File& file, size_t index, bool is_held) {
    ChunkEntry entry{{}, format::chunk_offset(index), 0};
    if (!file.read(entry.offset, entry.header)) return false;
    if (!entry.header.generation) return true;  // It was changing hands.
    if (is_sane(entry.header) && entry.header.position < format::kSharedPositions) {
        format::Chunk chunk;
        if (load_chunk(file, entry, chunk)) split_by_thread(chunk, entry, is_held);
    }
    add(entry);
    return true;
}

// Leaves `entry` as the last thread's part. Those before it have ended, so they are of no interest
// in a chunk that is read because it is held.
void CallsFile::split_by_thread(const format::Chunk& chunk, ChunkEntry& entry, bool is_held) {
    constexpr size_t kHeadWords = format::record_words(sizeof(format::ChunkHeader));
    const uint32_t* const end = chunk.words + chunk.header.used_words;
    while (is_sane(entry.header)) {
        const uint32_t* const start = chunk.words + entry.first_word;
        Records records(entry.header, start);
        for (Record record; records.next(record);) continue;
        const uint32_t* const head = records.cursor();
        if (static_cast<size_t>(end - head) < kHeadWords ||
            format::Tag{*head} != format::Tag::kNextThread) {
            return;
        }
        entry.header.used_words = static_cast<uint32_t>(head - start);
        if (!is_held) add(entry);
        memcpy(&entry.header, head + 1, sizeof entry.header);
        entry.first_word = static_cast<size_t>(head - chunk.words) + kHeadWords;
        entry.header.generation = chunk.header.generation;
        entry.header.used_words = static_cast<uint32_t>(chunk.header.used_words - entry.first_word);
    }
}

void CallsFile::add(const ChunkEntry& entry) {
    if (is_sane(entry.header)) {
        used_words += entry.header.used_words;
        chunks.push_back(entry);
    } else {
        ++damaged_chunks;
    }
}

void CallsFile::index_chunks(const File& file, bool only_open) {
    if (only_open && !header.unlisted_held_chunks) {
        for (const uint32_t entry : header.held_chunks) {
            if (entry) index_chunk(file, entry - 1, true);
        }
    } else {
        size_t index = 0;
        while (index < header.chunks_in_use && index_chunk(file, index, false)) ++index;
        damaged_chunks += header.chunks_in_use - index;
    }
    std::sort(chunks.begin(), chunks.end(), [](const ChunkEntry& left, const ChunkEntry& right) {
        return std::tie(left.header.thread_id, left.header.thread_serial, left.header.position) <
               std::tie(right.header.thread_id, right.header.thread_serial, right.header.position);
    });
}

// A thread's last chunk has its latest name and time.
void CallsFile::read_threads_ends(const File& file) {
    last_ticks = header.heartbeat_ticks;
    format::Chunk chunk;
    for (size_t index = 0; index < chunks.size(); ++index) {
        const bool is_last = is_threads_last(index) || chunks[index + 1].header.thread_serial !=
                                                           chunks[index].header.thread_serial;
        if (!is_last || !load_chunk(file, chunks[index], chunk)) continue;
        Records records(chunk);
        for (Record record; records.next(record);) last_ticks = std::max(last_ticks, record.ticks);
        if (const Records::Name& name = records.latest_name(); !name.text.empty()) {
            thread_names.push_back(
                {chunk.header.thread_id, name.ticks, name.is_native, std::string(name.text)});
        }
    }
    if (header.stop_ticks) last_ticks = header.stop_ticks;
}

}  // namespace distprof
