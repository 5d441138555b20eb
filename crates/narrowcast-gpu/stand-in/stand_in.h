// A stand-in for NVIDIA's driver and NVRTC, for tests. It compiles kernels for the CPU, and ends
// the process at any use of memory, contexts or streams that would be wrong on a GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

// Whether CUDA_STAND_IN_QUIRK asks for this departure from a healthy, modern GPU.
bool has_quirk(const char *name);

// memory.cc

constexpr size_t MEMORY_BYTES = size_t(4) << 30;

// Returns 0 if there is no room. The memory is usable once `activate` has run.
uintptr_t reserve(int device, size_t len);
void activate(uintptr_t start);
void release(uintptr_t start);
// The device whose allocation holds this byte, or -1.
int owner_of(uintptr_t address);
size_t count_allocations();
void check_range(int device, uintptr_t start, size_t len, const char *use);
// The device whose kernel is running, against which its loads and stores are checked.
void set_running_device(int device);

// grid.cc

struct Thread {
    unsigned group, index, group_size;
};

// What kernel.h exports.
struct Kernel {
    size_t (*parameter_size)(size_t index); // 0 after the last.
    void (*run)(const Thread *thread, void *const *parameters);
};

void run_grid(const Kernel &kernel, unsigned groups, unsigned group_size, void *const *parameters);

// compiler.cc

constexpr int CAPABILITY = 90;

// Compiles what the stand-in's NVRTC made. Returns null if that is not for this GPU.
const Kernel *load_kernel(const char *image);
