//! `callbox report`

mod axis;
mod chart;
mod html;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use callbox::{History, PluginStatus, Status, Value};

use chart::{Best, Charts};
use html::{Text, number};

#[derive(clap::Args)]
pub struct Args {
    /// The run folder
    dir: PathBuf,
    /// The page to write, by default report.html in the run folder
    #[arg(short, long)]
    output: Option<PathBuf>,
}

pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    let (status, history) = (Status::read(&args.dir)?, History::read(&args.dir)?);
    let dir = args.dir.canonicalize()?;
    let page = page(&dir.file_name().unwrap_or_default().to_string_lossy(), &status, &history);
    let path = args.output.unwrap_or(args.dir.join("report.html"));
    std::fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(writeln!(out, "wrote {}", path.display())?)
}

fn page(name: &str, status: &Status, history: &History) -> String {
    let (name, best) = (Text(name), status.plugins.iter().find_map(best));
    let (facts, ending) = (facts(status, history, best), ending(status));
    let charts = Charts::new(history, best, status.stop.as_ref());
    let plugins: String = status.plugins.iter().map(plugin_row).collect();
    let style = include_str!("style.css");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name} · callbox</title>
<style>{style}</style>
<h1>{name}</h1>
{ending}
<dl>{facts}</dl>
<h2>Metrics</h2>
{charts}
<h2>Plugins</h2>
<table>
<tr><th>name<th>uses<th class="n">time<th class="n">peak memory<th class="n">disk<th>state
{plugins}</table>
</html>
"#
    )
}

fn best(plugin: &PluginStatus) -> Option<Best> {
    let read = |name| plugin.state.get(name)?.as_f64();
    Some(Best {
        value: read("best")?,
        epoch: read("best_epoch")? as u64,
        step: read("best_step")? as u64,
    })
}

fn facts(status: &Status, history: &History, best: Option<Best>) -> String {
    let is_resume = |each: &&callbox::Milestone| each.kind == callbox::MilestoneKind::Resume;
    let mut facts = vec![
        ("condition", format!("{:?}", status.condition).to_lowercase()),
        ("epochs", status.position.epoch.to_string()),
        ("steps", status.position.step.to_string()),
        ("resumes", history.milestones.iter().filter(is_resume).count().to_string()),
    ];
    if let Some(Best { value, epoch, .. }) = best {
        facts.extend([("best epoch", epoch.to_string()), ("best value", number(value))]);
    }
    facts.iter().map(|(label, value)| format!("<div><dt>{label}<dd>{value}</div>")).collect()
}

fn ending(status: &Status) -> String {
    match (&status.error, &status.stop) {
        (Some(error), _) => format!("<pre>{}</pre>", Text(error)),
        (_, Some(stop)) => format!(
            "<p>Stopped by <b>{}</b> in epoch {}: {}</p>",
            Text(&stop.plugin),
            stop.epoch,
            Text(&stop.reason)
        ),
        _ => String::new(),
    }
}

fn plugin_row(plugin: &PluginStatus) -> String {
    let mut state = plugin.state.clone();
    state.retain(|_, value| !matches!(value, Value::Null | Value::List(_) | Value::Map(_)));
    let state = match &plugin.disabled {
        Some(why) => format!("disabled: {why}"),
        None => crate::show_state(&state),
    };
    format!(
        r#"<tr><td>{}<td>{}<td class="n">{:.1} ms<td class="n">{}<td class="n">{}<td class="state">{}
"#,
        Text(&plugin.name),
        Text(&plugin.source),
        plugin.usage.seconds * 1e3,
        ByteSize(plugin.usage.peak_memory),
        ByteSize(plugin.disk),
        Text(&state)
    )
}
