// The scalar types in device code.
#include <narrowcast.hpp>

namespace nc = narrowcast;

extern "C" __global__ void update(const float *steps, nc::bf16 *weights, nc::e4m3 *codes) {
    constexpr nc::bf16 third(1.0 / 3);
    const unsigned i = threadIdx.x;
    const nc::bf16 step(steps[i], nc::mode::stochastic(7, i));
    weights[i] += sqrt(abs(step)) * third / exp(step);
    codes[i] = nc::e4m3(fma(weights[i], step, third), nc::mode().saturating());
    volatile nc::bf16 *shared = weights;
    shared[i] += shared[i + 1] * -shared[i + 2];
}
