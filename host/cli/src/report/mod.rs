//! `callbox report`

mod axis;
mod chart;
mod html;
mod media;
mod one;
mod several;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use callbox::Options;
use maud::{DOCTYPE, Markup, PreEscaped};

use crate::runs::{Comparison, Detail, Runs};
use html::Text;

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, folders that hold runs, or the s3:// or gs:// URLs of either
    #[arg(required = true, value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// The page to write, by default report.html in the one folder given, or else in this one
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Show the best of this metric, and rank runs by the first one given
    #[arg(long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
}

pub fn run(args: Args, options: &Options, out: &mut dyn Write) -> Result<()> {
    let runs =
        Runs::read(&args.dirs, Detail::History, &mut |problem| crate::warn(options, &problem))?;
    let comparison = Comparison::new(runs.all(), &args.metrics)?;
    let page = match &runs {
        Runs::One(run) => page(&name_of(&run.place), &one::body(&comparison)),
        Runs::Several(_) => page(&name_of(&comparison.parent), &several::body(&comparison)),
    };
    let path = args.output.unwrap_or_else(|| match &args.dirs[..] {
        [dir] if dir.is_dir() => dir.join("report.html"),
        _ => "report.html".into(),
    });
    std::fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(writeln!(out, "wrote {}", path.display())?)
}

fn name_of(place: &Path) -> String {
    let real = Path::new(".").join(place).canonicalize().unwrap_or(place.into());
    real.file_name().map_or("runs".into(), |name| name.to_string_lossy().into())
}

fn page(name: &str, body: &Markup) -> String {
    let policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
    let page = maud::html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content=(policy);
            title { (Text(name)) " · callbox" }
            style { (PreEscaped(include_str!("style.css"))) }
            h1 { (Text(name)) }
            (body)
        }
    };
    page.into_string()
}
