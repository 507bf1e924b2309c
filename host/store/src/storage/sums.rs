//! The size and CRC-32C of each file in a folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use callbox_core::{IoContext, Result, found};
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use super::{Kind, Slot, within};

/// Below this, a second thread costs more than it saves.
const OVERLAP_BYTES: u64 = 8 << 20;

/// A large file is summed in parts of at least this size, side by side.
const PART_BYTES: u64 = 8 << 20;
/// More threads than this only wait for the memory or the disk.
const MAX_PARTS: u64 = 8;
/// It fits the CPU's cache, so the bytes are summed while they are still there.
const BUFFER_BYTES: usize = 128 << 10;

/// How much of a file's end is checked, which keeps the check of a long log quick.
const END_BYTES: u64 = 16 << 10;

/// Where a file ended, and a checksum of what came just before. An edit that adds or removes text
/// anywhere earlier moves that, so this tells whether the file can still be cut there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileEnd {
    pub bytes: u64,
    /// `None` if only the length is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tail: Option<u32>,
}

impl FileEnd {
    /// The end of what is in a slot, if that is a file.
    pub fn of(slot: &Slot) -> Result<Option<Self>> {
        let Some(Kind::File(bytes)) = slot.kind()? else { return Ok(None) };
        Self::at(slot, bytes).map(Some)
    }

    /// Whether a file is the one that ended so, perhaps with more after.
    pub fn is_in(&self, slot: &Slot) -> Result<bool> {
        let is_long_enough = matches!(slot.kind()?, Some(Kind::File(len)) if len >= self.bytes);
        Ok(is_long_enough && (self.tail.is_none() || Self::at(slot, self.bytes)? == *self))
    }

    /// The end that a file would have if it were cut to `bytes`.
    pub(crate) fn at(slot: &Slot, bytes: u64) -> Result<Self> {
        let mut tail = vec![0; bytes.min(END_BYTES) as usize];
        let start = bytes - tail.len() as u64;
        slot.open_to_read()?.read_exact_at(&mut tail, start).to("read", &slot.path)?;
        Ok(Self { bytes, tail: Some(crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &tail) as u32) })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub bytes: u64,
    pub crc32c: u32,
}

/// By relative path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sums(BTreeMap<String, Sum>);

impl Sums {
    /// Makes a folder durable and, while the disk is busy, sums the files not already summed.
    pub fn seal(&mut self, folder: &Slot) -> Result {
        let (mut names, mut bytes) = (Vec::new(), 0);
        folder.walk(&mut |slot, kind| {
            let name = slot.path.strip_prefix(&folder.path).ok().and_then(Path::to_str);
            let name =
                name.ok_or(io::Error::other("its name is not UTF-8")).to("record", &slot.path)?;
            if let (Kind::File(len), false) = (kind, self.0.contains_key(name)) {
                names.push(name.to_owned());
                bytes += len;
            }
            Ok(())
        })?;
        let sum_all = || -> Result<Vec<_>> {
            let paths = names.iter().map(|name| within(&folder.path, name));
            paths.map(|path| Sum::of_file(&path).to("read", &path)).collect()
        };
        let sums = std::thread::scope(|scope| {
            let spawn = || std::thread::Builder::new().spawn_scoped(scope, sum_all).ok();
            let helper = (bytes >= OVERLAP_BYTES).then(spawn).flatten();
            folder.sync()?;
            helper.and_then(|helper| helper.join().ok()).unwrap_or_else(sum_all)
        })?;
        self.0.extend(names.into_iter().zip(sums));
        Ok(())
    }

    /// The sums of the files in a subfolder, relative to it.
    pub fn of_subfolder(&self, subfolder: &str) -> Self {
        let prefix = format!("{subfolder}/");
        let inside =
            |(name, sum): (&String, &Sum)| Some((name.strip_prefix(&prefix)?.into(), *sum));
        Self(self.0.iter().filter_map(inside).collect())
    }

    /// Takes over the sums of a folder that was copied unchanged to a subfolder.
    pub fn inherit(&mut self, subfolder: &str, other: Self) {
        self.0.extend(other.0.into_iter().map(|(name, sum)| (format!("{subfolder}/{name}"), sum)));
    }

    pub fn insert(&mut self, name: &str, sum: Sum) {
        self.0.insert(name.into(), sum);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Sum)> {
        self.0.iter().map(|(name, sum)| (name.as_str(), *sum))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().fold(0, |total, sum| total.saturating_add(sum.bytes))
    }

    /// What is wrong with the first file that `is_checked` accepts and that does not match.
    pub fn find_damage(
        &self,
        folder: &Path,
        is_checked: impl Fn(&Path) -> bool,
    ) -> Result<Option<String>> {
        for (name, expected) in self.0.iter().filter(|(name, _)| is_checked(name.as_ref())) {
            let path = folder.join(name);
            let problem = match found(Sum::of_file_on_all_cores(&path)).to("read", &path)? {
                None => "is missing",
                Some(actual) if actual.bytes != expected.bytes => "has the wrong size",
                Some(actual) if actual != *expected => "does not match its checksum",
                Some(_) => continue,
            };
            return Ok(Some(format!("{} {problem}", callbox_core::text::printable(name))));
        }
        Ok(None)
    }
}

impl Sum {
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }

    /// The same, for a caller that has nothing else to do with the cores.
    fn of_file_on_all_cores(path: &Path) -> io::Result<Self> {
        let len = path.metadata()?.len();
        if len < 2 * PART_BYTES {
            return Self::of_file(path);
        }
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        Self::of_parts(path, len, (len / PART_BYTES).min(cores).min(MAX_PARTS))
    }

    fn of_parts(path: &Path, len: u64, count: u64) -> io::Result<Self> {
        let size = len.div_ceil(count);
        let part = |number: u64| {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(number * size))?;
            Self::of(file.take(size))
        };
        std::thread::scope(|scope| {
            let spawn = |number| {
                let helper = std::thread::Builder::new().spawn_scoped(scope, move || part(number));
                (number, helper.ok())
            };
            let helpers: Vec<_> = (1..count).map(spawn).collect();
            helpers.into_iter().try_fold(part(0)?, |sum, (number, helper)| {
                let next = helper.and_then(|helper| helper.join().ok());
                Ok(sum.followed_by(next.unwrap_or_else(|| part(number))?))
            })
        })
    }

    fn followed_by(self, next: Self) -> Self {
        let (first, second) = (self.crc32c.into(), next.crc32c.into());
        let crc = crc_fast::checksum_combine(CrcAlgorithm::Crc32Iscsi, first, second, next.bytes);
        Self { bytes: self.bytes + next.bytes, crc32c: crc as u32 }
    }

    pub fn of(input: impl Read) -> io::Result<Self> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let bytes = io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, input), &mut digest)?;
        Ok(Self { bytes, crc32c: digest.finalize() as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::Sum;

    #[test]
    fn a_file_has_the_same_sum_in_any_number_of_parts() {
        let (file, mut bytes) = (tempfile::NamedTempFile::new().unwrap(), vec![0; 100_003]);
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        std::fs::write(&file, &bytes).unwrap();
        for count in 1..=8 {
            let sum = Sum::of_parts(file.path(), bytes.len() as u64, count).unwrap();
            assert_eq!(sum, Sum::of(&bytes[..]).unwrap(), "{count}");
        }
    }
}
