//! `narrowcast info`.

use narrowcast::Isa;
use serde_json::json;

use crate::{Result, Status, options, print};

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
        let devices = devices.iter().map(|device| json!({"id": device.id().to_string(), "name": device.name(), "memory": device.memory()}));
        let devices: Vec<_> = devices.collect();
        print::json(
            &json!({"version": version, "isa": isa, "available": available, "threads": threads, "devices": devices}),
        )?;
        return Ok(Status::Done);
    }
    print::text(format_args!(
        "narrowcast {version}\ninstruction set  {isa} (available: {})\nthreads          {threads}\ndevices          cpu",
        available.join(", ")
    ))?;
    for device in devices {
        print::text(format_args!(
            "{:17}{}  {} ({})",
            "",
            device.id(),
            print::escape(device.name()),
            print::bytes(device.memory())
        ))?;
    }
    Ok(Status::Done)
}
