//! A plugin's tracker calls: a journal in the run folder, delivered in the background.

mod helper;
mod sender;
mod service;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use callbox_core::config::{Destination, PluginConfig, resolve};
use callbox_core::paths::real_path;
use callbox_core::plugin::{Tracker, TrackerCall, TrackerPlace, Trackers};
use callbox_core::process::random_id;
use callbox_core::text::printable;
use callbox_core::{
    Condition, Error, Halt, IoContext, Level, Options, Policy, Position, Result, Value, found,
};
use callbox_store::folder::Layout;
use callbox_store::storage::{JsonLines, read_versioned};
use serde::Deserialize;
use serde_json::json;

use sender::{Route, Sender};
use service::Service;

use crate::Status;

/// The setting that says where a service's key is.
const KEY_PATH: &str = "key_path";

#[derive(Deserialize)]
struct Header {
    id: String,
    destination: Option<String>,
    /// Whether the run's rows have gone to the service with their numbers from its first attempt
    /// on. Release 0.1.0 let W&B number them, repeats included, so its runs go on that way.
    #[serde(default)]
    numbered: bool,
}

impl Header {
    fn last(journal: &Path) -> Result<Option<Self>> {
        Ok(JsonLines::read(journal)?.pop())
    }
}

/// Opens trackers whose journals a Python program delivers.
pub struct JournalTrackers;

struct JournalTracker {
    journal: JsonLines,
    /// Until the first call is in the journal, since the program looks there for its options.
    unstarted: Option<Route>,
    sender: Option<Sender>,
    interrupted: fn() -> bool,
}

impl Trackers for JournalTrackers {
    fn check(
        &self,
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<Option<PathBuf>, String> {
        let Some(service) = config.sandbox.tracker.map(Service::at) else { return Ok(None) };
        for key in service.address_setting.into_iter().chain([KEY_PATH]) {
            if config.settings.contains_key(key) && config.trusted_setting(key).is_none() {
                let name = &config.name;
                let warning = format!("[{name}] `{key}` has no effect under `with`");
                options.reporter().about(name, Level::Warning, &warning);
            }
        }
        policy.check_tracker(&service.server(config))?;
        let Some(path) = key_path(config)? else { return Ok(None) };
        let is_file = path.extension().is_some_and(|extension| extension == "json");
        let file = if is_file { path } else { path.join("key.json") };
        let file = real_path(&file).map_err(|error| error.to_string())?;
        policy.check_input(&file).map(|()| Some(file))
    }

    /// Puts a line that describes the attempt in the journal, ahead of its calls.
    fn open(
        &self,
        config: &PluginConfig,
        TrackerPlace { run_dir, journal: path, continues }: TrackerPlace<'_>,
        options: &Options,
    ) -> Result<Box<dyn Tracker>> {
        let key_path = key_path(config).map_err(Error::Config)?;
        let earlier = Header::last(&path)?.filter(|_| continues);
        let service = config.sandbox.tracker.map(Service::at);
        let mut journal = JsonLines::open(&path)?;
        journal.append(&JsonLines::line(json!({
            "call": "attempt",
            "numbered": earlier.as_ref().is_none_or(|earlier| earlier.numbered),
            "id": earlier.map_or_else(random_id, |earlier| earlier.id),
            "destination": config.sandbox.tracker.map(Destination::name),
            "key_path": key_path.as_deref().map(Path::to_string_lossy),
            "folder": run_dir.file_name().unwrap_or_default().to_string_lossy(),
            "hyperparameters": options.hyperparameters,
            "cwd": std::env::current_dir().unwrap_or_default().to_string_lossy(),
            "variables": service.map(|it| it.variables(config)).unwrap_or_default(),
        })))?;

        let unstarted = service.map(|service| Route {
            plugin: config.name.clone(),
            journal: path,
            service,
            is_bystander: false,
            options: options.clone(),
        });
        let interrupted = options.interrupted;
        Ok(Box::new(JournalTracker { journal, unstarted, sender: None, interrupted }))
    }
}

impl Tracker for JournalTracker {
    fn append(
        &mut self,
        call: TrackerCall,
        values: &Value,
        Position { epoch, step, .. }: Position,
        admit: &mut dyn FnMut(u64) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let line = json!({ "call": call.name(), "epoch": epoch, "step": step, "values": values });
        let line = JsonLines::line(line);
        admit(self.journal.len + line.len() as u64)?;
        self.journal.append(&line)?;
        if let Some(route) = self.unstarted.take() {
            self.sender = Some(Sender::start(route, warn_of_undelivered)?);
        }
        Ok(())
    }

    fn sync(&self) -> Result {
        self.journal.sync()
    }

    fn close(&self) {
        self.sender.iter().for_each(Sender::close);
    }

    fn finish(self: Box<Self>, deadline: Instant) {
        if let Some(sender) = self.sender {
            // The sender has warned the user of any failure.
            let _ = sender.finish(deadline, self.interrupted);
        }
    }
}

fn key_path(config: &PluginConfig) -> Result<Option<PathBuf>, String> {
    let path = config.trusted_setting(KEY_PATH).and_then(Value::as_str);
    path.map(|path| resolve(&config.base, path)).transpose()
}

fn warn_of_undelivered(Route { plugin, options, .. }: &Route, problem: &str) {
    let warning =
        format!("[{plugin}] {problem}; the data waits in the run folder for `callbox sync`");
    options.reporter().about(plugin, Level::Warning, &warning);
}

/// What came of delivering one plugin's journal.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Delivery {
    /// The plugin's name in the config.
    pub plugin: String,
    /// The number of calls delivered, or why they were not.
    pub outcome: Result<u64, String>,
}

/// Delivers what is left in a run's tracker journals, also while the run is training.
pub fn sync(dir: impl AsRef<Path>, timeout: Duration, options: &Options) -> Result<Vec<Delivery>> {
    if dir.as_ref().to_string_lossy().contains("://") {
        return Err(Error::Usage("a URL cannot be synced; give the run's `work_dir`".into()));
    }
    let is_bystander = Status::read(&dir)?.condition == Condition::Running;
    let folder = Layout::new(dir.as_ref().into()).trackers();
    let mut deliveries = Vec::new();
    for entry in found(folder.read_dir()).to("list", &folder)?.into_iter().flatten() {
        let entry = entry.to("list", &folder)?;
        let (path, name) = (entry.path(), printable(&entry.file_name().to_string_lossy()));
        let Some(plugin) = name.strip_suffix(".jsonl") else { continue };
        let named = Header::last(&path)?.and_then(|header| header.destination);
        let Some(destination) = named.as_deref().and_then(Destination::named) else { continue };
        let calls = calls_left(&path)?;
        let mut outcome = Ok(calls);
        if calls > 0 {
            let (plugin, options) = (plugin.into(), options.clone());
            let interrupted = options.interrupted;
            let route = Route {
                plugin,
                journal: path,
                service: Service::at(destination),
                is_bystander,
                options,
            };
            let sender = Sender::start(route, |_, _| {})?;
            outcome = sender.finish(Instant::now() + timeout, interrupted).map(|()| calls);
        }
        deliveries.push(Delivery { plugin: plugin.into(), outcome });
    }
    deliveries.sort_by(|a, b| a.plugin.cmp(&b.plugin));
    Ok(deliveries)
}

/// The number of calls past the progress that the destination's program has recorded.
fn calls_left(journal: &Path) -> Result<u64> {
    #[derive(Deserialize)]
    struct Progress {
        bytes: u64,
    }
    #[derive(Deserialize)]
    struct Line {
        call: String,
    }
    let progress = read_versioned::<Progress>(&journal.with_extension("delivered"))?;
    let count = || {
        let mut file = File::open(journal)?;
        file.seek(io::SeekFrom::Start(progress.map_or(0, |progress| progress.bytes)))?;
        BufReader::new(file).split(b'\n').try_fold(0, |calls, line| {
            let is_call =
                serde_json::from_slice(&line?).is_ok_and(|Line { call }| call != "attempt");
            io::Result::Ok(calls + u64::from(is_call))
        })
    };
    count().to("read", journal)
}
