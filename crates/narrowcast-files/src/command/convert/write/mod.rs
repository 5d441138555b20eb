//! The last phase: streams a plan into files. It decides nothing, but stops at values that do not
//! fit. `headers` starts the files. The work is then split by `shard`, `tensor` and `tile`.

pub mod device;
pub mod headers;
pub mod refused_losses;
pub mod shard;
mod shard_file;
pub mod tensor;
mod tile;
