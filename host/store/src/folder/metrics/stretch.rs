//! Cuts the metric log into stretches in which no row goes back, and reads their index.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use callbox_core::{IoContext, Result, found};
use serde::{Deserialize, Serialize};

use super::{Digest, Layout, Row};
use crate::storage::{FileEnd, JsonLines, Slot};

/// A stretch is full when it has both this many bytes and this many rows. A digest is as long as
/// several rows, so a log of very long rows needs the second bound to keep its index small.
pub const FULL_BYTES: u64 = 1 << 20;
pub const FULL_ROWS: u64 = 256;

#[derive(Serialize, Deserialize)]
pub struct Stretch {
    pub bytes: Range<u64>,
    pub digest: Digest,
}

/// A line of the index.
#[derive(Serialize, Deserialize)]
pub struct Indexed {
    pub stretch: Stretch,
    /// A rewind or a power cut changes the log and not the index. This tells if the line still holds.
    pub end: FileEnd,
}

pub struct LogFile {
    file: File,
    path: PathBuf,
}

impl LogFile {
    /// `None` if the run has logged nothing.
    pub fn open(layout: &Layout) -> Result<Option<Self>> {
        let path = layout.metrics();
        Ok(found(File::open(&path)).to("open", &path)?.map(|file| Self { file, path }))
    }

    /// The stretches in the index that still hold, from the log's start and without a gap.
    pub fn indexed(&self, layout: &Layout) -> Result<Vec<Stretch>> {
        let (mut stretches, slot) = (Vec::new(), Slot::at(&self.path)?);
        for Indexed { stretch, end } in JsonLines::read(&layout.metric_index())? {
            if stretch.bytes.start == end_of(&stretches) && end.is_in(&slot)? {
                stretches.push(stretch);
            }
        }
        Ok(stretches)
    }

    /// The stretches from `start` to the last row.
    pub fn scan(&self, start: u64) -> Result<Vec<Stretch>> {
        let (mut stretches, mut rows) = (Vec::<Stretch>::new(), 0);
        self.visit(start..u64::MAX, |row, _, end| {
            let has_room = |open: &&mut Stretch| {
                let is_full = rows >= FULL_ROWS && open.bytes.end - open.bytes.start >= FULL_BYTES;
                !is_full && open.digest.last.at() <= row.at()
            };
            if let Some(open) = stretches.last_mut().filter(has_room) {
                open.digest.add(row);
                open.bytes.end = end;
                rows += 1;
            } else {
                let bytes = end_of(&stretches).max(start)..end;
                stretches.push(Stretch { bytes, digest: Digest::of(row) });
                rows = 1;
            }
        })?;
        Ok(stretches)
    }

    /// Shows each line that makes sense: its row, its text, and where it ends in the file.
    pub fn visit(&self, bytes: Range<u64>, mut visit: impl FnMut(&Row<'_>, &str, u64)) -> Result {
        (&self.file).seek(SeekFrom::Start(bytes.start)).to("read", &self.path)?;
        let part = (&self.file).take(bytes.end.saturating_sub(bytes.start));
        let mut reader = BufReader::with_capacity(64 << 10, part);
        let (mut line, mut end) = (Vec::new(), bytes.start);
        while reader.read_until(b'\n', &mut line).to("read", &self.path)? > 0 {
            end += line.len() as u64;
            if let Ok(text) = str::from_utf8(line.trim_ascii_end())
                && let Ok(row) = serde_json::from_str(text)
            {
                visit(&row, text, end);
            }
            line.clear();
        }
        Ok(())
    }
}

pub fn end_of(stretches: &[Stretch]) -> u64 {
    stretches.last().map_or(0, |last| last.bytes.end)
}
