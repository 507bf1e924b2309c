//! Every path of the stored format. `docs/reference/run-folder.md` draws it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use callbox_core::paths::real_path;
use callbox_core::{Error, Name, Result};

use crate::storage::{Slot, numbered};

/// The host's own folder within a run folder.
const HOST: &str = Name::RESERVED;
const ATTEMPTS: &str = "attempts";
const CHECKPOINTS: &str = "checkpoints";
const COMMANDS: &str = "commands";
const REMOTE_MARK: &str = "remote.json";
const TRACKERS: &str = "tracker";
// No plugin's name has a dot, so these cannot start the name of a plugin's folder.
const RANK: &str = "rank.";
const EARLIER: &str = "earlier.";
const STAGE: &str = "stage.";
const KEPT: &str = "kept.";
const REWOUND: &str = "rewound.";

/// The entries of a checkpoint.
pub mod in_checkpoint {
    pub const MANIFEST: &str = "manifest.json";
    pub const STATES: &str = "callbacks.json";
    /// The values that are too large for that, if there are any.
    pub const LARGE_STATES: &str = "callbacks.bin";
    pub const SUMS: &str = "checksums.json";
    /// What the trainer's `save` wrote.
    pub const TRAINER: &str = "trainer";
    /// What its `save_local` wrote.
    pub const LOCAL: &str = "local";
    /// Each plugin's held weights are in a folder of its own in here.
    pub const HELD: &str = "held";
    /// An empty file, added later, which says that these weights gave a loss that was not finite.
    pub const SUSPECT: &str = "suspect";

    pub fn held(plugin: &str) -> String {
        format!("{HELD}/{plugin}")
    }
}

/// The objects of a run in an object store.
pub mod in_store {
    pub const COMMITS: &str = ".callbox/commits";
    pub const CHUNKS: &str = ".callbox/chunks";
    pub const PUBLISHED: &str = ".callbox/published.json";

    pub fn kept(number: u64, name: &str) -> String {
        format!("{}{number}/{name}", super::KEPT)
    }
}

/// One rank's run folder. Its path has no links in it.
#[derive(Debug, Clone)]
pub struct Layout(PathBuf);

impl Layout {
    pub fn new(dir: PathBuf) -> Self {
        Self(dir)
    }

    /// The local run folder that a user has named.
    pub fn of_existing(dir: &Path) -> Result<Self> {
        if dir.to_string_lossy().contains("://") {
            return Err(Error::Usage(
                "this needs a local run folder, and not a URL; give the run's `work_dir`".into(),
            ));
        }
        let layout = Self(real_path(dir)?);
        if !layout.host().is_dir() {
            return Err(Error::Usage(format!(
                "{} is not a run folder: it has no {HOST}",
                layout.0.display()
            )));
        }
        Ok(layout)
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn host(&self) -> PathBuf {
        self.0.join(HOST)
    }

    pub fn summary(&self) -> PathBuf {
        self.host().join("run.json")
    }

    /// The values of the state after `train-end` that are too large for the summary.
    pub fn large_states(&self) -> PathBuf {
        self.host().join(in_checkpoint::LARGE_STATES)
    }

    pub fn audit(&self) -> PathBuf {
        self.host().join("audit.jsonl")
    }

    pub fn metrics(&self) -> PathBuf {
        self.host().join("metrics.jsonl")
    }

    pub fn metric_index(&self) -> PathBuf {
        self.host().join("metrics.index.jsonl")
    }

    pub fn models(&self) -> PathBuf {
        self.host().join("models.jsonl")
    }

    pub fn attempts(&self) -> PathBuf {
        self.host().join(ATTEMPTS)
    }

    pub fn commands(&self) -> PathBuf {
        self.host().join(COMMANDS)
    }

    pub fn fork_origin(&self) -> PathBuf {
        self.host().join("fork.json")
    }

    pub fn journal(&self) -> PathBuf {
        self.host().join("journal")
    }

    pub fn checkpoint(&self, number: u64) -> PathBuf {
        self.host().join(CHECKPOINTS).join(format!("{number:08}"))
    }

    /// Oldest first.
    pub fn checkpoint_numbers(&self) -> Result<Vec<u64>> {
        numbered(&self.host().join(CHECKPOINTS), "")
    }

    pub fn logs(&self) -> PathBuf {
        self.host().join("logs")
    }

    /// The older and the newer half of a plugin's log.
    pub fn log(&self, plugin: &str) -> [PathBuf; 2] {
        [".older", ""].map(|half| self.logs().join(format!("{plugin}{half}.jsonl")))
    }

    pub fn trackers(&self) -> PathBuf {
        self.host().join(TRACKERS)
    }

    pub fn tracker(&self, plugin: &str) -> PathBuf {
        self.trackers().join(format!("{plugin}.jsonl"))
    }

    /// The file that makes this folder the local copy of a URL.
    pub fn remote_mark(&self) -> PathBuf {
        self.host().join(REMOTE_MARK)
    }

    /// The file that names this run to the URLs that it publishes outputs at.
    pub fn id(&self) -> PathBuf {
        self.host().join("id")
    }

    /// A plugin's folder, unless its config gives an `output_dir`.
    pub fn plugin(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The name of a rank's own subfolder, here and in an `output_dir`.
    pub fn rank_name(rank: u32) -> String {
        format!("{RANK}{rank}")
    }

    /// A rank's own run folder, given rank 0's.
    pub fn of_rank(&self, rank: u32) -> Self {
        if rank == 0 { self.clone() } else { Self(self.0.join(Self::rank_name(rank))) }
    }

    /// The rank that wrote a file, by its path within a run folder or a checkpoint: one in a rank's
    /// own folder, or a shard that is named `__<rank>_...` as torch.distributed.checkpoint does.
    pub fn rank_of(path: &Path) -> u32 {
        let by_folder = || path.iter().next()?.to_str()?.strip_prefix(RANK)?.parse().ok();
        let by_name =
            || path.file_name()?.to_str()?.strip_prefix("__")?.split_once('_')?.0.parse().ok();
        by_folder().or_else(by_name).unwrap_or(0)
    }

    /// The subfolders that ranks have made.
    pub fn rank_folders(&self) -> Result<Vec<PathBuf>> {
        let children = Slot::at(&self.0)?.children()?.into_iter().map(|slot| slot.path);
        Ok(children.filter(|path| self.is_rank_folder(path)).collect())
    }

    pub fn is_rank_folder(&self, path: &Path) -> bool {
        let name = path.strip_prefix(&self.0).ok().and_then(Path::to_str);
        name.and_then(|name| name.strip_prefix(RANK)).is_some_and(|it| it.parse::<u32>().is_ok())
    }

    /// Whether a path is a plugin's log, on any rank.
    pub fn is_log(path: &Path) -> bool {
        path.parent().is_some_and(|parent| parent.ends_with(Self::new(PathBuf::new()).logs()))
    }

    /// A run folder for a run that is moved aside.
    pub fn earlier(&self, number: u64) -> Self {
        Self(self.0.join(format!("{EARLIER}{number}")))
    }

    /// A run folder for a fit that a later one has gone on from. The first fit's is `stage.1`.
    pub fn stage(&self, stage: u64) -> Self {
        Self(self.0.join(format!("{STAGE}{}", stage.saturating_add(1))))
    }

    /// The folders of this stage and of those after it.
    pub fn stages_from(&self, first: u64) -> Result<Vec<PathBuf>> {
        let is_wanted = |slot: &Slot| {
            let number = slot.name().to_str().and_then(|name| name.strip_prefix(STAGE));
            number.and_then(|number| number.parse::<u64>().ok()).is_some_and(|it| it > first)
        };
        let children = if self.0.exists() { Slot::at(&self.0)?.children()? } else { Vec::new() };
        Ok(children.into_iter().filter(is_wanted).map(|slot| slot.path).collect())
    }

    /// A folder for what a rewind takes out of the run.
    pub fn rewound(&self, number: u64) -> Self {
        Self(self.0.join(format!("{REWOUND}{number}")))
    }

    /// A folder for files that the run did not write, and that were in its way.
    pub fn kept(&self, number: u64) -> PathBuf {
        self.0.join(format!("{KEPT}{number}"))
    }

    pub fn is_kept(&self, path: &Path) -> bool {
        let name = path.strip_prefix(&self.0).ok().and_then(Path::to_str);
        name.is_some_and(|name| name.starts_with(KEPT))
    }

    /// Whether a path is the manifest of one of this folder's checkpoints.
    pub fn is_manifest(&self, path: &Path) -> bool {
        path.ends_with(in_checkpoint::MANIFEST)
            && path.ancestors().nth(2) == Some(&self.host().join(CHECKPOINTS))
    }

    /// Whether a path is one of the host's own records that a reader of this folder needs.
    pub fn is_record(&self, path: &Path) -> bool {
        let is_json = path.extension().is_some_and(|kind| kind == "json" || kind == "jsonl");
        let is_in = |levels, folder: PathBuf| path.ancestors().nth(levels) == Some(&folder);
        is_json
            && (is_in(1, self.host())
                || is_in(1, self.journal())
                || is_in(2, self.host().join(CHECKPOINTS)))
    }

    /// Whether a path in a run is that of the plugins' large state, at the end or at a checkpoint.
    pub fn is_large_states(path: &Path) -> bool {
        let is_in_checkpoint = path.ancestors().nth(2).is_some_and(|it| it.ends_with(CHECKPOINTS));
        path.starts_with(HOST)
            && path.ends_with(in_checkpoint::LARGE_STATES)
            && (is_in_checkpoint || path.parent() == Some(HOST.as_ref()))
    }

    /// Whether the run that was in `original` is still there, so that this one is a copy of it.
    pub fn is_copy_of(&self, original: &Path) -> bool {
        let inode =
            |dir: &Path| dir.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
        original.is_absolute()
            && Self::new(original.into()).summary().exists()
            && inode(original) != inode(&self.0)
    }

    /// Whether a path belongs to the folder on this machine, and not to the run that is in it.
    pub fn is_of_this_place(path: &Path) -> bool {
        [ATTEMPTS, COMMANDS, REMOTE_MARK]
            .iter()
            .any(|name| path.ends_with(Path::new(HOST).join(name)))
    }

    /// Whether a path is a tracker's working file, which another machine has no use for.
    pub fn is_tracker_scratch(path: &Path) -> bool {
        path.parent().is_some_and(|parent| parent.ends_with(Path::new(HOST).join(TRACKERS)))
            && path.extension().is_none_or(|extension| extension != "jsonl")
    }

    /// Whether a path is inside some rank's checkpoint.
    pub fn is_in_checkpoint(path: &Path) -> bool {
        path.ancestors().any(|above| above.ends_with(Path::new(HOST).join(CHECKPOINTS)))
    }
}
