// The real shadow stack over made-up frames, for test_shadow_stack.py to drive through ctypes.
#include <cstdlib>

#include "recorder/hook/shadow_stack.h"

namespace {

using namespace distprof;

struct FakeFrame {
    FakeFrame* caller;
    uintptr_t code;
    uintptr_t instruction;
    uintptr_t is_generator;
};

struct FakeFrames {
    using Frame = FakeFrame*;
    static Frame caller(Frame frame) { return frame->caller; }
    static Frame near_caller(Frame frame, const void* likely) {
        return frame->caller == likely ? frame->caller : nullptr;
    }
    static const void* code(Frame frame) { return reinterpret_cast<void*>(frame->code); }
    static const void* instruction(Frame frame) {
        return reinterpret_cast<void*>(frame->instruction);
    }
    static bool is_generator(Frame frame) { return frame->is_generator; }
};

// Rebuilds the stack from the records alone, as a reader does.
struct ReplayingLog {
    explicit ReplayingLog(const OpenCalls&) {}
    uint32_t name_of(FakeFrame* frame) const { return static_cast<uint32_t>(frame->code); }
    bool has_room(uint64_t) const { return entries % 5; }  // So both paths are taken.
    void enter(uint32_t name_word, uint64_t) {
        names.push_back(name_word & format::kNameIdMask);
        ++entries;
    }
    void exit(format::Tag, uint64_t) {
        if (names.empty()) abort();
        names.pop_back();
    }
    void put_entry(uint32_t name_word, uint64_t now) { enter(name_word, now); }
    void put_exit(format::Tag tag, uint64_t now) { exit(tag, now); }
    void count(format::Loss, int64_t amount) { repairs += amount; }

    std::vector<uint32_t> names;
    int64_t entries = 0;
    int64_t repairs = 0;
};

std::unique_ptr<ShadowStack<FakeFrames, ReplayingLog>> stack;

}  // namespace

extern "C" {

void reset() { stack = std::make_unique<ShadowStack<FakeFrames, ReplayingLog>>(); }
void on_enter(FakeFrame* frame) {
    const uint32_t name = stack->log().name_of(frame);
    if (!stack->try_enter(frame, name, 0)) stack->enter(frame, name, false, 0);
}
void on_throw(FakeFrame* frame) { stack->enter(frame, stack->log().name_of(frame), true, 0); }
void on_exit_frame(FakeFrame* frame) {
    if (!stack->try_exit(frame, 0)) stack->exit(frame, 0);
}
void on_c_call(FakeFrame* frame, uint32_t name) {
    if (!stack->try_enter_c(frame, name, 0)) stack->enter_c(frame, name, 0);
}
void on_c_return(FakeFrame* frame) {
    const auto ticks = [] { return uint64_t{0}; };
    if (!stack->try_exit_c(frame, ticks)) stack->exit_c(frame, ticks);
}
void on_gc_start(FakeFrame* frame, uint32_t name) { stack->enter_collection(frame, name, 0); }
void on_gc_stop(FakeFrame*) { stack->exit_collection(0); }

int depth() {
    const bool agrees = stack->log().names.size() == stack->calls().depth();
    return agrees ? static_cast<int>(stack->calls().depth()) : -1;
}
uint32_t name_at(int index) { return stack->log().names.at(static_cast<size_t>(index)); }
int entries() { return static_cast<int>(stack->log().entries); }
int repairs() { return static_cast<int>(stack->log().repairs); }
}
