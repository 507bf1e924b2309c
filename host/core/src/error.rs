//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

/// The result of anything in this crate.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A failure. Its message is whole: it includes those of its sources.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The config, a policy, or a plugin's file or settings are wrong.
    #[error("{0}")]
    Config(String),

    /// A plugin failed.
    #[error("plugin `{plugin}` failed in {hook}: {failure}")]
    Plugin {
        /// Its name in the config.
        plugin: String,
        /// The function of the plugin that was running.
        hook: &'static str,
        /// What happened.
        #[source]
        failure: Failure,
    },

    /// The trainer failed.
    #[error("the trainer's `{call}` failed: {source}")]
    Trainer {
        /// The method that was called.
        call: &'static str,
        /// What it returned.
        source: Box<dyn std::error::Error + Send + Sync>,
    },

    /// The folder holds a run that cannot be resumed, or none where one is needed.
    #[error("{0}")]
    Resume(String),

    /// Another process has the run folder.
    #[error("{0}")]
    InUse(String),

    /// Records or a record file cannot be read or written as they are.
    #[error("{0}")]
    Data(String),

    /// A call came at the wrong time, or with a wrong argument.
    #[error("{0}")]
    Usage(String),

    /// The file system refused.
    #[error("cannot {action} {}: {source}", crate::text::printable(&path.to_string_lossy()))]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// The system's answer.
        source: io::Error,
    },

    /// An object store refused, or could not be reached.
    #[error("{0}")]
    Store(String),

    /// Another of the processes that train together failed.
    #[error("rank {rank} failed: {message}")]
    Rank {
        /// Which one.
        rank: u32,
        /// Its error.
        message: String,
    },

    /// The user interrupted the work. The run can be resumed.
    #[error("interrupted")]
    Interrupted,
}

/// How a plugin failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// It went past a limit.
    #[error("it went past its `{limit}` limit of {value} (`sandbox.{limit}`)")]
    Limit {
        /// The limit's key in the config.
        limit: &'static str,
        /// The limit's value, with its unit.
        value: String,
    },

    /// It reported an error, panicked or trapped.
    #[error("{0}")]
    Fault(String),

    /// One of its requests could not be carried out.
    #[error("cannot {request}: {source}")]
    Request {
        /// What it asked for.
        request: String,
        /// Why that failed.
        source: Box<Error>,
    },
}

/// Why the host broke off its work for a plugin.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Plugin(#[from] Failure),
    #[error(transparent)]
    Host(#[from] Error),
}

impl Halt {
    pub fn fault(message: impl AsRef<str>) -> Self {
        Failure::Fault(crate::text::printable_lines(message.as_ref())).into()
    }

    pub fn blame(self, plugin: &str, hook: &'static str) -> Error {
        match self {
            Self::Plugin(failure) => Error::Plugin { plugin: plugin.into(), hook, failure },
            Self::Host(error) => error,
        }
    }
}

pub trait IoContext<T> {
    fn to(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn to(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.into(), source })
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
