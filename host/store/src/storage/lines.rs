//! A JSON Lines file that records what really happened, and so is never rolled back.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use callbox_core::process::timestamp;
use callbox_core::{IoContext, Result, found};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::{FORMAT, create_parent, sync_data};

/// A line, with the time at which it was written.
#[derive(Deserialize)]
pub struct Timed<T> {
    #[serde(deserialize_with = "parse_time")]
    pub time: SystemTime,
    #[serde(flatten)]
    pub line: T,
}

pub fn parse_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(<&str>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

pub struct JsonLines {
    file: File,
    path: PathBuf,
    pub len: u64,
}

impl JsonLines {
    pub fn open(path: &Path) -> Result<Self> {
        create_parent(path)?;
        let file =
            File::options().read(true).append(true).create(true).open(path).to("open", path)?;
        let len = file.metadata().to("open", path)?.len();
        let mut lines = Self { file, path: path.into(), len };
        // A kill may have cut the last line.
        let mut last = [b'\n'];
        lines.file.read_at(&mut last, len.saturating_sub(1)).to("read", path)?;
        if last != [b'\n'] {
            lines.append(b"\n")?;
        }
        Ok(lines)
    }

    /// The file in `slot`, which is opened there if it has not been.
    pub fn open_once(slot: &mut Option<Self>, path: impl FnOnce() -> PathBuf) -> Result<&mut Self> {
        Ok(match slot {
            Some(lines) => lines,
            unopened => unopened.insert(Self::open(&path())?),
        })
    }

    /// An object's line, which starts with the format and the time.
    pub fn line(fields: impl Serialize) -> Vec<u8> {
        #[derive(Serialize)]
        struct Line<T> {
            format: u32,
            time: String,
            #[serde(flatten)]
            fields: T,
        }
        let line = Line { format: FORMAT, time: timestamp(), fields };
        let mut line = serde_json::to_vec(&line).expect("a line is an object with text keys");
        line.push(b'\n');
        line
    }

    pub fn sync(&self) -> Result {
        sync_data(&self.file).to("sync", &self.path)
    }

    /// The lines that make sense. A missing file has none.
    pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
        Self::read_each(path, |parsed, _| parsed)
    }

    /// The same, each with its text and line end.
    pub fn read_with_text<T: DeserializeOwned>(path: &Path) -> Result<Vec<(T, Vec<u8>)>> {
        Self::read_each(path, |parsed, text| (parsed, [text, b"\n"].concat()))
    }

    /// The lines from the last one that `is_start` accepts, or all if it accepts none. It reads
    /// little more of the file than that.
    pub fn read_from_last<T: DeserializeOwned>(
        path: &Path,
        is_start: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let Some(file) = found(File::open(path)).to("open", path)? else { return Ok(Vec::new()) };
        let (len, mut window) = (file.metadata().to("read", path)?.len(), 4 << 10);
        loop {
            let start = len.saturating_sub(window);
            let mut tail = vec![0; (len - start) as usize];
            file.read_exact_at(&mut tail, start).to("read", path)?;
            // The window may begin inside a line.
            let lines = tail.split(|&byte| byte == b'\n').skip(usize::from(start > 0));
            let mut lines: Vec<T> =
                lines.filter_map(|it| serde_json::from_slice(it).ok()).collect();
            match lines.iter().rposition(&is_start) {
                Some(first) => return Ok(lines.split_off(first)),
                None if start == 0 => return Ok(lines),
                None => window *= 4,
            }
        }
    }

    fn read_each<T: DeserializeOwned, R>(path: &Path, keep: fn(T, &[u8]) -> R) -> Result<Vec<R>> {
        let file = found(File::open(path)).to("open", path)?;
        let mut kept = Vec::new();
        for line in file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')) {
            let line = line.to("read", path)?;
            kept.extend(serde_json::from_slice(&line).ok().map(|parsed| keep(parsed, &line)));
        }
        Ok(kept)
    }

    pub fn append(&mut self, line: &[u8]) -> Result {
        self.len += line.len() as u64;
        self.file.write_all(line).to("write", &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::JsonLines;

    #[test]
    fn the_end_of_a_log_is_read_from_any_line() {
        let (file, numbers) = (tempfile::NamedTempFile::new().unwrap(), 10_000..15_000_u32);
        std::fs::write(&file, String::from_iter(numbers.clone().map(|n| format!("{n}\n"))))
            .unwrap();
        let from =
            |is_start: &dyn Fn(&u32) -> bool| JsonLines::read_from_last(file.path(), is_start);
        for first in [14_999, 14_318, 14_317, 12_000, 10_000] {
            assert_eq!(from(&|&n| n <= first).unwrap(), Vec::from_iter(first..numbers.end));
        }
        assert_eq!(from(&|_| false).unwrap(), Vec::from_iter(numbers));
    }
}
