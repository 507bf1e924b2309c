//! The local folder of a run that is kept in an object store.

use std::path::{Path, PathBuf};

use callbox_core::config::Url;
use callbox_core::process::random_id;
use callbox_core::text::sha256;
use callbox_core::{Communicator, Error, Name, Result, to_json};
use callbox_store::folder::{Layout, RunFolder};
use callbox_store::storage::{FORMAT, Folder, Slot, read_versioned};
use serde::{Deserialize, Serialize};

use super::chunks::ChunkLists;
use super::commit_store::CommitStore;

/// What makes a folder the copy of a URL.
#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    url: String,
    /// What commits call this folder. `None` until it is whole.
    source: Option<String>,
    /// That of the commits it was last in step with.
    #[serde(default)]
    lineage: Option<String>,
}

/// How the local folder stands to the store.
#[derive(PartialEq, Eq)]
pub enum Standing {
    /// The newest commit was made from it, so it is at least as new.
    Current,
    /// It holds a run that the store has lost.
    OnlyCopy,
    /// It is empty, or another machine has gone on since.
    Behind,
}

pub fn default_work_dir(url: &Url) -> Result<PathBuf> {
    let named = std::env::var_os("XDG_STATE_HOME").filter(|path| !path.is_empty());
    let state =
        named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let state =
        state.ok_or_else(|| Error::Config("there is no home folder; set `work_dir`".into()))?;
    Ok(state.join("callbox").join(&sha256(url.to_string().as_bytes())[..16]))
}

/// Refuses a folder that holds anything but a copy of this run. It changes nothing.
pub fn standing(layout: &Layout, commits: &CommitStore) -> Result<Standing> {
    let (url, dir) = (commits.url(), layout.dir().display());
    let Some(mark) = read_mark(layout, url)? else {
        if !contents(layout)?.is_empty() {
            return Err(Error::Config(format!(
                "{dir} is neither empty nor a copy of {url}; give `work_dir` a new folder"
            )));
        }
        return Ok(Standing::Behind);
    };
    let Some(source) = mark.source else { return Ok(Standing::Behind) };
    if commits.is_from(&source) {
        return Ok(Standing::Current);
    }
    if !layout.summary().exists() {
        return Ok(Standing::Behind);
    }
    if commits.is_empty() {
        return Ok(Standing::OnlyCopy);
    }
    match (mark.lineage.as_deref(), commits.lineage()) {
        (Some(ours), Some(theirs)) if ours != theirs => Err(Error::Resume(format!(
            "{url} now holds another run than its copy in {dir}, which may be the only one left of \
             that; move the folder away, or give `work_dir` a new one"
        ))),
        _ => Ok(Standing::Behind),
    }
}

/// Claims the run, and makes the folder at least as new as the store.
pub fn claim(
    run: &RunFolder,
    commits: &mut CommitStore,
    ranks: &Communicator,
) -> Result<ChunkLists> {
    commits.claim()?;
    let (layout, url) = (&run.layout, commits.url().clone());
    let standing = standing(layout, commits)?;
    let source = read_mark(layout, &url)?.and_then(|mark| mark.source).unwrap_or_else(random_id);
    let lineage = commits.lineage().map(String::from);
    let write_mark = |source| {
        let staged = run.lease.scratch()?;
        staged.write(&to_json(&Mark {
            format: FORMAT,
            url: url.to_string(),
            source,
            lineage: lineage.clone(),
        }))?;
        staged.sync()?;
        staged.move_to(&Slot::at(&layout.remote_mark())?)
    };
    let mut lists = ChunkLists::default();
    if standing == Standing::OnlyCopy {
        let dir = layout.dir().display();
        run.reporter.warn(&format!(
            "{url} no longer holds this run, so its copy in {dir} is used, and uploaded again"
        ));
    } else if standing == Standing::Behind {
        keep_later_files(run, commits)?;
        write_mark(None)?;
        let is_stale = |slot: &Slot| !layout.is_kept(&slot.path);
        contents(layout)?
            .into_iter()
            .filter(is_stale)
            .try_for_each(|slot| run.lease.throw_away(&slot))?;
        run.lease.finish_sweeping();
        lists = commits.download(layout.dir(), ranks, run.reporter.interrupted)?;
    }
    write_mark(Some(source.clone()))?;
    if standing != Standing::Current {
        commits.hand_to(&source)?;
    }
    Ok(lists)
}

/// Keeps what a user has put in a stale copy: any file that is newer than the run's last word, and
/// any at the top that the store lacks.
fn keep_later_files(run: &RunFolder, commits: &CommitStore) -> Result {
    let layout = &run.layout;
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    let Some(last_word) = modified(&layout.summary()).max(modified(&layout.audit())) else {
        return Ok(());
    };
    let mut later = Vec::new();
    for slot in Slot::at(layout.dir())?.children()? {
        if slot.path == layout.host() || layout.is_kept(&slot.path) {
            continue;
        }
        let is_unknown = slot.path.is_file() && commits.paths().all(|path| slot.name() != path);
        let files = slot
            .files()?
            .into_iter()
            .map(|file| callbox_store::storage::within(slot.name().as_ref(), file));
        let is_later = |file: &PathBuf| {
            let is_the_hosts = file.iter().any(|part| part.to_str().is_some_and(Name::is_reserved));
            !is_the_hosts && (is_unknown || modified(&layout.dir().join(file)) > Some(last_word))
        };
        later.extend(files.filter(is_later));
    }
    let reason = "is not in the store, which has a newer copy of the run";
    run.keep(&Folder::new(layout.dir().into()), &Name::default(), later, reason).map(drop)
}

fn read_mark(layout: &Layout, url: &Url) -> Result<Option<Mark>> {
    Ok(read_versioned::<Mark>(&layout.remote_mark())?.filter(|mark| mark.url == url.to_string()))
}

/// What the folder holds of a run, or of anything else.
fn contents(layout: &Layout) -> Result<Vec<Slot>> {
    let mut contents = Vec::new();
    for folder in [layout.dir().to_owned(), layout.host()].iter().filter(|folder| folder.is_dir()) {
        contents.extend(Slot::at(folder)?.children()?);
    }
    contents.retain(|slot| slot.path != layout.host() && !Layout::is_of_this_place(&slot.path));
    Ok(contents)
}
