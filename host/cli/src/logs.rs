//! `callbox logs`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use callbox::{LogRecord, Severity, printable};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// A run folder, or its s3:// or gs:// URL
    dir: PathBuf,
    /// A plugin's name in the config. By default, all of them
    plugin: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    for record in callbox::logs(&args.dir, args.plugin.as_deref())? {
        let LogRecord { plugin, rank, time, level, epoch, step, message, .. } = record;
        let time = humantime::format_rfc3339_millis(time).to_string();
        if args.json {
            let object = json!({ "time": time, "plugin": plugin, "rank": rank, "level": level,
                "epoch": epoch, "step": step, "message": message });
            writeln!(out, "{object}")?;
            continue;
        }
        let rank = if rank > 0 { format!(", rank {rank}") } else { String::new() };
        let label = match level {
            Severity::Warning => "warning: ",
            Severity::Error => "error: ",
            _ => "",
        };
        // Later lines are indented, so that none can pass for a record of another plugin's.
        let message = Vec::from_iter(message.lines().map(printable)).join("\n  ");
        let plugin = printable(&plugin);
        writeln!(out, "{time} epoch {epoch}, step {step}{rank} [{plugin}] {label}{message}")?;
    }
    Ok(())
}
