//! The size and CRC-32C of each file in a folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use super::{Kind, Slot};
use crate::Result;
use crate::error::{IoContext, found};

/// Below this, a second thread costs more than it saves.
const OVERLAP_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    bytes: u64,
    pub crc32c: u32,
}

/// By relative path.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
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
            let paths = names.iter().map(|name| folder.path.join(name));
            paths.map(|path| sum(&path).to("read", &path)).collect()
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

    /// Takes over the sums of a subfolder that was copied unchanged.
    pub fn inherit(&mut self, other: &Self, subfolder: &Path) {
        let inside = other.0.iter().filter(|(name, _)| Path::new(name).starts_with(subfolder));
        self.0.extend(inside.map(|(name, sum)| (name.clone(), *sum)));
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().fold(0, |total, sum| total.saturating_add(sum.bytes))
    }

    /// What is wrong with the first file that does not match.
    pub fn find_damage(&self, folder: &Path) -> Result<Option<String>> {
        for (name, expected) in &self.0 {
            let path = folder.join(name);
            let problem = match found(sum(&path)).to("read", &path)? {
                None => "is missing",
                Some(actual) if actual.bytes != expected.bytes => "has the wrong size",
                Some(actual) if actual != *expected => "does not match its checksum",
                Some(_) => continue,
            };
            return Ok(Some(format!("{} {problem}", crate::printable(name))));
        }
        Ok(None)
    }
}

fn sum(path: &Path) -> io::Result<Sum> {
    Sum::of(File::open(path)?)
}

impl Sum {
    pub fn of(input: impl Read) -> io::Result<Self> {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        let bytes = io::copy(&mut BufReader::with_capacity(128 << 10, input), &mut digest)?;
        Ok(Self { bytes, crc32c: digest.finalize() as u32 })
    }
}
