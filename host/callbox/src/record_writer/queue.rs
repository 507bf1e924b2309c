//! Hands the plugin's requests to the sink, on a second thread if there is a core for one. The
//! checksums and the kernel take nearly as long as the plugin does, and then run beside it.

use std::io;
use std::num::NonZeroUsize;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use callbox_core::plugin::{FileRequest, Output, Request};
use callbox_core::{IoContext, Result};
use callbox_records::Workers;

use super::sink::Sink;

const THREAD: &str = "callbox-write";
/// How many requests may be with the thread while the plugin encodes. Each holds a buffer, and the
/// pages of a new buffer cost more than a deeper queue would gain.
const DEPTH: usize = 3;

pub struct Queue {
    sink: Arc<Mutex<Sink>>,
    threads: Option<NonZeroUsize>,
    submitted: u64,
    thread: Option<Thread>,
}

struct Thread {
    requests: Sender<Request>,
    /// Each request comes back, so that its buffer is used again and its data freed by the caller.
    done: Receiver<Result<Request>>,
    handle: JoinHandle<()>,
    in_flight: usize,
    /// Whether a request in flight may point into the caller's data.
    is_borrowing: bool,
}

impl Queue {
    pub fn new(sink: Sink) -> Self {
        Self { sink: Arc::new(sink.into()), threads: None, submitted: 0, thread: None }
    }

    pub fn set_threads(&mut self, threads: NonZeroUsize) {
        self.threads = Some(threads);
        self.sink().set_workers(Workers::new(Some(threads)));
    }

    /// Has a request carried out, now or later. An error may be that of an earlier request.
    pub fn submit(&mut self, mut request: Request, output: &mut Output) -> Result {
        self.submitted += 1;
        // A small file is one write and its end, which a thread would only delay.
        if self.submitted == 2 && matches!(request, Request::File(_, FileRequest::WriteRecords(..)))
        {
            self.thread = self.start_thread();
            output.defers_checksums = self.thread.is_some();
        }
        let Some(thread) = &mut self.thread else {
            self.sink().carry_out(&mut request)?;
            output.recycle(request);
            return Ok(());
        };
        if let Request::File(_, FileRequest::WriteRecords(_, frames)) = &request {
            thread.is_borrowing |= !frames.splices.is_empty();
        }
        // If the thread has ended, its error is waiting in `done`.
        let _ = thread.requests.send(request);
        thread.in_flight += 1;
        // The plugin's next records then go in a buffer that has been used, if one is free.
        match thread.done.try_recv() {
            Ok(done) => thread.take_back(done, output),
            Err(_) => thread.take_back_all_but(DEPTH, output),
        }
    }

    /// Waits until nothing points into the caller's data, which it may then overwrite.
    pub fn release_data(&mut self, output: &mut Output) -> Result {
        let is_borrowing = self.thread.as_ref().is_some_and(|thread| thread.is_borrowing);
        if is_borrowing { self.drain(output) } else { Ok(()) }
    }

    /// Waits until every request has been carried out.
    pub fn drain(&mut self, output: &mut Output) -> Result {
        let Some(thread) = &mut self.thread else { return Ok(()) };
        thread.is_borrowing = false;
        thread.take_back_all_but(0, output)
    }

    pub fn sink(&self) -> MutexGuard<'_, Sink> {
        lock(&self.sink)
    }

    /// `None` if the caller's own thread is to write. A stream stays there, since its owner may not
    /// expect another thread.
    fn start_thread(&self) -> Option<Thread> {
        let threads = self.threads.or_else(|| thread::available_parallelism().ok())?;
        if threads.get() == 1 || self.sink().is_stream() {
            return None;
        }
        let ((requests, waiting), (finished, done)) = (mpsc::channel(), mpsc::channel());
        let sink = Arc::clone(&self.sink);
        let work = move || {
            for mut request in waiting {
                let result = lock(&sink).carry_out(&mut request).map(|()| request);
                let has_failed = result.is_err();
                if finished.send(result).is_err() || has_failed {
                    break;
                }
            }
        };
        let handle = thread::Builder::new().name(THREAD.into()).spawn(work).ok()?;
        Some(Thread { requests, done, handle, in_flight: 0, is_borrowing: false })
    }
}

impl Thread {
    fn take_back_all_but(&mut self, most: usize, output: &mut Output) -> Result {
        while self.in_flight > most {
            let done = self.done.recv().map_err(io::Error::other);
            self.take_back(done.to("hear from the thread", THREAD.as_ref())?, output)?;
        }
        Ok(())
    }

    fn take_back(&mut self, done: Result<Request>, output: &mut Output) -> Result {
        self.in_flight -= 1;
        done.map(|request| output.recycle(request))
    }
}

/// A writer that is given up leaves no draft behind, so the thread must let go of the sink first.
impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(Thread { requests, handle, .. }) = self.thread.take() {
            drop(requests);
            let _ = handle.join();
        }
    }
}

fn lock(sink: &Mutex<Sink>) -> MutexGuard<'_, Sink> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}
