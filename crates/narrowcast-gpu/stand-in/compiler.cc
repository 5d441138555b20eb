// NVRTC's functions. A program's "machine code" is its options and its source, which GCC compiles
// when the driver loads it.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "stand_in.h"

constexpr char COMPILE[] =
    "g++ -std=c++17 -w -shared -fPIC -Wl,-Bsymbolic -O2 -march=native -fno-math-errno"
    " -fno-exceptions -fno-strict-aliasing"
    // Each load and store stays as it was written, and calls one of the hooks in kernel.h.
    " -fno-tree-vectorize -fno-store-merging -fsanitize=kernel-address --param asan-stack=0"
    " --param asan-globals=0 --param asan-instrumentation-with-call-threshold=0"
    // A general kernel passes its large spec by value, which must not copy it.
    " --param sra-max-scalarization-size-Ospeed=1024 --param sra-max-propagations=1024"
    " -ffp-contract=";

const Kernel *load_kernel(const char *image) {
    std::string text = image, options = text.substr(0, text.find('\n'));
    if (options.find("=sm_" + std::to_string(CAPABILITY) + " ") == std::string::npos)
        return nullptr;
    std::string folder = getenv("CUDA_STAND_IN");
    std::string path = folder + "/" + std::to_string(std::hash<std::string>()(text)) + ".so";
    if (access(path.c_str(), F_OK)) {
        std::string draft = path + "." + std::to_string(gettid());
        std::ofstream(draft + ".cc") << "#include \"kernel.h\"\n" << text << "\nSTAND_IN_EXPORTS\n";
        // As with NVRTC, products are fused with sums unless the options forbid it.
        bool fuses = options.find("--fmad=false") == std::string::npos;
        std::string command = COMPILE + std::string(fuses ? "fast" : "off") + " '" + draft +
                              ".cc' -o '" + draft + "' -L'" + folder + "' -lcuda";
        if (system(command.c_str())) fail("%s.cc does not compile", draft.c_str());
        rename(draft.c_str(), path.c_str());
        remove((draft + ".cc").c_str());
    }
    void *library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) fail("%s", dlerror());
    return (const Kernel *)dlsym(library, "stand_in_kernel");
}

extern "C" {

int nvrtcVersion(int *major, int *minor) {
    *major = 12, *minor = 4;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 3;
    return 0;
}

int nvrtcGetSupportedArchs(int *list) {
    list[0] = 75, list[1] = CAPABILITY, list[2] = 100;
    return 0;
}

int nvrtcCreateProgram(std::string **program, const char *source, const char *, int,
                       const char *const *, const char *const *) {
    *program = new std::string(source);
    return 0;
}

int nvrtcCompileProgram(std::string *program, int count, const char *const *options) {
    std::string line = "// ";
    for (int i = 0; i < count; i++) line += std::string(options[i]) + " ";
    program->insert(0, line + "\n");
    return 0;
}

int nvrtcDestroyProgram(std::string **program) {
    delete *program;
    return 0;
}

#define PRODUCT(name, text)                                                        \
    int nvrtcGet##name##Size([[maybe_unused]] std::string *program, size_t *len) { \
        *len = strlen(text) + 1;                                                   \
        return 0;                                                                  \
    }                                                                              \
    int nvrtcGet##name([[maybe_unused]] std::string *program, char *bytes) {       \
        strcpy(bytes, text);                                                       \
        return 0;                                                                  \
    }
PRODUCT(CUBIN, program->c_str())
PRODUCT(PTX, "")
PRODUCT(ProgramLog, "")
}
