//! What a run's plugins have said, and what became of them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use callbox_core::text::{printable, suggest};
use callbox_core::{Error, Result};
use callbox_store::folder::{Layout, LogLine, PluginLog, Severity, Summary};
use callbox_store::storage::Timed;

use super::Source;

/// A line of a plugin's log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogRecord {
    /// The plugin's name in the config.
    pub plugin: String,
    /// The rank that it ran on.
    pub rank: u32,
    /// When the line was written.
    pub time: SystemTime,
    /// How much it matters.
    pub level: Severity,
    /// The epoch that it came in.
    pub epoch: u64,
    /// The step that it came at.
    pub step: u64,
    /// A stranger may have written this. An error has several lines.
    pub message: String,
}

/// The logs of one plugin of the run at a folder or URL, or of all, oldest line first.
pub fn logs(place: impl AsRef<Path>, plugin: Option<&str>) -> Result<Vec<LogRecord>> {
    let source = Source::open_with(place.as_ref(), |path, _| Layout::is_log(path))?;
    let root = Layout::of_existing(source.layout.dir())?;
    let summarized = Summary::read(&root)?.into_iter().flat_map(|it| it.plugins.into_keys());
    let (mut known, mut records) = (BTreeSet::from_iter(summarized), Vec::new());
    for folder in [root.dir().into()].into_iter().chain(root.rank_folders()?) {
        let rank = folder.strip_prefix(root.dir()).map_or(0, Layout::rank_of);
        let layout = Layout::new(folder);
        for name in PluginLog::names(&layout)? {
            if plugin.is_none_or(|wanted| wanted == name) {
                let record = |Timed { time, line }| {
                    let LogLine { level, epoch, step, message } = line;
                    LogRecord { plugin: name.clone(), rank, time, level, epoch, step, message }
                };
                records.extend(PluginLog::read(&layout, &name)?.into_iter().map(record));
            }
            known.insert(name);
        }
    }
    if let Some(unknown) = plugin.filter(|&wanted| !known.contains(wanted)) {
        let hint = suggest(unknown, known.iter().map(String::as_str));
        return Err(Error::Usage(printable(&format!("the run has no plugin `{unknown}`; {hint}"))));
    }
    records.sort_by_key(|record| record.time);
    Ok(records)
}
