//! Commands for a live job, and its answers, as files in the run folder.
//!
//! The caller renames `<id>.ask` into place. The job takes it by renaming it to `<id>.taken`, and
//! replaces that with `<id>.answer`, which the caller reads and deletes. Until it is taken, the
//! caller can withdraw it by deleting it, and exactly one of the two wins.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use callbox_core::paths::read_bounded;
use callbox_core::process::random_id;
use callbox_core::text::printable;
use callbox_core::{Command, IoContext, Result, found, to_json};
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::storage::{FORMAT, create_dirs, parse_versioned, read_versioned};

const ASKED: &str = "ask";
const TAKEN: &str = "taken";
const ANSWERED: &str = "answer";
const MAX_BYTES: u64 = 4096;

#[derive(Serialize, Deserialize)]
struct Request {
    format: u32,
    command: Command,
    /// The token of the attempt that it is for, so that a relaunch does not obey it.
    attempt: String,
    user: String,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    format: u32,
    outcome: Result<String, String>,
}

/// A command that the job has taken, and owes an answer to.
pub struct Taken {
    id: String,
    pub command: Command,
    /// Who asked, by their own word and by the owner of the file.
    pub user: String,
}

#[derive(Clone)]
pub struct Mailbox(PathBuf);

impl Mailbox {
    pub fn new(layout: &Layout) -> Self {
        Self(layout.commands())
    }

    /// Returns the command's id.
    pub fn ask(&self, command: Command, attempt: String, user: String) -> Result<String> {
        create_dirs(&self.0)?;
        let id = random_id();
        self.put(&id, ASKED, &Request { format: FORMAT, command, attempt, user })?;
        Ok(id)
    }

    /// False if the job has taken it already.
    pub fn withdraw(&self, id: &str) -> bool {
        fs::remove_file(self.path(id, ASKED)).is_ok()
    }

    pub fn take_answer(&self, id: &str) -> Result<Option<Result<String, String>>> {
        let path = self.path(id, ANSWERED);
        let Some(Answer { outcome, .. }) = read_versioned(&path)? else { return Ok(None) };
        found(fs::remove_file(&path)).to("remove", &path)?;
        Ok(Some(outcome))
    }

    pub fn has_requests(&self) -> bool {
        !self.asked().is_empty()
    }

    /// Takes the commands for this attempt. A file that is anything else is deleted, since nothing
    /// that a caller leaves here may end training.
    pub fn take_requests(&self, attempt: &str) -> Vec<Taken> {
        let take = |id: String| {
            let path = self.path(&id, TAKEN);
            fs::rename(self.path(&id, ASKED), &path).ok()?;
            let bytes = read_bounded(&path, MAX_BYTES).ok().flatten().unwrap_or_default();
            let request = parse_versioned::<Request>(&bytes, &path).ok().flatten();
            let Some(request) = request.filter(|request| request.attempt == attempt) else {
                let _ = fs::remove_file(&path);
                return None;
            };
            let user = format!(
                "{} (uid {})",
                printable(&request.user),
                path.symlink_metadata().ok()?.uid()
            );
            Some(Taken { id, command: request.command, user })
        };
        self.asked().into_iter().filter_map(take).collect()
    }

    pub fn answer(&self, taken: &Taken, outcome: Result<String, String>) -> Result {
        self.put(&taken.id, ANSWERED, &Answer { format: FORMAT, outcome })?;
        let path = self.path(&taken.id, TAKEN);
        found(fs::remove_file(&path)).map(drop).to("remove", &path)
    }

    /// The ids of the commands that wait, oldest first.
    fn asked(&self) -> Vec<String> {
        let entries = self.0.read_dir().into_iter().flatten().flatten();
        let asked = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.strip_suffix(ASKED)?.strip_suffix('.')?.to_owned();
            Some((entry.metadata().ok()?.modified().ok()?, id))
        };
        let mut asked: Vec<_> = entries.filter_map(asked).collect();
        asked.sort_unstable();
        asked.into_iter().map(|(_, id)| id).collect()
    }

    fn put(&self, id: &str, kind: &str, contents: &impl Serialize) -> Result {
        let (staged, path) = (self.0.join(random_id()), self.path(id, kind));
        fs::write(&staged, to_json(contents))
            .and_then(|()| fs::rename(&staged, &path))
            .to("write", &path)
    }

    fn path(&self, id: &str, kind: &str) -> PathBuf {
        self.0.join(format!("{id}.{kind}"))
    }
}
