//! The last phase: streams a plan into files. It decides nothing, but stops at values that do not
//! fit. `headers` starts the files, a `task` fills one shard, and a `worker` one tile of it.

pub mod device;
pub mod headers;
pub mod losses;
mod shard_file;
pub mod step;
pub mod task;
mod worker;
