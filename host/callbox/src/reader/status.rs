//! How a run stands, and what its folder holds.

use std::path::{Path, PathBuf};

use callbox_core::{
    Best, Condition, Error, Form, Map, Name, Position, Result, Stop, Usage, Verdict,
};
use callbox_store::checkpoint::Checkpoint;
use callbox_store::folder::{
    Layout, Ledger, LedgerLine, ModelRecord, PluginSummary, Summary, current_models, large,
};
use callbox_store::storage::Past;
use serde::Serialize;

use super::Source;
use super::places::Places;
use super::state::latest_states;

/// A model in a plugin's folder.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Model {
    /// The folder that the trainer wrote.
    pub path: PathBuf,
    /// What it is for.
    pub form: Form,
    /// The epoch in which it was saved.
    pub epoch: u64,
    /// The step at which it was saved.
    pub step: u64,
}

/// One of a run's checkpoints.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// What `rewind` and `fork` call it.
    pub number: u64,
    /// Its folder.
    pub path: PathBuf,
    /// When it was taken, in UTC.
    pub time: String,
    /// Where training would go on from.
    pub position: Position,
    /// Its size.
    pub bytes: u64,
}

impl CheckpointInfo {
    /// Whether every file in it matches its checksum.
    pub fn is_whole(&self) -> Result<bool> {
        Checkpoint::is_whole(self.path.clone())
    }
}

/// One of a run's plugins.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PluginStatus {
    /// Its name in the config.
    pub name: String,
    /// Its `use`.
    pub source: String,
    /// Its digest.
    pub sha256: String,
    /// Where its outputs are.
    pub folder: PathBuf,
    /// Its state at the end of training, or else at the newest checkpoint.
    pub state: Map,
    /// The models that it keeps, oldest first.
    pub models: Vec<Model>,
    /// The best evaluation that it had reported at the same moment.
    pub best: Option<Best>,
    /// Why it was disabled, if it was.
    pub disabled: Option<String>,
    /// Its time and memory.
    #[serde(flatten)]
    pub usage: Usage,
    /// The size of its folder.
    pub disk: u64,
}

/// What a run folder holds.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// How the run stands.
    pub condition: Condition,
    /// The process that is training it.
    pub holder: Option<String>,
    /// What it failed with.
    pub error: Option<String>,
    /// The last position that was recorded.
    pub position: Position,
    /// What all attempts had taken by then.
    pub seconds: f64,
    /// Those that it was last opened with.
    pub hyperparameters: Map,
    /// Why a plugin ended it.
    pub stop: Option<Stop>,
    /// What the latest resume found when it repeated an earlier attempt's work.
    pub verdict: Option<Verdict>,
    /// The best evaluation of the first plugin in the config that has reported one.
    pub best: Option<Best>,
    /// The model of that evaluation, or else any that a plugin has marked as best. It is of the same
    /// moment as the plugins' state: the end of training, or else the newest checkpoint.
    pub best_model: Option<PathBuf>,
    /// Oldest first. Their checksums are not checked.
    pub checkpoints: Vec<CheckpointInfo>,
    /// In the order of the config.
    pub plugins: Vec<PluginStatus>,
}

impl Status {
    /// Reads a run's folder or URL, also while the run is training. For a URL, the paths are URLs too.
    pub fn read(dir: impl AsRef<Path>) -> Result<Self> {
        Self::of(&Source::open(dir.as_ref())?)
    }

    pub(super) fn of(source: &Source) -> Result<Self> {
        let layout = &source.layout;
        let (mut checkpoints, mut newest) = (Vec::new(), None);
        for number in layout.checkpoint_numbers()? {
            let Some(checkpoint) = Checkpoint::read(layout.checkpoint(number), number)? else {
                continue;
            };
            let Checkpoint { path, manifest, sums, .. } = newest.insert(checkpoint);
            let (time, position) = (manifest.time.clone(), manifest.position);
            checkpoints.push(CheckpointInfo {
                number,
                path: source.shown(path.clone()),
                time,
                position,
                bytes: sums.bytes(),
            });
        }
        let stand_in = || newest.as_ref().map(|newest| Summary::of(&newest.manifest));
        let Some(mut summary) = Summary::read(layout)?.or_else(stand_in) else {
            let lacking = Layout::new(PathBuf::new()).summary();
            return Err(Error::Usage(format!(
                "{} is not a run folder: it has no {}",
                source.shown(layout.dir().into()).display(),
                lacking.display()
            )));
        };
        if let Some(newest) = &newest {
            summary = summary.caught_up(&newest.manifest);
        }
        let places = Places::of(source, &summary);
        if let Some(newest) = newest.as_ref().filter(|_| summary.states.is_none()) {
            for (name, plugin) in &mut summary.plugins {
                plugin.best = newest.manifest.plugins.get(name).and_then(|it| it.best.clone());
            }
        }
        let best = summary.plugins.values().find_map(|plugin| plugin.best.clone());
        let best_model = best_model(best.as_ref(), newest.as_ref(), &summary, layout);
        let recorded = || Some(newest.as_ref()?.manifest.identity.hyperparameters.clone());
        let hyperparameters = summary.hyperparameters.or_else(recorded).unwrap_or_default();
        let (mut states, large_file) = latest_states(summary.states, newest, layout);
        large::load_shown(&mut states, &large_file);

        let ledger = Ledger::read(layout)?;
        let plugin = |(name, summary): (String, PluginSummary)| {
            let state = states.swap_remove(&name).unwrap_or_default();
            PluginStatus::of(layout, &places, name, summary, state, &ledger)
        };
        let plugins = summary.plugins.into_iter().map(plugin).collect::<Result<_>>()?;
        let (condition, holder) = source.standing(summary.condition)?;
        Ok(Self {
            condition,
            holder,
            error: summary.error.filter(|_| condition != Condition::Running),
            position: summary.position,
            seconds: summary.seconds,
            hyperparameters,
            stop: summary.stop,
            verdict: summary.verdict,
            best,
            best_model: best_model.and_then(|path| places.model(&path)),
            checkpoints,
            plugins,
        })
    }
}

impl PluginStatus {
    fn of(
        layout: &Layout,
        places: &Places,
        name: String,
        summary: PluginSummary,
        state: Map,
        ledger: &[LedgerLine],
    ) -> Result<Self> {
        let PluginSummary { source, sha256, folder: stored, models, best, disabled, usage, .. } =
            summary;
        let folder = stored.locate(layout.dir());
        let saved = current_models(ledger.iter().filter(|line| line.folder == stored), &models);
        let model = |ModelRecord { name, form, epoch, step, .. }| {
            let path = places.model(&folder.path().join(name.as_str()))?;
            Some(Model { path, form, epoch, step })
        };
        let models = saved.into_iter().filter_map(|saved| model(saved.record)).collect();
        // A live run may remove a file between its being listed and measured.
        let size = folder.find(&Name::default())?.and_then(|slot| slot.measure().ok());
        let (disk, folder) = (size.map_or(0, |(bytes, _)| bytes), places.folder(folder.path()));
        Ok(Self { name, source, sha256, folder, state, models, best, disabled, usage, disk })
    }
}

/// Plugins may watch different metrics, so a model of the `best` evaluation comes before any other.
fn best_model(
    best: Option<&Best>,
    newest: Option<&Checkpoint>,
    summary: &Summary,
    layout: &Layout,
) -> Option<PathBuf> {
    let marked = |name: &String| match newest.filter(|_| summary.states.is_none()) {
        Some(newest) => marked_at_checkpoint(newest, name, layout),
        None => marked_now(&summary.plugins[name], layout),
    };
    // A plugin that reports no best holds weights for another purpose, such as undoing a spike.
    let held = |name: &String| summary.plugins[name].best.as_ref().and(held_weights(newest?, name));
    let first_among = |names: &[&String]| {
        let mut names = names.iter().copied();
        names.clone().find_map(marked).or_else(|| names.find_map(held))
    };
    let step = |best: Option<&Best>| best.map(|best| best.step);
    let (agreeing, others): (Vec<_>, Vec<_>) = (summary.plugins.keys())
        .partition(|name| step(summary.plugins[*name].best.as_ref()) == step(best));
    first_among(&agreeing).or_else(|| first_among(&others))
}

fn marked_now(plugin: &PluginSummary, layout: &Layout) -> Option<PathBuf> {
    let best = plugin.models.iter().find(|model| model.best)?;
    let path = plugin.folder.locate(layout.dir()).path().join(best.name.as_str());
    path.exists().then_some(path)
}

/// The best model as a resume would bring it back. If it has been replaced since, the journal has it.
fn marked_at_checkpoint(checkpoint: &Checkpoint, plugin: &str, layout: &Layout) -> Option<PathBuf> {
    let record = checkpoint.manifest.plugins.get(plugin)?;
    let best = &record.models.iter().find(|model| model.best)?.name;
    // A damaged entry is for a resume to report.
    let past = Past::read(layout.journal(), checkpoint.manifest.journal).ok()?;
    let folder = record.folder.locate(layout.dir());
    past.of(&folder, layout.dir()).locate(best).filter(|path| path.exists())
}

fn held_weights(checkpoint: &Checkpoint, plugin: &str) -> Option<PathBuf> {
    let held = checkpoint.manifest.plugins.get(plugin)?.held.as_ref()?;
    held.has_files().then(|| checkpoint.held_folder(plugin))
}
