//! A disk that takes a given number of training steps over each background write.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Condvar, Mutex};

use callbox_test_kit::large::Disk;

#[derive(Default)]
struct State {
    /// Goes up whenever the writes that are waiting may go on.
    releases: u64,
    steps: u64,
    is_dead: bool,
}

#[derive(Clone, Default)]
pub struct SlowDisk(Arc<(Mutex<State>, Condvar)>);

thread_local! {
    /// That of the rank on this thread.
    static MINE: RefCell<SlowDisk> = RefCell::default();
}

impl SlowDisk {
    /// Gives this thread's rank a new one, and returns what its trainer's writes must pass.
    pub fn install() -> Disk {
        MINE.set(Self::default());
        let (disk, trainer) = (MINE.with_borrow(Self::clone), std::thread::current().id());
        Arc::new(move || {
            let (state, changed) = &*disk.0;
            let state = state.lock().unwrap();
            let (then, is_background) = (state.releases, std::thread::current().id() != trainer);
            let is_held = |now: &mut State| is_background && now.releases == then && !now.is_dead;
            let is_dead = changed.wait_while(state, is_held).unwrap().is_dead;
            if is_dead { Err(io::Error::other("the machine has died")) } else { Ok(()) }
        })
    }

    pub fn note_step(steps_per_write: u64) {
        Self::change(|state| {
            state.steps += 1;
            state.releases += u64::from(state.steps.is_multiple_of(steps_per_write));
        });
    }

    /// No write that is waiting, or is yet to come, reaches the disk.
    pub fn die() {
        Self::change(|state| state.is_dead = true);
    }

    /// For `Options::wait`. A host that waits for a write is given it.
    pub fn wait(wait: &mut (dyn FnMut() + Send)) {
        let (disk, (done, is_done)) =
            (MINE.with_borrow(Self::clone), std::sync::mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let pause = std::time::Duration::from_micros(200);
                while is_done.recv_timeout(pause) == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
                {
                    disk.0.0.lock().unwrap().releases += 1;
                    disk.0.1.notify_all();
                }
            });
            wait();
            drop(done);
        });
    }

    fn change(change: impl FnOnce(&mut State)) {
        MINE.with_borrow(|disk| {
            change(&mut disk.0.0.lock().unwrap());
            disk.0.1.notify_all();
        });
    }
}
