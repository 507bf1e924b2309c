//! Watches over a destination's program from a thread, so that training never waits for it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use callbox_core::text::printable;
use callbox_core::{IoContext, Options, Result};

use super::helper::Helper;
use super::service::Service;

const POLL: Duration = Duration::from_millis(50);

/// A journal, and where it is to go.
pub struct Route {
    pub plugin: String,
    pub journal: PathBuf,
    pub service: &'static Service,
    /// Whether another process is still training the run.
    pub is_bystander: bool,
    pub options: Options,
}

#[derive(Default)]
struct Orders {
    /// Deliver what the journal holds now, and end.
    close: AtomicBool,
    give_up: AtomicBool,
}

pub struct Sender {
    orders: Arc<Orders>,
    thread: Option<JoinHandle<Result<(), String>>>,
}

impl Sender {
    pub fn start(route: Route, on_failure: fn(&Route, &str)) -> Result<Self> {
        let (orders, journal) = (Arc::new(Orders::default()), route.journal.clone());
        let theirs = orders.clone();
        let deliver = move || {
            let outcome = route.deliver(&theirs).map_err(|error| printable(&error.to_string()));
            outcome.inspect_err(|problem| on_failure(&route, problem))
        };
        let thread = thread::Builder::new().name("callbox-tracker".into()).spawn(deliver);
        Ok(Self { orders, thread: Some(thread.to("deliver", &journal)?) })
    }

    pub fn close(&self) {
        self.orders.close.store(true, Ordering::Release);
    }

    pub fn finish(mut self, deadline: Instant, interrupted: fn() -> bool) -> Result<(), String> {
        self.close();
        let thread = self.thread.take().expect("only this takes it");
        while !thread.is_finished() && Instant::now() < deadline && !interrupted() {
            thread::sleep(POLL / 5);
        }
        self.orders.give_up.store(true, Ordering::Relaxed);
        thread.join().unwrap_or_else(|_| Err("delivery broke off".into()))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.close();
    }
}

impl Route {
    fn deliver(&self, orders: &Orders) -> io::Result<()> {
        let python = self.options.python();
        let mut helper = Helper::start(&python, self.service, &self.journal, self.is_bystander)?;
        let mut problem = None;
        loop {
            if orders.close.load(Ordering::Acquire) {
                helper.close();
            }
            // The status is read first, so that none of the program's last words are missed.
            let status = helper.exit_status()?;
            for (level, text) in
                helper.new_lines()?.lines().filter_map(|line| line.split_once(": "))
            {
                match level {
                    "info" => self.options.info(&printable(text)),
                    "warning" => {
                        self.options.warn(&printable(&format!("[{}] {text}", self.plugin)))
                    }
                    _ => problem = Some(text.to_owned()),
                }
            }
            match status {
                Some(status) if status.success() => return Ok(()),
                Some(status) => {
                    let unexplained = || format!("the helper process failed ({status})");
                    return Err(io::Error::other(problem.unwrap_or_else(unexplained)));
                }
                None if orders.give_up.load(Ordering::Relaxed) => {
                    return Err(io::Error::other("the service did not answer in time"));
                }
                None => thread::sleep(POLL),
            }
        }
    }
}
