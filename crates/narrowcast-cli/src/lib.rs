//! The `narrowcast` command: its arguments and printing. The other narrowcast crates do the work.
//! This library exists so that the Python package can offer the command too, and has no stable API.

mod compare;
mod convert;
mod device;
mod explain;
mod info;
mod inspect;
mod multiply;
mod options;
mod print;
mod watch;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::device::Gpu;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The exit status.
enum Status {
    Done = 0,
    Different = 1,
    Failed = 2,
}

/// Convert, quantize, inspect and compare tensors in bf16, f16, FP8 and FP4.
#[derive(Parser)]
#[command(name = "narrowcast", bin_name = "narrowcast", version)]
#[command(after_help = "Exit status: 0 done, 1 compare found a difference, 2 any error.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Convert(Box<convert::Args>),
    Multiply(multiply::Args),
    Inspect(inspect::Args),
    Compare(compare::Args),
    Explain(explain::Args),
    Info(info::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command line `args`, which starts with the program's name, and gives the exit status.
///
/// ```
/// assert_eq!(narrowcast_cli::run(["narrowcast", "info"].map(Into::into)), 0);
/// ```
#[doc(hidden)]
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args = Vec::from_iter(args);
    let status = match Cli::try_parse_from(&args) {
        Ok(cli) => dispatch(cli.command).unwrap_or_else(|error| {
            print::remark("error", error);
            Status::Failed
        }),
        Err(usage) => {
            // clap quotes arguments as they are, so it gets them again with their controls escaped.
            let inert = args.iter().map(|arg| print::escape(&arg.to_string_lossy()));
            let _ = Cli::try_parse_from(inert).err().as_ref().unwrap_or(&usage).print();
            if usage.use_stderr() { Status::Failed } else { Status::Done }
        }
    };
    status as u8
}

fn dispatch(command: Command) -> Result<Status> {
    match command {
        Command::Convert(args) => convert::run(*args),
        Command::Multiply(args) => multiply::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Compare(args) => compare::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Info(args) => info::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "narrowcast", &mut script);
            print::text(String::from_utf8(script)?.trim_end())?;
            Ok(Status::Done)
        }
    }
}
