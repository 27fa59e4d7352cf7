// The name id of a callable that is not a Python function. One object per thread, so no locks.
#pragma once

#include <Python.h>

#include <cstring>
#include <string>
#include <unordered_map>

#include "recorder/hints.h"
#include "recorder/stream.h"

namespace distprof {

// The callable only passes control to Python code, whose own frame is the slice.
constexpr uint32_t kNoSlice = UINT32_MAX;

class CNames {
public:
    explicit CNames(Stream& stream) : stream_(stream) {}

    // The commonest callables, without a call. False if name_of() must be asked.
    DISTPROF_HOT bool find(PyObject* callable, uint32_t& name) const {
        const void* key = callable;
        if (Py_IS_TYPE(callable, &PyCFunction_Type)) {
            key = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml;
        } else if (Py_IS_TYPE(callable, &PyMethodDescr_Type)) {
            key = reinterpret_cast<PyMethodDescrObject*>(callable)->d_method;
        } else if (!Py_IS_TYPE(callable, &PyType_Type)) {
            return false;
        }
        const Recent& recent = recent_[slot_of(key)];
        name = recent.id;
        return DISTPROF_LIKELY(recent.key == key) && DISTPROF_LIKELY(!recent.spelling);
    }

    // Never runs Python code, and keeps no reference: either could change what the program does.
    uint32_t name_of(PyObject* callable, PyObject* self) noexcept;

private:
    // Where the key's address can be freed and reused, the spelling is compared as well.
    struct Recent {
        const void* key;
        const char* spelling;
        uint32_t id;
    };
    struct Known {
        std::string spelling;
        bool is_permanent;
        uint32_t id;
    };
    struct Description {
        uint32_t id;
        bool is_permanent;
    };

    static constexpr size_t kSlotBits = 9;
    static constexpr size_t kMostKnown = 1 << 15;

    static DISTPROF_HOT size_t slot_of(const void* key) {
        return reinterpret_cast<uintptr_t>(key) * 0x9E3779B97F4A7C15 >> (64 - kSlotBits);
    }

    uint32_t name_instance(PyObject* callable, PyObject* attribute);
    uint32_t id_of(const std::string& name);

    template <class Describe>
    uint32_t look_up(const void* key, const char* spelling, Describe describe);

    Stream& stream_;
    Recent recent_[1 << kSlotBits] = {};
    std::unordered_map<const void*, Known> known_;
};

}  // namespace distprof
