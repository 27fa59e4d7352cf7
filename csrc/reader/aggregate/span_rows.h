// A row for each span whose two marks are both there. It keeps no arguments.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "reader/decode/records.h"
#include "reader/decode/torch/packed_texts.h"

namespace distprof {

class SpanRows {
public:
    struct Row {
        int64_t start_ns, end_ns;
        uint32_t thread;  // The one that began it.
        uint32_t name;    // Among the names.
    };

    // The two marks may be on different threads, so either may come first.
    void add(const Record& record, uint32_t tid, int64_t time_ns) {
        const bool is_end = record.mark.kind == format::MarkKind::kSpanEnd;
        if (!is_end && record.mark.kind != format::MarkKind::kSpanBegin) return;
        const Half own{time_ns, tid, is_end};
        const auto [entry, is_first] = halves_.try_emplace(record.mark.span_id, own);
        if (is_first || entry->second.is_end == is_end) return;
        const Half &begin = is_end ? entry->second : own, &end = is_end ? own : entry->second;
        rows.push_back({begin.time_ns, std::max(begin.time_ns, end.time_ns), begin.tid,
                        names.add(record.mark_name).first});
        halves_.erase(entry);
    }
    // Each stream numbers its spans anew.
    void begin_stream() { halves_.clear(); }

    std::vector<Row> rows;
    TextNumbers names;

private:
    struct Half {
        int64_t time_ns;
        uint32_t tid;
        bool is_end;
    };
    std::unordered_map<uint64_t, Half> halves_;
};

}  // namespace distprof
