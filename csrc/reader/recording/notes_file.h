// Reads NAME.notes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "format.h"

namespace distprof {

struct NotesFile {
    // Keeps the notes before any damage. Throws BadInput if this is not a notes file.
    explicit NotesFile(const std::string& path);

    std::vector<std::pair<format::Name, std::string_view>> names;  // In order of id, from 1.
    std::vector<format::ClockPoint> clock_points;
    std::vector<std::string_view> facts;
    bool is_damaged = false;

private:
    bool add(format::NoteKind kind, std::string_view payload);

    std::unique_ptr<char[]> content_;
};

}  // namespace distprof
