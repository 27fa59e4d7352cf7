// Hands chosen calls to Python code, which notes their arguments, results, modules and tasks.
#pragma once

#include <atomic>

#include "recorder/hook/interpreter.h"

namespace distprof::details {

enum class Entry { kStart, kResume, kThrow };

// The bits that capture/marking/details.py chooses, once for each function. It has more of its own.
constexpr uint32_t kAtStart = 1, kAtReturn = 2, kAtTurn = 4, kIsModule = 8;

// None, or always the same object: one with choose(frame), and with on_start, on_turn and
// on_return(frame, choice, value). Its module_places are those of capture/marking/module_paths.py.
void configure(PyObject* chooser);

inline Py_ssize_t choice_index = -1;
inline std::atomic<uint32_t> configuration{0};  // Counts up, and tells stale choices apart.
inline std::atomic<bool> is_on{false};

// Whether the function is known to have none of those bits.
DISTPROF_HOT bool lacks(Interpreter::Frame frame, uint32_t bits) {
    if (!is_on.load(std::memory_order_acquire)) return true;
    const uintptr_t kept = Interpreter::code_extra(Interpreter::code(frame), choice_index);
    return kept >> 32 == configuration.load(std::memory_order_relaxed) && !(kept & bits);
}

DISTPROF_APART bool note_entry(Interpreter::Frame frame, Entry entry);
DISTPROF_APART bool note_return(Interpreter::Frame frame, PyObject* value);

// The call is open in both. They return false, with its exception set, if a signal handler raised.
DISTPROF_HOT bool after_entry(Interpreter::Frame frame, Entry entry) {
    return DISTPROF_LIKELY(lacks(frame, kAtStart | kAtTurn)) || note_entry(frame, entry);
}
DISTPROF_HOT bool before_return(Interpreter::Frame frame, PyObject* value) {
    return DISTPROF_LIKELY(lacks(frame, kAtReturn)) || note_return(frame, value);
}

}  // namespace distprof::details
