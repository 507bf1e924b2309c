//! Syncing files to the disk, which a run that is about to be thrown away can do without.

use std::cell::Cell;
use std::fs::File;
use std::io;

thread_local!(static IS_THROWAWAY: Cell<bool> = const { Cell::new(false) });

/// Does some work whose run folders need not outlast a power cut, so that this thread waits for no
/// disk. They still survive a kill.
pub fn without_syncs<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_THROWAWAY.set(self.0);
        }
    }
    let _restore = Restore(IS_THROWAWAY.replace(true));
    work()
}

pub fn sync_all(file: &File) -> io::Result<()> {
    if IS_THROWAWAY.get() { Ok(()) } else { file.sync_all() }
}

pub fn sync_data(file: &File) -> io::Result<()> {
    if IS_THROWAWAY.get() { Ok(()) } else { file.sync_data() }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::OwnedFd;

    use super::{sync_all, without_syncs};

    #[test]
    fn syncs_are_left_out_only_during_the_work() {
        // A pipe cannot be synced, so an error shows that the call was made.
        let pipe = File::from(OwnedFd::from(std::io::pipe().unwrap().0));
        assert!(without_syncs(|| sync_all(&pipe)).is_ok());
        assert!(sync_all(&pipe).is_err());
    }
}
