//! Fetches a commit's files. Each rank takes those that it wrote, since one machine's network would
//! take too long over a sharded checkpoint.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use callbox_core::config::Url;
use callbox_core::{Communicator, Error, IoContext, Result};
use callbox_store::folder::Layout;
use serde::{Deserialize, Serialize};

use super::chunks::Chunk;
use super::commit_store::{damaged, fetch_chunk};
use super::parallel;
use super::store::{Objects, Store};

const TAG: &str = "fetch";
/// How many chunks are fetched at once, and so held in memory.
const FETCHED_TOGETHER: usize = 16;

/// The names of each file's chunks, by its path within `dir`, whose folders exist.
#[derive(Serialize, Deserialize)]
pub struct Download {
    pub dir: PathBuf,
    pub files: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fetched {
    /// The chunks that each file was written from.
    pub files: Vec<(String, Vec<Chunk>)>,
    /// The names of the chunks that are missing or damaged.
    pub lost: Vec<String>,
}

impl Download {
    /// For rank 0, while the others are in [`help_fetch`]. Returns what each has fetched.
    pub fn lead(
        &self,
        store: &dyn Objects,
        ranks: &Communicator,
        interrupted: fn() -> bool,
    ) -> Result<Vec<Fetched>> {
        ranks.announce(TAG, &Some(self))?;
        ranks.all_gather(TAG, self.fetch_share(store, ranks, interrupted))
    }

    fn fetch_share(
        &self,
        store: &dyn Objects,
        ranks: &Communicator,
        interrupted: fn() -> bool,
    ) -> Result<Fetched> {
        let mine = self.files.iter().filter(|(name, _)| ranks.owns(Layout::rank_of(name.as_ref())));
        let wanted: Vec<_> = mine.clone().flat_map(|(_, chunks)| chunks).collect();
        let mut batches = wanted.chunks(FETCHED_TOGETHER);
        let (mut arrived, mut fetched) = (Vec::new().into_iter(), Fetched::default());
        for (name, chunks) in mine {
            let path = self.dir.join(name);
            let mut file = File::create(&path).to("create", &path)?;
            let (mut written, mut start) = (Vec::new(), 0);
            for chunk in chunks {
                if interrupted() {
                    return Err(Error::Interrupted);
                }
                if arrived.len() == 0 {
                    let batch = batches.next().unwrap_or_default();
                    arrived = parallel::map(batch, |chunk| fetch_chunk(store, chunk))?.into_iter();
                }
                match arrived.next().flatten() {
                    Some((bytes, mut whole)) => {
                        file.write_all(&bytes).to("write", &path)?;
                        whole.start = start;
                        start += whole.len;
                        written.push(whole);
                    }
                    // The checkpoint's own checksums will show it, and the one before will be taken.
                    None if Layout::is_in_checkpoint(Path::new(name)) => {
                        fetched.lost.push(chunk.clone())
                    }
                    None => return Err(damaged(store.url(), name)),
                }
            }
            // Rank 0 syncs the whole folder, but cannot reach another machine's cache.
            if !ranks.is_leader() {
                file.sync_all().to("write", &path)?;
            }
            fetched.files.push((name.clone(), written));
        }
        Ok(fetched)
    }
}

/// For the other ranks, while rank 0 takes the run: fetches their share of any download.
pub fn help_fetch(url: &Url, ranks: &Communicator, interrupted: fn() -> bool) -> Result {
    while let Some(download) = ranks.broadcast(TAG, || Ok(None::<Download>))? {
        let store = Store::connect(url, Default::default());
        let fetched = store.and_then(|store| download.fetch_share(&store, ranks, interrupted));
        ranks.all_gather(TAG, fetched)?;
    }
    Ok(())
}

/// Lets the other ranks out of [`help_fetch`].
pub fn end_fetching(ranks: &Communicator) -> Result {
    ranks.announce(TAG, &None::<Download>)
}
