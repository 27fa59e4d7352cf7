#include "reader/export/thread_slices.h"

namespace distprof {

ThreadSlices::ThreadSlices(StreamView& stream, uint32_t tid, RangeProbe& probe, Spans& spans,
                           Output& output)
    : stream_(stream),
      tid_(tid),
      probe_(probe),
      spans_(spans),
      output_(output),
      track_(output.track(stream.pid, tid)),
      calls_(1) {
    calls_[0].context.is_folded = stream.inherited_treatment & kFold && output.settings.fold_ns;
}

// No two events share a nanosecond, or a viewer could not tell a caller from its callee.
[[gnu::always_inline]] inline int64_t ThreadSlices::advance(uint64_t ticks) {
    return last_ns_ = std::max(last_ns_ + 1, stream_.clock(static_cast<int64_t>(ticks)));
}

[[gnu::hot]] void ThreadSlices::replay(const LoadedChunk& chunk) {
    const auto is_past_end = [this](uint64_t ticks) {
        return is_past_end_ =
                   stream_.clock(static_cast<int64_t>(ticks)) > output_.settings.until_ns;
    };
    if (is_past_end_) return;
    if (!continuity_.is_next(chunk.header)) {
        const auto [start_ns, end_ns] = stream_.period_of(chunk.header.start_ticks);
        if (end_ns <= output_.settings.first_ns + kSlopNs ||
            start_ns + kSlopNs >= output_.settings.until_ns) {
            return;
        }
        if (period_end_ns_ < end_ns) end_open_calls();
        period_end_ns_ = end_ns;
        resume_from_snapshot(chunk);
    }
    continuity_.pass(chunk.header);

    const bool has_end = output_.settings.until_ns != INT64_MAX;
    bool is_sound = true;
    Records records(chunk);
    for (Record record; records.next(record);) {
        if (has_end && is_past_end(record.ticks)) return;
        if (record.tag == format::Tag::kEnter) {
            enter(record.name_word, record.ticks, advance(record.ticks));
        } else if (record.tag == format::Tag::kMark) {
            is_sound &= mark(record, advance(record.ticks));
        } else if (record.tag != format::Tag::kTime && calls_.size() > 1) {
            exit(advance(record.ticks), record.tag == format::Tag::kInferredExit);
        }
    }
    if (!is_sound || !records.reached_end() || calls_.size() > limits::kDeepestStack + 1) {
        ++output_.counts.damaged_chunks;
        continuity_.cut();
    }
}

void ThreadSlices::resume_from_snapshot(const format::Chunk& chunk) {
    const size_t known = snapshot_calls(chunk.header);
    size_t common = 0;
    for (; common < known && common + 1 < calls_.size(); ++common) {
        const SnapshotCall call = snapshot_call(chunk, common);
        const Call& open = calls_[common + 1];
        if (call.name_word != open.name_word || call.start_ticks != open.start_ticks) break;
    }
    while (calls_.size() > common + 1) exit(++last_ns_, true);
    const uint32_t depth = stream_.unlisted_calls.depth_of(chunk.header);
    output_.counts.damaged_chunks += depth < chunk.header.stack_depth;
    for (size_t index = common; index < depth; ++index) {
        const SnapshotCall call = index < known
                                      ? snapshot_call(chunk, index)
                                      : SnapshotCall{format::kUnknownName | format::kInferredStart,
                                                     chunk.header.start_ticks};
        if (stream_.clock(static_cast<int64_t>(call.start_ticks)) > output_.settings.until_ns)
            break;
        enter(call.name_word, call.start_ticks, advance(call.start_ticks));
    }
}

[[gnu::always_inline]] inline void ThreadSlices::enter(uint32_t name_word, uint64_t ticks,
                                                       int64_t time_ns) {
    const Settings& settings = output_.settings;
    const Function& function = stream_.function_of(name_word);
    uint32_t treatment = function.treatment;
    if (name_word & format::kInherited) treatment |= stream_.inherited_treatment;
    // What was running before the trace began is context: it neither folds nor adds depth.
    const bool is_ancestor =
        name_word & (format::kInherited | format::kOpenBefore) || time_ns < settings.first_ns;

    // Built in place: copying fields that were just written one by one stalls the processor.
    Call& call = calls_.emplace_back();
    const Call& caller = (&call)[-1];
    call.name_word = name_word;
    call.start_ticks = ticks;
    call.start_ns = time_ns;
    call.function = &function;
    call.context.call = caller.context.call;
    call.context.depth = caller.context.depth;
    call.context.task = caller.context.task;
    call.context.is_folded = caller.context.is_folded;
    call.counted_depth = caller.counted_depth;
    call.hides_callees = caller.hides_callees || treatment & kHideCallees;
    const bool is_hidden = caller.hides_callees || treatment & kHide;
    call.is_excluded = treatment & kExclude || (treatment & kFollowCaller && caller.is_excluded);
    if (treatment & kFold && !is_ancestor && settings.fold_ns) call.context.is_folded = true;

    if (!is_hidden) {
        const bool adds_depth = !is_ancestor && !call.is_excluded && !(treatment & kIgnoreFilters);
        call.counted_depth += adds_depth;
        call.is_shown =
            !call.is_excluded && !(adds_depth && call.counted_depth > settings.max_stack_depth);
        output_.counts.filtered_calls += !call.is_shown && !is_ancestor;
    }
    if (call.is_shown && treatment & kPlumbing && caller.context.is_folded) {
        call.is_shown = false;
        call.counted_depth = caller.counted_depth;
        ++output_.counts.folded_slices;
    }
    if (call.is_shown) {
        call.context.call = ++shown_calls_;
        ++call.context.depth;
        probe_.pass_boundary(time_ns, caller.context, call.context);
    }
}

[[gnu::always_inline]] inline void ThreadSlices::exit(int64_t time_ns, bool is_inferred) {
    const size_t index = calls_.size() - 1;
    if (index == detailed_index_) return exit_with_details(time_ns, is_inferred);
    if (calls_[index].is_shown) {
        probe_.pass_boundary(time_ns, calls_[index].context, calls_[index - 1].context);
        write(index, time_ns, {false, false, is_inferred});
    }
    calls_.pop_back();
}

void ThreadSlices::exit_with_details(int64_t time_ns, bool is_inferred) {
    const Details& details = details_.back();
    Call& call = calls_.back();
    const SliceFlags flags{false, false, is_inferred};
    probe_.pass_boundary(time_ns, call.context, (&call)[-1].context);
    if (!details.module_label.empty()) {
        write_module(details, time_ns, flags);
        time_ns = ++last_ns_;
    }
    call.context = details.own_context;
    if (call.is_shown) write(details.index, time_ns, flags, details.arguments);
    calls_.pop_back();
    details_.pop_back();
    detailed_index_ = details_.empty() ? 0 : details_.back().index;
}

[[gnu::always_inline]] inline uint32_t ThreadSlices::track_of(const Context& context) {
    if (context.depth > kCallsPerTrack) {
        const uint32_t overflow = (context.depth - 1) / kCallsPerTrack;
        return output_.track(stream_.pid, tid_, Track::Kind::kDeepCalls, overflow);
    }
    return context.task ? output_.track(stream_.pid, tid_, Track::Kind::kTask, context.task)
                        : track_;
}

void ThreadSlices::write_module(const Details& details, int64_t end_ns, SliceFlags flags) {
    const Context& context = calls_[details.index].context;
    output_.slice(details.module_label, track_of(context), details.module_start_ns, end_ns,
                  context.is_folded, flags, details.module_arguments);
}

[[gnu::always_inline]] inline void ThreadSlices::write(size_t index, int64_t end_ns,
                                                       SliceFlags flags,
                                                       std::string_view arguments) {
    const Call& call = calls_[index];
    if (end_ns - call.start_ns < output_.settings.min_call_ns && !flags.is_unfinished &&
        !(call.function->treatment & kIgnoreFilters)) {
        output_.counts.filtered_calls += end_ns >= output_.settings.first_ns;
        return;
    }
    flags.has_inferred_start = call.name_word & format::kInferredStart;
    output_.slice(call.function->label, track_of(call.context), call.start_ns, end_ns,
                  calls_[index - 1].context.is_folded, flags, arguments);
}

ThreadSlices::Details& ThreadSlices::details_of_top() {
    if (const size_t index = calls_.size() - 1; index != detailed_index_) {
        details_.push_back({detailed_index_ = index, calls_.back().context, {}, {}, {}});
    }
    return details_.back();
}

// Ranges must not cross the edge of a module or a turn, even where its call is not shown.
void ThreadSlices::begin_context(int64_t time_ns, uint16_t task, uint32_t more_depth) {
    Context& context = calls_.back().context;
    const Context before = context;
    context = {++shown_calls_, before.depth + more_depth, task, before.is_folded};
    probe_.pass_boundary(time_ns, before, context);
}

void ThreadSlices::add_detail(const Record& record, int64_t time_ns) {
    if (calls_.size() == 1 || calls_.back().hides_callees) return;
    Details& details = details_of_top();
    if (record.mark.kind == format::MarkKind::kTask) {
        details.own_context.task =
            output_.task_number(stream_.pid, tid_, record.mark.span_id, record.mark_name);
        begin_context(time_ns, details.own_context.task, 0);
    } else if (record.mark.kind == format::MarkKind::kModule) {
        details.module_label = ChromeJson::label("module", record.mark_name);
        details.module_arguments = record.mark_arguments;
        details.module_start_ns = time_ns;
        begin_context(time_ns, details.own_context.task, 1);
    } else if (details.arguments.empty()) {
        details.arguments = record.mark_arguments;
    } else if (!record.mark_arguments.empty() &&
               details.arguments.size() < format::kMaxMarkArgumentsBytes) {
        details.arguments.back() = ',';  // Both are objects, which the output checks.
        details.arguments += record.mark_arguments.substr(1);
    }
}

// False if it is damaged.
bool ThreadSlices::mark(const Record& record, int64_t time_ns) {
    const format::Mark& mark = record.mark;
    const Context& context = calls_.back().context;
    switch (mark.kind) {
        case format::MarkKind::kSpanBegin:
            return spans_.begin(mark.span_id, record.mark_name, record.mark_arguments, tid_,
                                time_ns, context);
        case format::MarkKind::kSpanEnd:
            return spans_.end(mark.span_id, record.mark_name, tid_,
                              stream_.clock(static_cast<int64_t>(mark.span_start_ticks)), time_ns,
                              context);
        case format::MarkKind::kInstant:
            output_.point('i', ChromeJson::label("instant", record.mark_name), track_of(context),
                          time_ns, record.mark_arguments);
            return true;
        case format::MarkKind::kCounter:
            output_.point('C', ChromeJson::label("counter", record.mark_name), track_, time_ns,
                          record.mark_arguments);
            return true;
        case format::MarkKind::kCallArguments:
        case format::MarkKind::kModule:
        case format::MarkKind::kTask:
            add_detail(record, time_ns);
            return true;
        case format::MarkKind::kStep:
            break;
    }
    return false;
}

void ThreadSlices::end_open_calls() {
    const int64_t end_ns = last_ns_ =
        std::max(std::min(stream_.end_ns, period_end_ns_), last_ns_ + 1);
    // These all end together, and may start together. A viewer then nests them in file order.
    auto details = details_.begin();
    for (size_t index = 1; index < calls_.size(); ++index) {
        const Details* own =
            details != details_.end() && details->index == index ? &*details++ : nullptr;
        if (calls_[index].is_shown) write(index, end_ns, {true}, own ? own->arguments : "");
        if (own && !own->module_label.empty()) write_module(*own, end_ns, {true});
    }
    spans_.end_thread(end_ns, [this](const Context& context) {
        const auto is_outer = [&](const Call& call) { return call.context.call < context.call; };
        const auto found = std::partition_point(calls_.begin(), calls_.end(), is_outer);
        return found != calls_.end() && found->context.call == context.call;
    });
    probe_.pass_boundary(end_ns, calls_.back().context, {});
    calls_.resize(1);
    details_.clear();
    detailed_index_ = 0;
}

void ThreadSlices::finish() {
    end_open_calls();
    probe_.finish();
}

}  // namespace distprof
