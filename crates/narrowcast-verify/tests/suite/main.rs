//! narrowcast against the oracle, on every instruction set that the processor has.

mod apfloat;
mod arithmetic;
mod cases;
mod casts;
mod elements;
mod environment;
mod fake;
mod fma;
mod golden;
mod importance;
mod interop;
mod layouts;
mod lengths;
mod levels;
mod loss;
mod math;
mod paths;
mod quantize;
mod reduce;
mod refusals;
mod scalars;
mod shortcuts;
mod stochastic;
mod support;
mod sweeps;
mod views;
