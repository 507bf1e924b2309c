//! `callbox replay`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use callbox::{Config, Options, Position};
use serde_json::json;

use crate::metric_log;
use crate::player::{Flags, Player, hushed};

#[derive(clap::Args)]
pub struct Args {
    /// A TOML or JSON config. Its `dir`, `output_dir`s and trackers are left alone
    config: PathBuf,
    /// A run folder, JSON Lines, CSV with a header, a trainer_state.json or TensorBoard's events
    log: PathBuf,
    /// Keep the run in this new folder, where by default it is thrown away
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, options: Options, out: &mut dyn Write) -> Result<()> {
    match args.dir {
        Some(_) => replay(args, options, out),
        None => callbox::without_syncs(|| replay(args, options, out)),
    }
}

fn replay(args: Args, options: Options, out: &mut dyn Write) -> Result<()> {
    let config = Config::from_file(&args.config)?;
    let log = metric_log::read(&args.log, &config, &options)?;
    let scratch = callbox::scratch_dir(&options)?;
    let dir = args.dir.as_deref().unwrap_or(scratch.as_ref());
    let is_new = dir.read_dir().map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_new, "{} is not empty; give `--dir` a new folder", dir.display());
    let config = config.with_keys([("resume".into(), "auto".into())].into())?;

    let mut player =
        Player::open(config.with_dir(dir).confined(), hushed(options), &args.flags, &log, None)?;
    for event in &log {
        if player.run.should_stop() {
            break;
        }
        player.play(event)?;
    }
    player.finish()?;

    let (decisions, state) = (player.decisions(), player.run.state()?);
    let (Position { epoch, step, .. }, stop) = (player.run.position(), player.run.stop());
    if args.json {
        let report = json!({ "decisions": decisions, "epochs": epoch, "step": step, "stop": stop, "state": state });
        return crate::write_json(out, &report);
    }
    for decision in &decisions {
        writeln!(
            out,
            "epoch {}, step {}: [{}] {}",
            decision.epoch, decision.step, decision.plugin, decision.request
        )?;
    }
    match stop {
        Some(stop) => writeln!(out, "\nstopped by `{}` in epoch {}", stop.plugin, stop.epoch)?,
        None => writeln!(out, "\nran to the end of the log: {epoch} epochs, step {step}")?,
    }
    for (name, state) in state.iter().filter(|(_, state)| !state.is_empty()) {
        writeln!(out, "{name}: {}", crate::show_state(state))?;
    }
    Ok(())
}
