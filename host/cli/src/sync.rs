//! `callbox sync`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use callbox::{Delivery, Options};

#[derive(clap::Args)]
pub struct Args {
    /// The run folder. It may still be training
    dir: PathBuf,
    /// How long to wait for each service
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

pub fn run(args: Args, options: &Options, out: &mut dyn Write) -> Result<()> {
    let deliveries = callbox::sync(&args.dir, Duration::from_secs(args.timeout.into()), options)?;
    if deliveries.is_empty() {
        writeln!(out, "this run has no tracker journals")?;
    }
    let mut problems = Vec::new();
    for Delivery { plugin, outcome, .. } in deliveries {
        match outcome {
            Ok(0) => writeln!(out, "{plugin}: nothing is left to deliver")?,
            Ok(calls) => writeln!(out, "{plugin}: delivered {calls} calls")?,
            Err(problem) => problems.push(format!("{plugin}: {problem}")),
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}
