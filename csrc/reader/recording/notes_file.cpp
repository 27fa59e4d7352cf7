#include "reader/recording/notes_file.h"

#include <algorithm>

#include "reader/recording/file.h"

namespace distprof {
namespace {

constexpr size_t kLargestFileBytes = 256 << 20;

template <class Record>
bool take(std::string_view& bytes, Record& record) {
    if (bytes.size() < sizeof record) return false;
    memcpy(&record, bytes.data(), sizeof record);
    bytes.remove_prefix(sizeof record);
    return true;
}

}  // namespace

NotesFile::NotesFile(const std::string& path) {
    const File file(path);
    format::NotesHeader header{};
    if (!file.read(0, header) || header.magic != format::kNotesMagic) {
        throw BadInput("its notes file has no header");
    }
    const size_t size = std::min({size_t{header.used_bytes}, file.size(), kLargestFileBytes});
    content_.reset(new char[size]);
    std::string_view rest(content_.get(), file.read(0, content_.get(), size));
    is_damaged = rest.size() != header.used_bytes;

    take(rest, header);
    while (!rest.empty()) {
        format::NoteHeader note{};
        if (!take(rest, note) || note.payload_bytes > rest.size() ||
            !add(note.kind, rest.substr(0, note.payload_bytes))) {
            is_damaged = true;
            return;
        }
        rest.remove_prefix(note.payload_bytes);
    }
}

bool NotesFile::add(format::NoteKind kind, std::string_view payload) {
    switch (kind) {
        case format::NoteKind::kName: {
            format::Name name{};
            if (!take(payload, name) || name.id != names.size() + 1) return false;
            names.emplace_back(name, payload);
            return true;
        }
        case format::NoteKind::kClockPoint: {
            format::ClockPoint point{};
            if (!take(payload, point)) return false;
            clock_points.push_back(point);
            return true;
        }
        case format::NoteKind::kFact:
            facts.emplace_back(payload);
            return true;
    }
    return false;
}

}  // namespace distprof
