//! `callbox status`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytesize::ByteSize;
use callbox::{Position, Status, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The run folder
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    let status = Status::read(&args.dir)?;
    if args.json {
        return crate::write_json(out, &status);
    }
    let root = args.dir.canonicalize()?;
    let short = |path: &Path| path.strip_prefix(&root).unwrap_or(path).display().to_string();
    let at = |Position { epoch, step, .. }| format!("epoch {epoch}, step {step}");
    // All of this comes from files that somebody else may have written.
    let mut line = |text: String| writeln!(out, "{}", printable(&text));

    let condition = format!("{:?}", status.condition).to_lowercase();
    line(format!("{}: {condition} at {}", args.dir.display(), at(status.position)))?;
    if let Some(holder) = &status.holder {
        line(format!("held by {holder}"))?;
    }
    if let Some(stop) = &status.stop {
        line(format!("stopped by `{}` in epoch {}: {}", stop.plugin, stop.epoch, stop.reason))?;
    }
    status.error.iter().flat_map(|error| error.lines()).try_for_each(|text| line(text.into()))?;
    if let Some(best) = &status.best_model {
        line(format!("best model: {}", short(best)))?;
    }

    line(String::new())?;
    line(if status.checkpoints.is_empty() { "no checkpoints" } else { "checkpoints" }.into())?;
    for checkpoint in &status.checkpoints {
        let (path, size) = (short(&checkpoint.path), ByteSize(checkpoint.bytes));
        line(format!("  {path}  {}  {size}  {}", at(checkpoint.position), checkpoint.time))?;
    }

    for plugin in &status.plugins {
        let (memory, disk) = (ByteSize(plugin.usage.peak_memory), ByteSize(plugin.disk));
        line(String::new())?;
        line(format!("{} ({})", plugin.name, plugin.source))?;
        line(format!(
            "  cost: {:.3} s, {memory} peak memory, {disk} on disk",
            plugin.usage.seconds
        ))?;
        if !plugin.state.is_empty() {
            line(format!("  state: {}", crate::show_state(&plugin.state)))?;
        }
        if !plugin.models.is_empty() {
            let models: Vec<_> = plugin.models.iter().map(|model| short(&model.path)).collect();
            line(format!("  models: {}", models.join(", ")))?;
        }
        if let Some(why) = &plugin.disabled {
            line(format!("  disabled: {why}"))?;
        }
    }
    Ok(())
}
