//! Drives the `narrowcast` binary on files that the tests write and read with code of their own.

mod bad_input;
mod explain;
mod faults;
mod folders;
mod help;
mod limits;
mod loaders;
mod multiply;
mod npy;
mod platforms;
#[cfg(unix)]
mod private;
mod recipes;
mod release;
mod reports;
mod safetensors;
mod scaled;
mod support;
mod truth;
