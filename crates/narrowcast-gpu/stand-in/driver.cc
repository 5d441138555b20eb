// The driver's functions, for two devices. A stream runs its work only when something waits for
// that stream, which is the least that CUDA promises: a missing wait then shows as a wrong result.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <set>

#include "stand_in.h"

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("CUDA stand-in: ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    abort();
}

bool has_quirk(const char *name) {
    const char *quirk = getenv("CUDA_STAND_IN_QUIRK");
    return quirk && !strcmp(quirk, name);
}

namespace {

enum {
    SUCCESS,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    NO_DEVICE = 100,
    INVALID_DEVICE,
    NO_BINARY = 209,
    NOT_FOUND = 500
};
constexpr int DEVICES = 2;

struct Stream {
    int device;
    std::deque<std::function<void()>> work;

    void finish() {
        for (; !work.empty(); work.pop_front()) work.front()();
    }
};

struct Context {
    int references;
    Stream legacy;
    std::set<Stream *> streams;
};

struct Module {
    const Kernel *kernel;
    int device, queued;
};

// These outlive the process's other destructors, which may still call the driver.
auto &lock = *new std::mutex;
auto &modules = *new std::set<Module *>;
Context *const contexts = new Context[DEVICES]{{0, {0, {}}, {}}, {0, {1, {}}, {}}};
bool is_initialized;
thread_local Context *stack[16];
thread_local int depth;

#define LOCKED                   \
    std::lock_guard guard(lock); \
    if (!is_initialized) fail("%s is called before cuInit", __func__)

Context &current() {
    if (!depth) fail("no context is current");
    if (!stack[depth - 1]->references) fail("the current context has been released");
    return *stack[depth - 1];
}

int current_device() {
    return int(&current() - contexts);
}

Stream &checked(Stream *stream) {
    // 0, 1 and 2 are the handles of the default streams.
    if (uintptr_t(stream) <= 2) return current().legacy;
    if (!current().streams.count(stream)) fail("the stream is not one of the current context");
    return *stream;
}

Module &checked(Module *module) {
    if (!modules.count(module) || module->device != current_device()) {
        fail("the module is not one of the current context");
    }
    return *module;
}

int queue(Stream *stream, std::function<void()> work) {
    checked(stream).work.push_back(std::move(work));
    return SUCCESS;
}

template <class Value> int give(Value *place, Value value) {
    *place = value;
    return SUCCESS;
}

} // namespace

extern "C" {

int cuInit(unsigned) {
    std::lock_guard guard(lock);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    is_initialized = !visible || *visible;
    return is_initialized ? SUCCESS : NO_DEVICE;
}

int cuDriverGetVersion(int *version) {
    return give(version, has_quirk("old-driver") ? 11080 : 12020);
}

int cuDeviceGetCount(int *count) {
    LOCKED;
    return give(count, DEVICES);
}

int cuDeviceGet(int *device, int number) {
    LOCKED;
    return number >= 0 && number < DEVICES ? give(device, number) : INVALID_DEVICE;
}

int cuDeviceGetName(char *name, int room, int) {
    snprintf(name, room, "stand-in on the CPU");
    return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int) {
    return give(bytes, MEMORY_BYTES);
}

// The second device is of the kind that has no memory pools.
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MAJOR = 75, MINOR = 76, HAS_POOLS = 115 };
    if (attribute == HAS_POOLS) return give(value, int(device == 0));
    if (attribute != MAJOR && attribute != MINOR) return INVALID_VALUE;
    return give(value, attribute == MAJOR ? CAPABILITY / 10 : CAPABILITY % 10);
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    LOCKED;
    contexts[device].references++;
    return give(context, contexts + device);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    LOCKED;
    if (--contexts[device].references < 0) fail("a context is released too often");
    if (!contexts[device].references && !contexts[device].streams.empty())
        fail("a stream outlives its context");
    return SUCCESS;
}

int cuCtxPushCurrent_v2(Context *context) {
    if (depth == 16) fail("contexts are pushed and not popped");
    return give(&stack[depth++], context);
}

int cuCtxPopCurrent_v2(Context **context) {
    if (!depth) fail("there is no context to pop");
    return give(context, stack[--depth]);
}

int cuCtxGetCurrent(Context **context) {
    return give(context, depth ? stack[depth - 1] : nullptr);
}

int cuCtxSynchronize() {
    LOCKED;
    current().legacy.finish();
    for (Stream *stream : current().streams) stream->finish();
    return SUCCESS;
}

int cuStreamCreate(Stream **stream, unsigned) {
    LOCKED;
    return give(stream, *current().streams.insert(new Stream{current_device(), {}}).first);
}

int cuStreamSynchronize(Stream *stream) {
    LOCKED;
    checked(stream).finish();
    return SUCCESS;
}

int cuStreamQuery(Stream *stream) {
    enum { NOT_READY = 600 };
    LOCKED;
    return checked(stream).work.empty() ? int(SUCCESS) : NOT_READY;
}

int cuStreamIsCapturing(Stream *stream, int *status) {
    LOCKED;
    checked(stream);
    *status = has_quirk("says-it-captures");
    return SUCCESS;
}

int cuStreamDestroy_v2(Stream *stream) {
    LOCKED;
    checked(stream).finish();
    current().streams.erase(stream);
    delete stream;
    return SUCCESS;
}

int cuMemAlloc_v2(uintptr_t *start, size_t len) {
    LOCKED;
    if (!len) return INVALID_VALUE;
    if (!(*start = reserve(current_device(), len))) return OUT_OF_MEMORY;
    activate(*start);
    return SUCCESS;
}

int cuMemAllocAsync(uintptr_t *start, size_t len, Stream *stream) {
    LOCKED;
    if (current_device() != 0) fail("this device has no memory pools");
    if (!(*start = reserve(0, len))) return OUT_OF_MEMORY;
    return queue(stream, [start = *start] { activate(start); });
}

int cuMemFree_v2(uintptr_t start) {
    LOCKED;
    current();
    release(start);
    return SUCCESS;
}

int cuMemFreeAsync(uintptr_t start, Stream *stream) {
    LOCKED;
    return queue(stream, [=] { release(start); });
}

int cuPointerGetAttribute(void *value, int attribute, uintptr_t address) {
    enum { DEVICE_ORDINAL = 9 };
    LOCKED;
    if (attribute != DEVICE_ORDINAL || owner_of(address) < 0) return INVALID_VALUE;
    return give((int *)value, owner_of(address));
}

int cuMemsetD8Async(uintptr_t start, unsigned char byte, size_t len, Stream *stream) {
    LOCKED;
    return queue(stream, [=, device = current_device()] {
        check_range(device, start, len, "a fill");
        memset((void *)start, byte, len);
    });
}

// The host's memory is read and written as late as the rest, as if it were page-locked.
int cuMemcpyHtoDAsync_v2(uintptr_t to, const void *from, size_t len, Stream *stream) {
    LOCKED;
    return queue(stream, [=, device = current_device()] {
        check_range(device, to, len, "an upload");
        memcpy((void *)to, from, len);
    });
}

int cuMemcpyDtoHAsync_v2(void *to, uintptr_t from, size_t len, Stream *stream) {
    LOCKED;
    return queue(stream, [=, device = current_device()] {
        check_range(device, from, len, "a download");
        memcpy(to, (void *)from, len);
    });
}

int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from, size_t len, Stream *stream) {
    LOCKED;
    if (to < from + len && from < to + len) fail("a copy overlaps itself");
    return queue(stream, [=, device = current_device()] {
        check_range(device, from, len, "a copy");
        check_range(device, to, len, "a copy");
        memcpy((void *)to, (void *)from, len);
    });
}

int cuModuleLoadData(Module **module, const void *image) {
    const Kernel *kernel = load_kernel((const char *)image);
    LOCKED;
    if (!kernel) return NO_BINARY;
    return give(module, *modules.insert(new Module{kernel, current_device(), 0}).first);
}

int cuModuleGetFunction(Module **function, Module *module, const char *name) {
    LOCKED;
    return strcmp(name, "nc_kernel") ? NOT_FOUND : give(function, &checked(module));
}

int cuModuleUnload(Module *module) {
    LOCKED;
    if (checked(module).queued) fail("a module is unloaded while its kernel is queued");
    modules.erase(module);
    delete module;
    return SUCCESS;
}

int cuLaunchKernel(Module *function, unsigned groups, unsigned groups_y, unsigned groups_z,
                   unsigned size, unsigned size_y, unsigned size_z, unsigned, Stream *stream,
                   void **parameters, void **) {
    LOCKED;
    if (!groups || groups >> 31 || !size || size > 1024) return INVALID_VALUE;
    if (groups_y * groups_z * size_y * size_z != 1) fail("only grids of one axis are supported");
    std::vector<std::string> values;
    while (size_t len = checked(function).kernel->parameter_size(values.size())) {
        values.emplace_back((const char *)parameters[values.size()], len);
    }
    function->queued++;
    return queue(stream, [=]() mutable {
        std::vector<void *> pointers;
        for (std::string &value : values) pointers.push_back(value.data());
        set_running_device(function->device);
        run_grid(*function->kernel, groups, size, pointers.data());
        function->queued--;
    });
}

// No part of CUDA: lets a test see a leak.
size_t stand_in_allocations() {
    LOCKED;
    return count_allocations();
}
}
