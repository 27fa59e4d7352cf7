// The least that a sys.monitoring tool can cost: a callback that does nothing, and one that stores
// the cycle count.
#include <Python.h>

#include <cstddef>
#include <cstdint>

namespace {

constexpr size_t kStamps = 1 << 16;
// Threads must not share them, or without the GIL they would measure each other's cache misses.
#ifdef Py_GIL_DISABLED
thread_local
#endif
    struct {
    uint64_t values[kStamps];
    size_t count;
} stamps;

uint64_t cycles() {
#ifdef __aarch64__
    uint64_t count;
    asm volatile("mrs %0, cntvct_el0" : "=r"(count));
    return count;
#else
    return __builtin_ia32_rdtsc();
#endif
}

PyObject* do_nothing(PyObject*, PyObject* const*, size_t, PyObject*) { return Py_None; }

PyObject* stamp(PyObject*, PyObject* const*, size_t, PyObject*) {
    static_cast<volatile uint64_t*>(stamps.values)[stamps.count++ % kStamps] = cycles();
    return Py_None;
}

struct Callback {
    PyObject base;
    vectorcallfunc function;
};

PyMemberDef members[] = {
    {"__vectorcalloffset__", Py_T_PYSSIZET, offsetof(Callback, function), Py_READONLY, nullptr},
    {},
};
PyType_Slot slots[] = {
    {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
    {Py_tp_members, members},
    {},
};
PyType_Spec spec = {"Callback", sizeof(Callback), 0,
                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL, slots};

}  // namespace

extern "C" PyObject* make_callback(int has_stamp) {
    auto* type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
    PyObject* callback = type ? type->tp_alloc(type, 0) : nullptr;
    if (callback) reinterpret_cast<Callback*>(callback)->function = has_stamp ? stamp : do_nothing;
    return callback;
}
