//! Writes a large file that is not going to be read again soon.
//!
//! Each stretch starts for the disk as soon as it is written, so a sync has little left to wait
//! for. What has arrived leaves the kernel's cache, whose pages then serve the next stretch.

use std::fs::File;
use std::io::{self, Write};

use crc_fast::{CrcAlgorithm, Digest};

use super::Sum;

const STRETCH_BYTES: u64 = 8 << 20;
/// It fits the CPU's cache, so the bytes are summed while they are still there.
const CHUNK_BYTES: usize = 512 << 10;

pub struct BulkFile {
    file: File,
    digest: Digest,
    bytes: u64,
}

impl BulkFile {
    /// The file must be empty.
    pub fn new(file: File) -> Self {
        Self { file, digest: Digest::new(CrcAlgorithm::Crc32Iscsi), bytes: 0 }
    }

    /// The sum of all that has been written.
    pub fn sum(&self) -> Sum {
        Sum { bytes: self.bytes, crc32c: self.digest.finalize() as u32 }
    }
}

impl Write for BulkFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(&bytes[..bytes.len().min(CHUNK_BYTES)])?;
        self.digest.update(&bytes[..written]);
        let stretch = self.bytes / STRETCH_BYTES;
        self.bytes += written as u64;
        if self.bytes / STRETCH_BYTES > stretch {
            // This is only advice. An error of the disk is left for the sync to report.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{BulkFile, Sum, Write};

    #[test]
    fn the_file_has_the_bytes_and_their_sum() {
        let (file, mut bytes) = (tempfile::NamedTempFile::new().unwrap(), vec![0; 9_000_001]);
        fastrand::Rng::with_seed(0).fill(&mut bytes);
        let mut bulk = BulkFile::new(file.reopen().unwrap());
        bytes.chunks(700_001).for_each(|piece| bulk.write_all(piece).unwrap());
        assert!(std::fs::read(&file).unwrap() == bytes);
        assert_eq!(bulk.sum(), Sum::of_file(file.path()).unwrap());
    }
}
