//! Memory that a parent and its child share, through which long byte strings pass.
//!
//! A pipe moves them at a third of the speed of a copy, since its two ends take turns and it
//! allocates each page. Here one side fills a slot while the other empties an earlier one, and the
//! pipe carries only a byte for each slot that is ready. Neither side ever looks at bytes in the
//! window: it copies them out first, so the other cannot change them after a check.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;

const SLOTS: usize = 4;
const SLOT_BYTES: usize = 1 << 20;
const BYTES: usize = SLOTS * SLOT_BYTES;

pub struct Window(NonNull<u8>);

// SAFETY: the mapping belongs to this value, and to no thread.
unsafe impl Send for Window {}

impl Window {
    /// Makes one, with the file through which a child can open it.
    #[cfg(target_os = "linux")]
    pub fn create() -> io::Result<(Self, File)> {
        use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("callbox-window", flags)?);
        file.set_len(BYTES as u64)?;
        // A file that shrank would turn the parent's next copy into a fatal signal.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, file))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn create() -> io::Result<(Self, File)> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// For a child that is not yet confined. It keeps no descriptor.
    pub fn open(parent: u32, descriptor: i32) -> io::Result<Self> {
        let path = format!("/proc/{parent}/fd/{descriptor}");
        // Where /proc is of another namespace, the number may be a stranger's.
        if !std::fs::read_link(&path)?.to_string_lossy().starts_with("/memfd:callbox-window") {
            return Err(io::ErrorKind::NotFound.into());
        }
        Self::map(&File::options().read(true).write(true).open(path)?)
    }

    fn map(file: &File) -> io::Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start =
            unsafe { libc::mmap(anywhere, BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        start.map(Self).ok_or_else(io::Error::last_os_error)
    }

    /// Returns once the other side has taken all of it.
    pub fn send<'a>(
        &mut self,
        strings: impl Iterator<Item = &'a [u8]>,
        pipe: &mut (impl Read + Write),
    ) -> io::Result<()> {
        let mut sent = 0;
        for chunk in strings.flat_map(|string| string.chunks(SLOT_BYTES)) {
            if sent >= SLOTS {
                pipe.read_exact(&mut [0])?;
            }
            // SAFETY: a chunk fits in a slot, and nothing borrows from the window.
            unsafe { self.slot(sent).copy_from_nonoverlapping(chunk.as_ptr(), chunk.len()) };
            pipe.write_all(&[0])?;
            sent += 1;
        }
        pipe.read_exact(&mut [0; SLOTS][..sent.min(SLOTS)])
    }

    /// Fills buffers that have the lengths of what the other side sends.
    pub fn receive<'a>(
        &mut self,
        buffers: impl Iterator<Item = &'a mut [u8]>,
        pipe: &mut (impl Read + Write),
    ) -> io::Result<()> {
        for (count, chunk) in buffers.flat_map(|each| each.chunks_mut(SLOT_BYTES)).enumerate() {
            pipe.read_exact(&mut [0])?;
            // SAFETY: as above. A child that writes meanwhile only garbles its own bytes.
            unsafe { self.slot(count).copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len()) };
            pipe.write_all(&[0])?;
        }
        Ok(())
    }

    fn slot(&self, count: usize) -> *mut u8 {
        self.0.as_ptr().wrapping_add(count % SLOTS * SLOT_BYTES)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing borrows from it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), BYTES) };
    }
}
