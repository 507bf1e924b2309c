//! Ranks as threads that take turns, so that what happens does not depend on the scheduler.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use callbox_core::{Group, TrainerError};

struct Table {
    turn: usize,
    /// Every message that each rank has sent.
    sent: Vec<Vec<Vec<u8>>>,
    has_left: Vec<bool>,
}

struct Seat {
    rank: usize,
    shared: Arc<(Mutex<Table>, Condvar)>,
}

impl Seat {
    fn await_turn(&self) -> MutexGuard<'_, Table> {
        let (table, changed) = &*self.shared;
        changed.wait_while(table.lock().unwrap(), |table| table.turn != self.rank).unwrap()
    }

    fn pass_turn(&self, mut table: MutexGuard<'_, Table>) {
        let count = table.sent.len();
        let mut others = (1..=count).map(|step| (self.rank + step) % count);
        table.turn = others.find(|&rank| !table.has_left[rank]).unwrap_or(self.rank);
        self.shared.1.notify_all();
    }
}

impl Group for Seat {
    fn rank(&self) -> u32 {
        self.rank as u32
    }

    fn ranks(&self) -> u32 {
        self.shared.0.lock().unwrap().sent.len() as u32
    }

    fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError> {
        let mut table = self.await_turn();
        let round = table.sent[self.rank].len();
        table.sent[self.rank].push(message.into());
        self.pass_turn(table);
        let table = self.await_turn();
        let messages: Option<_> = table.sent.iter().map(|sent| sent.get(round).cloned()).collect();
        messages.ok_or_else(|| std::io::Error::other("a rank has gone").into())
    }
}

/// Gives up a seat, also if its rank panics.
struct Leaving(Arc<Seat>);

impl Drop for Leaving {
    fn drop(&mut self) {
        let mut table = self.0.await_turn();
        table.has_left[self.0.rank] = true;
        self.0.pass_turn(table);
    }
}

/// Runs `work` on each rank, and returns the results by rank. Rank 0 is the calling thread.
pub fn on_ranks<T: Send>(count: usize, work: impl Fn(Arc<dyn Group>) -> T + Sync) -> Vec<T> {
    let table = Table { turn: 0, sent: vec![Vec::new(); count], has_left: vec![false; count] };
    let shared = Arc::new((Mutex::new(table), Condvar::new()));
    let play = |rank| {
        let seat = Leaving(Arc::new(Seat { rank, shared: shared.clone() }));
        drop(seat.0.await_turn());
        work(seat.0.clone())
    };
    std::thread::scope(|scope| {
        let play = &play;
        let others: Vec<_> = (1..count).map(|rank| scope.spawn(move || play(rank))).collect();
        let first = play(0);
        [first].into_iter().chain(others.into_iter().map(|other| other.join().unwrap())).collect()
    })
}
