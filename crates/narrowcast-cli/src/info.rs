//! `narrowcast info`.

use narrowcast::Isa;
use narrowcast_gpu::DeviceInfo;
use serde_json::json;

use crate::print::{self, Table};
use crate::{Result, Status, options};

/// Show the instruction sets, threads and devices of this machine
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let version = env!("CARGO_PKG_VERSION");
    let isa = options::isa()?.name();
    let available: Vec<&str> = Isa::available().into_iter().map(|isa| isa.name()).collect();
    let threads = narrowcast::available_threads();
    let devices = narrowcast_gpu::devices();
    if args.json {
        let describe = |device: &DeviceInfo| json!({"id": device.id().to_string(), "name": device.name(), "memory_bytes": device.memory()});
        print::json(&json!({
            "version": version, "isa": isa, "available": available, "threads": threads,
            "devices": devices.iter().map(describe).collect::<Vec<_>>(),
        }))?;
        return Ok(Status::Done);
    }
    let mut table = Table::new(&["narrowcast", version]);
    table.row(["instruction set".into(), format!("{isa} (available: {})", available.join(", "))]);
    table.row(["threads".into(), threads.to_string()]);
    table.row(["devices".into(), "cpu".into()]);
    for device in devices {
        let memory = print::bytes(device.memory());
        table.row([String::new(), format!("{}  {} ({memory})", device.id(), device.name())]);
    }
    print::text(table)?;
    Ok(Status::Done)
}
