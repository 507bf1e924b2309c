use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::turn::SILENCE;
use super::{Cache, Found};
use crate::{Error, Halt, Options};

fn open(dir: &Path) -> Cache {
    Cache::at(Some(dir.into()), &Options::default())
}

fn get(cache: &Cache, make: impl FnOnce() -> Result<Vec<u8>, Halt>) -> Result<Vec<u8>, Halt> {
    cache.get_or_make("entry", "testing", |entry| Ok(entry.read()), make).map(Found::into_bytes)
}

/// A lock belongs to an open file, so threads contend for it as processes do.
fn herd(size: usize, job: impl Fn() + Sync) {
    thread::scope(|scope| (0..size).for_each(|_| drop(scope.spawn(&job))));
}

fn lock_silently(dir: &Path) -> File {
    let lock = File::create(dir.join("lock-entry")).unwrap();
    lock.lock().unwrap();
    lock
}

#[test]
fn a_herd_makes_an_entry_once_however_long_that_takes() {
    let (dir, made) = (TempDir::new().unwrap(), AtomicUsize::new(0));
    herd(50, || {
        let slowly = || {
            made.fetch_add(1, SeqCst);
            thread::sleep(2 * SILENCE);
            Ok(b"code".into())
        };
        assert_eq!(get(&open(dir.path()), slowly).unwrap(), b"code");
    });
    assert_eq!(made.into_inner(), 1);
    assert_eq!(open(dir.path()).names().collect::<Vec<_>>(), ["entry"]);
}

#[test]
fn a_silent_holder_is_passed_over() {
    let dir = TempDir::new().unwrap();
    let (_suspended, started) = (lock_silently(dir.path()), Instant::now());
    assert_eq!(get(&open(dir.path()), || Ok(b"code".into())).unwrap(), b"code");
    assert!(started.elapsed() > SILENCE);
}

#[test]
fn work_that_fails_is_not_tried_by_one_job_after_another() {
    let dir = TempDir::new().unwrap();
    let (working, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
    herd(10, || {
        let failing = || {
            most.fetch_max(working.fetch_add(1, SeqCst) + 1, SeqCst);
            thread::sleep(Duration::from_millis(200));
            working.fetch_sub(1, SeqCst);
            Err(Halt::fault("broken"))
        };
        assert_eq!(get(&open(dir.path()), failing).unwrap_err().to_string(), "broken");
    });
    assert!(most.into_inner() > 2);
}

#[test]
fn a_wait_can_be_interrupted() {
    let dir = TempDir::new().unwrap();
    let _held = lock_silently(dir.path());
    let options = Options { interrupted: || true, ..Options::default() };
    let got = get(&Cache::at(Some(dir.path().into()), &options), || unreachable!());
    assert!(matches!(got, Err(Halt::Host(Error::Interrupted))));
}

#[test]
fn a_damaged_entry_is_made_again() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("entry"), "damaged").unwrap();
    assert_eq!(get(&open(dir.path()), || Ok(b"code".into())).unwrap(), b"code");
    assert_eq!(get(&open(dir.path()), || unreachable!()).unwrap(), b"code");
}

#[test]
fn a_cache_that_cannot_be_written_says_so_once() {
    let (dir, said) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    fs::write(dir.path().join("file"), "").unwrap();
    let heard = said.clone();
    let report = Arc::new(move |_, text: &str| heard.lock().unwrap().push(text.to_owned()));
    let options = Options { report, ..Options::default() };
    for _ in 0..2 {
        let cache = Cache::at(Some(dir.path().join("file/cache")), &options);
        assert_eq!(get(&cache, || Ok(b"code".into())).unwrap(), b"code");
    }
    let [warning] = &said.lock().unwrap()[..] else { panic!("not one warning") };
    assert!(warning.contains("cannot write to the cache") && warning.contains("file/cache"));
}
