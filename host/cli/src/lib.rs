//! The `callbox` command. It is a library so that the Python package can carry it too.

mod build;
mod describe;
mod go_back;
mod logs;
pub mod metric_log;
mod new;
mod player;
mod replay;
mod report;
mod runs;
pub mod serve;
mod stand_in;
mod status;
mod steer;
mod sync;
mod test;
mod text;
pub mod tfrecord;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use callbox::Options;
use clap::Parser;

/// Sandboxed training callbacks that resume exactly
#[derive(Parser)]
#[command(name = "callbox", bin_name = "callbox", version)]
enum Command {
    /// Show a run's metrics, rate, checkpoints and plugins, or a table of several runs
    Status(status::Args),
    /// Show what a run's plugins have printed, and why any has failed
    Logs(logs::Args),
    /// Write one HTML page with a run's curves and costs, or with several runs compared
    Report(report::Args),
    /// Have a live job take a checkpoint and go on
    Checkpoint(steer::Args),
    /// Have a live job take a checkpoint and end, so that a relaunch goes on
    Stop(steer::Args),
    /// Have a live job read its config file and its plugins again
    Reload(steer::Args),
    /// Return a run and its outputs to a checkpoint, and move what came later aside
    Rewind(go_back::RewindArgs),
    /// Start a new run from a checkpoint of another
    Fork(go_back::ForkArgs),
    /// Deliver what is left in a run's tracker journals
    Sync(sync::Args),
    /// Run a config's plugins for a trainer that speaks JSON Lines on standard input and output
    Serve(serve::Args),
    /// Feed a recorded metrics log through a config's plugins, and show what they decide
    Replay(replay::Args),
    /// Check a config without training or writing
    Check(describe::CheckArgs),
    /// List the standard plugins and their settings
    Plugins(describe::ListArgs),
    /// Show a plugin's hooks, settings, grants and digest
    Inspect(describe::InspectArgs),
    /// Start a plugin project
    New(new::Args),
    /// Make a component of a Rust project, a Python file or a core module
    Build(build::Args),
    /// Check that a plugin behaves the same when it is resumed after every epoch
    Test(test::Args),
    /// Write and read TFRecord files
    #[command(subcommand)]
    Tfrecord(tfrecord::Command),
    /// Write the Python interpreters that `make wheels` packs
    #[command(hide = true)]
    Prebuild { dir: PathBuf },
}

/// Runs the command, and returns its exit code.
pub fn main(arguments: impl IntoIterator<Item = OsString>, options: Options) -> u8 {
    callbox::serve_if_sandbox();
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let out = &mut io::stdout();
    match run(command, options, out).and_then(|()| Ok(out.flush()?)) {
        Ok(()) => 0,
        // As in `callbox tfrecord show FILE | head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "callbox: error: {}", explain(&error));
            1
        }
    }
}

fn run(command: Command, options: Options, out: &mut dyn Write) -> Result<()> {
    match command {
        Command::Status(args) => status::run(args, &options, out),
        Command::Logs(args) => logs::run(args, out),
        Command::Report(args) => report::run(args, &options, out),
        Command::Checkpoint(args) => steer::run(callbox::Command::Checkpoint, args, &options, out),
        Command::Stop(args) => steer::run(callbox::Command::Stop, args, &options, out),
        Command::Reload(args) => steer::run(callbox::Command::Reload, args, &options, out),
        Command::Rewind(args) => go_back::rewind(args, &options, out),
        Command::Fork(args) => go_back::fork(args, &options, out),
        Command::Sync(args) => sync::run(args, &options, out),
        Command::Serve(args) => serve::run(args, options),
        Command::Replay(args) => replay::run(args, options, out),
        Command::Check(args) => describe::check(args, &options, out),
        Command::Plugins(args) => describe::list(args, &options, out),
        Command::Inspect(args) => describe::inspect(args, &options, out),
        Command::New(args) => new::run(args, out),
        Command::Build(args) => build::run(args, &options, out),
        Command::Test(args) => callbox::without_syncs(|| test::run(args, options, out)),
        Command::Tfrecord(command) => tfrecord::run(command, &options, out),
        Command::Prebuild { dir } => Ok(callbox::prebuild(&dir, &options)?),
    }
}

/// The library's errors already include their sources.
fn explain(error: &anyhow::Error) -> String {
    let end = error
        .chain()
        .position(|cause| cause.is::<callbox::Error>())
        .map_or(usize::MAX, |at| at + 1);
    let message = error.chain().take(end).map(ToString::to_string).collect::<Vec<_>>().join(": ");
    message.lines().map(callbox::printable).collect::<Vec<_>>().join("\n")
}

fn warn(options: &Options, message: &str) {
    (options.report)(callbox::Level::Warning, &callbox::printable(message));
}

fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string_pretty(value)?)?)
}

/// `a = 1, b = "x"`
fn show_state(state: &callbox::Map) -> String {
    let entries = state.iter().map(|(name, value)| {
        let value = value.to_string();
        let cut = value.floor_char_boundary(120);
        format!(
            "{} = {}{}",
            callbox::printable(name),
            &value[..cut],
            if cut < value.len() { "…" } else { "" }
        )
    });
    entries.collect::<Vec<_>>().join(", ")
}
