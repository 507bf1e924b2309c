//! What the embedding program, rather than the user's config, decides.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Table;
use crate::{Group, Map, Policy, Result};

/// How much a message matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// What the run itself is doing: where it resumed, and why it stops.
    Progress,
    /// What a plugin said, or why the host is taking a while.
    Info,
    /// Something that the user may need to act on.
    Warning,
}

/// Something that a plugin asked for, and that was carried out.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The plugin's name in the config.
    pub plugin: String,
    /// The epoch of the hook that asked.
    pub epoch: u64,
    /// The step of the hook that asked.
    pub step: u64,
    /// What it asked for, as in "save the model `best`".
    pub request: String,
}

type Observe = Arc<dyn Fn(Decision) + Send + Sync>;
type Report = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// Facts about the trainer and the process.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Whether epochs are boosting rounds.
    pub boosting: bool,
    /// The shape of the model. Resuming a checkpoint of another shape is an error.
    pub structure: Option<String>,
    /// Plugins can read these, and a resume warns of any that changed.
    pub hyperparameters: Map,
    /// The processes that train together, if there are several.
    pub group: Option<Arc<dyn Group>>,
    /// Narrows what plugins may do, on top of the machine's own policies.
    pub policy: Option<Policy>,
    /// Whether to catch SIGTERM and the config's `signals` while a plugin wants `terminate`.
    pub handle_signals: bool,
    /// Takes each message for the user. It is never called from inside a hook, but may be from
    /// another thread. The default prints to standard error.
    pub report: Report,
    /// Takes each decision, as it is carried out.
    pub observe: Option<Observe>,
    /// Polled during a long hook or wait. Returning true ends it with [`crate::Error::Interrupted`].
    pub interrupted: fn() -> bool,
    /// The Python that has `componentize-py` and the trackers' SDKs. `CALLBOX_PYTHON` overrides
    /// it, and the default is `python3` on the `PATH`.
    pub python: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            boosting: false,
            structure: None,
            hyperparameters: Map::new(),
            group: None,
            policy: None,
            handle_signals: false,
            report: Arc::new(|level, message| {
                let label = if level == Level::Warning { "warning: " } else { "" };
                // A closed standard error must not end training.
                let _ = writeln!(std::io::stderr(), "callbox: {label}{message}");
            }),
            observe: None,
            interrupted: || false,
            python: None,
        }
    }
}

impl Options {
    /// Sets those of `boosting`, `structure`, `hyperparameters`, `handle_signals` and `policy` (a
    /// file's path) that `keys` gives.
    pub fn with_keys(mut self, keys: Map) -> Result<Self> {
        let policy = Table::read_map(keys, |table| {
            self.boosting = table.flag("boosting")?.unwrap_or(self.boosting);
            self.handle_signals = table.flag("handle_signals")?.unwrap_or(self.handle_signals);
            self.structure = table.text("structure")?.or(self.structure.take());
            self.hyperparameters.extend(table.table("hyperparameters")?.rest()?);
            table.path("policy")
        })?;
        self.policy = policy.map(Policy::from_file).transpose()?.or(self.policy);
        Ok(self)
    }

    /// This process's rank, and the number of ranks.
    pub(crate) fn place(&self) -> (u32, u32) {
        self.group.as_ref().map_or((0, 1), |group| (group.rank(), group.ranks()))
    }

    pub(crate) fn python(&self) -> PathBuf {
        let named = std::env::var_os("CALLBOX_PYTHON").filter(|path| !path.is_empty());
        named.map(PathBuf::from).or(self.python.clone()).unwrap_or("python3".into())
    }

    pub(crate) fn progress(&self, message: &str) {
        if self.place().0 == 0 {
            (self.report)(Level::Progress, message);
        }
    }

    pub(crate) fn info(&self, message: &str) {
        (self.report)(Level::Info, message);
    }

    pub(crate) fn warn(&self, message: &str) {
        (self.report)(Level::Warning, message);
    }
}
