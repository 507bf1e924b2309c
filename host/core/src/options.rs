//! What the embedding program, rather than the user's config, decides.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Table;
use crate::plugin::Objects;
use crate::reporter::PluginReport;
use crate::{Decision, Group, Level, Map, Policy, Report, Reporter, Result};

type Observe = Arc<dyn Fn(Decision) + Send + Sync>;

/// Facts about the trainer and the process.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether epochs are boosting rounds.
    pub boosting: bool,
    /// Whether the loop reports an epoch's end only if the epoch had all its batches, and decides
    /// for itself where to go on after a resume, as a framework does. Boosting implies it.
    pub whole_epochs: bool,
    /// The trainer's framework, such as `keras`. Plugins can read it.
    pub framework: Option<String>,
    /// The shape of the model. Resuming a checkpoint of another shape is an error.
    pub structure: Option<String>,
    /// Plugins can read these, and a resume warns of any that changed.
    pub hyperparameters: Map,
    /// The names of the hyperparameters that shape the model. A run that had other values for them
    /// is refused, unless the config's `resume` is "anyway".
    pub shaping: Vec<String>,
    /// The names in `shaping` whose change the trainer makes take effect, such as the learning rate.
    /// Only a finished run is refused for these. `Run::changed_settings` says which have changed.
    pub adjustable: Vec<String>,
    /// More that tells one fit from another, such as a digest of the data. Each counts as a shaping
    /// hyperparameter if the earlier run has it too, and may be a map of its parts by their paths.
    /// Plugins do not see these.
    pub details: Map,
    /// Like `details`, for what may change while a run goes on, such as the script's code. Only a
    /// finished run is refused for these.
    pub loose_details: Map,
    /// How many earlier fits in this folder the fit goes on from, for a trainer that can tell. A fit
    /// of a later stage keeps the model that it has, and loads no checkpoint of an earlier stage.
    pub stage: Option<u64>,
    /// The epoch at which such a fit starts. If it counts on, so do the run and its outputs.
    pub first_epoch: u64,
    /// What `{fit}` stands for in the config's folders, so that each fit of a search has its own.
    pub fit: Option<String>,
    /// Whether the trainer will call `Run::declare_direction`. If so, a metric whose
    /// direction is unknown is refused at its first value, and not before training.
    pub declares_directions: bool,
    /// Opens the run only to announce events outside training, such as those of a test. Nothing is
    /// resumed, and the run's standing does not change.
    #[doc(hidden)]
    pub visit: Option<Visit>,
    /// The processes that train together, if there are several.
    pub group: Option<Arc<dyn Group>>,
    /// Narrows what plugins may do, on top of the machine's own policies.
    pub policy: Option<Policy>,
    /// Whether to catch SIGTERM and the config's `signals` while a plugin wants `terminate`.
    pub handle_signals: bool,
    /// Takes each message for the user. It is never called from inside a hook, but may be from
    /// another thread. The default prints to standard error.
    pub report: Report,
    /// If set, takes the place of `report` for a message from or about a plugin. It gets the
    /// plugin's name first.
    pub report_plugin: Option<PluginReport>,
    /// Takes each decision, as it is carried out.
    pub observe: Option<Observe>,
    /// Polled during a long hook or wait. Returning true ends it with [`crate::Error::Interrupted`].
    pub interrupted: fn() -> bool,
    /// Calls its argument once, which waits for another thread. A runtime with a global lock lets go
    /// of that meanwhile, since the other thread may need it.
    pub wait: fn(&mut (dyn FnMut() + Send)),
    /// The Python that has `componentize-py` and the trackers' SDKs. `CALLBOX_PYTHON` overrides
    /// it, and the default is `python3` on the `PATH`.
    pub python: Option<PathBuf>,
    /// The folder of the Python package `callbox_plugin`, which Python plugins import. The default
    /// is the copy that is built into the host.
    pub python_sdk: Option<PathBuf>,
    /// The program that isolated plugins run in, and its first arguments: one of this same build
    /// that calls `serve_if_sandbox`. `CALLBOX_SANDBOX` overrides it. The default is the
    /// `callbox` command, beside this program or library or on the `PATH`.
    pub sandbox_command: Vec<OsString>,
    /// What plugins reach through handles. Only the Python package has any.
    #[doc(hidden)]
    pub objects: Option<Arc<dyn Objects>>,
}

/// What a run needs for events outside training. Its ranks have nothing to agree on there, so each
/// opens the run without a group.
#[doc(hidden)]
#[derive(Clone)]
pub struct Visit {
    /// The plugins' states by their names.
    pub states: Map,
    pub rank: u32,
    pub ranks: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            boosting: false,
            whole_epochs: false,
            framework: None,
            structure: None,
            hyperparameters: Map::new(),
            shaping: Vec::new(),
            adjustable: Vec::new(),
            details: Map::new(),
            loose_details: Map::new(),
            stage: None,
            first_epoch: 0,
            fit: None,
            declares_directions: false,
            visit: None,
            group: None,
            policy: None,
            handle_signals: false,
            report: Arc::new(|level, message| {
                let label = if level == Level::Warning { "warning: " } else { "" };
                // A closed standard error must not end training.
                let _ = writeln!(std::io::stderr(), "callbox: {label}{message}");
            }),
            report_plugin: None,
            observe: None,
            interrupted: || false,
            wait: |wait| wait(),
            python: None,
            python_sdk: None,
            sandbox_command: Vec::new(),
            objects: None,
        }
    }
}

impl Options {
    /// Sets the fields that `keys` names, of those that are plain data. `policy` is a file's path.
    pub fn with_keys(mut self, keys: Map) -> Result<Self> {
        let policy = Table::read_map(keys, |table| {
            self.boosting = table.flag("boosting")?.unwrap_or(self.boosting);
            self.whole_epochs = table.flag("whole_epochs")?.unwrap_or(self.whole_epochs);
            self.handle_signals = table.flag("handle_signals")?.unwrap_or(self.handle_signals);
            self.framework = table.text("framework")?.or(self.framework.take());
            self.structure = table.text("structure")?.or(self.structure.take());
            self.hyperparameters.extend(table.table("hyperparameters")?.rest()?);
            for (key, names) in
                [("shaping", &mut self.shaping), ("adjustable", &mut self.adjustable)]
            {
                names.extend(table.list(key, |name| Ok(name.to_owned()))?.unwrap_or_default());
            }
            self.details.extend(table.table("details")?.rest()?);
            self.loose_details.extend(table.table("loose_details")?.rest()?);
            self.stage = table.count("stage")?.or(self.stage);
            self.first_epoch = table.count("first_epoch")?.unwrap_or(self.first_epoch);
            self.fit = table.text("fit")?.or(self.fit.take());
            self.declares_directions |= table.flag("declares_directions")?.unwrap_or(false);
            table.path("policy")
        })?;
        self.policy = policy.map(Policy::from_file).transpose()?.or(self.policy);
        Ok(self)
    }

    /// This process's rank, and the number of ranks.
    #[doc(hidden)]
    pub fn rank_and_ranks(&self) -> (u32, u32) {
        let alone = self.visit.as_ref().map_or((0, 1), |visit| (visit.rank, visit.ranks));
        self.group.as_ref().map_or(alone, |group| (group.rank(), group.ranks()))
    }

    #[doc(hidden)]
    pub fn python(&self) -> PathBuf {
        let named = std::env::var_os("CALLBOX_PYTHON").filter(|path| !path.is_empty());
        named.map(PathBuf::from).or(self.python.clone()).unwrap_or("python3".into())
    }

    #[doc(hidden)]
    pub fn reporter(&self) -> Reporter {
        let is_leader = self.rank_and_ranks().0 == 0;
        Reporter {
            report: self.report.clone(),
            report_plugin: self.report_plugin.clone(),
            interrupted: self.interrupted,
            wait: self.wait,
            is_leader,
        }
    }

    #[doc(hidden)]
    pub fn info(&self, message: &str) {
        (self.report)(Level::Info, message);
    }

    #[doc(hidden)]
    pub fn warn(&self, message: &str) {
        (self.report)(Level::Warning, message);
    }
}
