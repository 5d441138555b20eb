//! Drives the `narrowcast` binary on files that the tests write and read with code of their own.

mod bad_input;
mod explain;
mod faults;
mod folders;
mod multiply;
mod npy;
mod reports;
mod safetensors;
mod scaled;
mod support;
