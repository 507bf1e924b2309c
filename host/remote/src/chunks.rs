//! Cuts files into chunks, so that what is sent is about what has changed.
//!
//! A log that has grown keeps its chunks and gains one for the new bytes. Runs of small chunks are
//! merged now and then, so that a commit's list stays short and each byte is sent only a few times.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use callbox_core::text::sha256;
use callbox_core::{IoContext, Result};
use crc_fast::{CrcAlgorithm, checksum};
use serde::{Deserialize, Serialize};

use super::pinned::{PinnedFiles, Stamp};
use super::store::CHUNK_BYTES;

/// A file's last chunks are merged once this many are of about one size.
const MERGED: usize = 32;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub start: u64,
    pub len: u64,
    pub digest: String,
    /// Quicker than the digest, for checking that a grown file still begins as it did.
    crc: u64,
}

impl Chunk {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        let crc = checksum(CrcAlgorithm::Crc32Iscsi, bytes);
        Self { start, len: bytes.len() as u64, digest: sha256(bytes), crc }
    }

    /// The chunk for a span of a file, and its bytes.
    pub fn cut(file: &File, span: Range<u64>, name: &str) -> Result<(Self, Vec<u8>)> {
        let bytes = read(file, span.start, span.end - span.start, name)?;
        Ok((Self::of(span.start, &bytes), bytes))
    }

    pub fn read(&self, file: &File, name: &str) -> Result<Vec<u8>> {
        read(file, self.start, self.len, name)
    }
}

/// The chunks of each file that has been read or downloaded, by its path.
#[derive(Default)]
pub struct ChunkLists(HashMap<String, (Stamp, Vec<Chunk>)>);

impl ChunkLists {
    pub fn of(&self, name: &str) -> &[Chunk] {
        &self.0[name].1
    }

    pub fn insert(&mut self, name: &str, stamp: Stamp, chunks: Vec<Chunk>) {
        self.0.insert(name.into(), (stamp, chunks));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[Chunk])> {
        self.0.iter().map(|(name, (_, chunks))| (name.as_str(), chunks.as_slice()))
    }

    pub fn stamps(&self) -> HashSet<Stamp> {
        self.0.values().map(|(stamp, _)| *stamp).collect()
    }

    /// Lists the chunks of the pinned files that are wanted, reading only those that have changed.
    pub fn update(&mut self, pinned: &PinnedFiles, is_wanted: impl Fn(&str) -> bool) -> Result {
        // A file keeps its stamp when it is renamed, or linked into the next checkpoint.
        let mut known: HashMap<_, _> = self.0.values().cloned().collect();
        let mut lists = Self::default();
        for (name, &(_, stamp)) in pinned.files.iter().filter(|(name, _)| is_wanted(name)) {
            let chunks = match known.get(&stamp) {
                Some(chunks) => chunks.clone(),
                None => {
                    let before = self.0.get(name).filter(|(old, _)| old.inode == stamp.inode);
                    cut(
                        &pinned.open(name)?,
                        stamp.len,
                        before.map_or(&[], |(_, chunks)| chunks),
                        name,
                    )?
                }
            };
            known.insert(stamp, chunks.clone());
            lists.insert(name, stamp, chunks);
        }
        *self = lists;
        Ok(())
    }
}

/// The chunks of a file's first `len` bytes, which start with those of `before` that still hold.
fn cut(file: &File, len: u64, before: &[Chunk], name: &str) -> Result<Vec<Chunk>> {
    let mut chunks = Vec::new();
    for chunk in &before[..worth_keeping(before)] {
        if chunk.start + chunk.len > len
            || checksum(CrcAlgorithm::Crc32Iscsi, &chunk.read(file, name)?) != chunk.crc
        {
            break;
        }
        chunks.push(chunk.clone());
    }
    let done = chunks.last().map_or(0, |chunk| chunk.start + chunk.len);
    for span in spans(done, len) {
        chunks.push(Chunk::cut(file, span, name)?.0);
    }
    Ok(chunks)
}

/// Where the chunks of a file's bytes from `start` to `end` lie.
pub fn spans(start: u64, end: u64) -> impl Iterator<Item = Range<u64>> {
    (start..end).step_by(CHUNK_BYTES as usize).map(move |at| at..end.min(at + CHUNK_BYTES))
}

/// How many chunks to keep. The rest are small, and are merged with the new bytes.
fn worth_keeping(chunks: &[Chunk]) -> usize {
    let mut total = 0;
    for (count, chunk) in
        (1..).zip(chunks.iter().rev().take_while(|chunk| chunk.len < CHUNK_BYTES / 2))
    {
        total += chunk.len;
        // A chunk is merged only into one many times its size, which bounds how often it is sent.
        if count >= MERGED && chunk.len * MERGED as u64 / 4 <= total {
            return chunks.len() - count;
        }
    }
    chunks.len()
}

fn read(file: &File, start: u64, len: u64, name: &str) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, start).to("read", name.as_ref())?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::FileExt;

    use super::cut;

    #[test]
    fn a_growing_log_is_sent_a_few_times_over_and_its_list_stays_short() {
        let mut file = tempfile::tempfile().unwrap();
        let (mut chunks, mut sent, mut longest) = (Vec::new(), 0, 0);
        for rows in 1..=2000 {
            writeln!(file, "{rows:099}").unwrap();
            let grown = cut(&file, rows * 100, &chunks, "log").unwrap();
            sent += grown
                .iter()
                .filter(|chunk| !chunks.contains(*chunk))
                .map(|chunk| chunk.len)
                .sum::<u64>();
            assert_eq!(grown.iter().map(|chunk| chunk.len).sum::<u64>(), rows * 100);
            longest = longest.max(grown.len());
            chunks = grown;
        }
        assert!(sent < 5 * 200_000 && longest < 100, "{sent} bytes, {longest} chunks");
    }

    #[test]
    fn a_file_that_was_changed_in_place_is_cut_again_from_there() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"first second", 0).unwrap();
        let chunks = cut(&file, 12, &cut(&file, 6, &[], "log").unwrap(), "log").unwrap();
        file.write_all_at(b"other!", 6).unwrap();
        let again = cut(&file, 12, &chunks, "log").unwrap();
        assert!(again[0] == chunks[0] && again[1].digest != chunks[1].digest);
    }
}
