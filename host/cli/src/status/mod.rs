//! `callbox status`

mod one;
mod table;

use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use callbox::{Options, Value, printable};
use serde_json::{Value as Json, json};

use crate::runs::{Comparison, Detail, Goal, Run, Runs};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, folders that hold runs, or the s3:// or gs:// URLs of either
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Keep showing it until no run is training
    #[arg(short, long)]
    watch: bool,
    /// Show the best of this metric, and rank runs by the first one given
    #[arg(long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    /// Print JSON: an object for one run, and a list for several
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, options: &Options, out: &mut dyn Write) -> Result<()> {
    let redraws = args.watch && !args.json && io::stdout().is_terminal();
    let (mut warned, mut shown) = (HashSet::new(), None);
    let mut warn = |problem: String| {
        if warned.insert(problem.clone()) {
            crate::warn(options, &problem);
        }
    };
    loop {
        let began = Instant::now();
        match Runs::read(&args.dirs, Detail::Overview, &mut warn) {
            Ok(runs) => {
                // The passing of time alone is no news to a pipe.
                let news = Some(render(&runs, &args, SystemTime::UNIX_EPOCH)?);
                if redraws || news != shown {
                    let gap = if shown.is_some() && !args.json { "\n" } else { "" };
                    let text = render(&runs, &args, SystemTime::now())?;
                    write!(out, "{}{text}", if redraws { CLEAR_SCREEN } else { gap })?;
                    out.flush()?;
                }
                if !args.watch || !runs.all().iter().any(Run::is_running) {
                    return Ok(());
                }
                shown = news;
            }
            // A store that is away for a moment should not end a long watch.
            Err(error) if shown.is_some() && is_outage(&error) => warn(error.to_string()),
            Err(error) => return Err(error),
        }
        // Long logs and distant stores are read less often, to spare a shared login node.
        std::thread::sleep(
            (began.elapsed() * 20).clamp(Duration::from_secs(1), Duration::from_secs(30)),
        );
    }
}

fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(callbox::Error::Store(_) | callbox::Error::Io { .. }))
}

fn render(runs: &Runs, args: &Args, now: SystemTime) -> Result<String> {
    let comparison = Comparison::new(runs.all(), &args.metrics)?;
    if args.json {
        let mut objects =
            comparison.entries.iter().map(|entry| object(entry.run, &comparison.goals));
        let json = match runs {
            Runs::One(_) => objects.next().unwrap_or_default(),
            Runs::Several(_) => objects.collect(),
        };
        return Ok(if args.watch { format!("{json}\n") } else { format!("{json:#}\n") });
    }
    let lines = match runs {
        Runs::One(run) => one::lines(run, &comparison.goals, now),
        Runs::Several(_) => table::lines(&comparison),
    };
    // All of this comes from files that somebody else may have written.
    Ok(lines.iter().map(|line| printable(line.trim_end()) + "\n").collect())
}

fn object(run: &Run, goals: &[Goal]) -> Json {
    let judged = goals.iter().filter(|goal| goal.is_higher_better.is_some());
    let bests: Json =
        judged.filter_map(|goal| Some((&goal.metric, json!(run.best(goal)?)))).collect();
    let metrics = run.overview.metrics.iter();
    let latest = metrics.map(|(name, it)| (name, json!(Value::Float(it.last().value))));
    let mut object = json!(run.status);
    object["dir"] = run.place.to_string_lossy().into();
    object["latest"] = latest.collect();
    object["best"] = bests;
    object["rate"] = json!(run.overview.rate);
    object["checkpoint_cost"] = json!(run.overview.checkpoint_cost);
    object
}
