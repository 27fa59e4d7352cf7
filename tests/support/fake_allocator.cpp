// Reports to torch's profiler as the CUDA allocator does. Build it under a name like libc10_*.so.
namespace c10 {
struct Device {
    signed char type, index;
};
void reportMemoryUsageToProfiler(void*, long, unsigned long, unsigned long, Device);
}  // namespace c10

extern "C" void report(int index, int allocated, int reserved) {
    c10::reportMemoryUsageToProfiler(nullptr, 0, allocated, reserved,
                                     {1, static_cast<signed char>(index)});
}
