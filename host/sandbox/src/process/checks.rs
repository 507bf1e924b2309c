//! The rules that a guest's host functions enforce, for a child that may have skipped them.
//!
//! Questions and the effects of requests are checked where they are carried out, for every plugin.
//! A [`Name`] has been checked as it was decoded.

use std::collections::BTreeSet;
use std::time::Instant;

use callbox_core::config::{Grant, Limit, Limits, missing_grant};
use callbox_core::plugin::view::Look;
use callbox_core::plugin::{Background, Declaration, Note, Request};
use callbox_core::text::printable;
use callbox_core::{Halt, Hook, Level, Name, Value};

use super::messages::{Order, nonsense};
use crate::access::Access;
use crate::bounds::*;
use crate::wasm::Setup;

const MAX_DENIALS: usize = 1000;
/// Enough for the longest path.
const PATH_BYTES: u64 = 1200;

/// The parent counts a message's size a little differently from a guest, which enforces the exact
/// limit. The slack keeps the parent from ever being the stricter.
pub fn with_slack(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 8).saturating_add(64 << 10)
}

pub struct Checks {
    pub access: Access,
    pub declared: Declaration,
    limits: Limits,
    /// What each line that it logs must start with.
    prefix: String,
    denied: BTreeSet<String>,
    born: Instant,
    /// Lines beyond the free ones, over all orders.
    paid_lines: u64,
    order: Order,
    began: Instant,
    tally: Tally,
}

/// What the child has sent for the order at hand.
#[derive(Default)]
struct Tally {
    requests: u64,
    request_bytes: u64,
    collections: usize,
    lines: u64,
}

impl Checks {
    pub fn new(setup: &Setup) -> Self {
        Self {
            access: setup.access.clone(),
            declared: Declaration::default(),
            limits: setup.limits,
            prefix: format!("[{}] ", setup.name),
            denied: BTreeSet::new(),
            born: Instant::now(),
            paid_lines: 0,
            order: Order::Start,
            began: Instant::now(),
            tally: Tally::default(),
        }
    }

    pub fn begin(&mut self, order: Order) {
        (self.order, self.began, self.tally) = (order, Instant::now(), Tally::default());
    }

    /// Takes what it says of itself. What it is granted is the parent's to work out.
    pub fn declare(&mut self, mut declared: Declaration) -> Result<(), Halt> {
        if [Hook::Records, Hook::Tensors].iter().any(|&hook| declared.every[hook as usize] > 0) {
            declared.needed.insert(Grant::Data);
        }
        self.access.needed = declared.needed;
        declared.granted = self.access.granted();
        let Declaration { keep, keep_every, background, granted, .. } = declared;
        let has_a_say = keep.is_some()
            || keep_every.is_some()
            || background != Background::Never
            || declared.checkpoint_interval.is_some();
        require(
            !has_a_say || granted.contains(Grant::Checkpoints),
            "it may not turn checkpoints on",
        )?;
        require(keep != Some(0) && keep_every != Some(0), "it would keep no checkpoints")?;
        let watched = &declared.watched;
        require(
            watched.len() <= MAX_WATCHED && watched.iter().all(|name| name.len() <= MAX_NAME_BYTES),
            "it watches too much",
        )?;
        let settings = declared.settings.iter_mut();
        let texts = settings.flat_map(|each| [&mut each.name, &mut each.expects, &mut each.doc]);
        texts.chain([&mut declared.about]).for_each(|text| *text = printable(text));
        self.declared = declared;
        Ok(())
    }

    /// `bytes` is the size that it was decoded at.
    pub fn request(&mut self, request: &Request, bytes: u64) -> Result<(), Halt> {
        let Order::Call(hook) = self.order else {
            return Err(nonsense("it made a request outside a hook"));
        };
        self.require_any(request.grants())?;
        self.tally.requests += 1;
        self.limits.check(Limit::Requests, self.tally.requests)?;
        // What a guest writes through WASI has a `memory` limit's worth of room of its own, in
        // which names do not count.
        self.tally.request_bytes += bytes.saturating_sub(PATH_BYTES);
        self.check_size(Limit::Memory, self.tally.request_bytes / 2)?;
        match request {
            Request::Stop(reason) | Request::Abort(reason) => require(
                reason.len() <= MAX_REASON_BYTES && *reason == printable(reason),
                "its reason to stop is not a short line of text",
            ),
            Request::File(name, _) | Request::Model(name, _) if name.as_str().is_empty() => {
                Err(nonsense("it gave an empty path"))
            }
            // Together these keep a plugin from writing a model, which could run code when loaded.
            Request::File(name, _) => {
                require(!name.is_among_models(), "it asked for a file among its models")
            }
            Request::Model(name, _) => require(
                !self.has(Grant::Files) || name.as_str().starts_with(&format!("{}/", Name::MODELS)),
                "it asked for a model among its files",
            ),
            Request::Set(name, _) => {
                require(name.len() <= MAX_NAME_BYTES, "a hyperparameter's name is too long")?;
                self.check_size(Limit::ValueSize, bytes)
            }
            Request::Collect { name, .. } => {
                if SAMPLE_COLLECTIONS.contains(&name.as_str()) {
                    self.require_any(&[Grant::Samples])?;
                }
                self.tally.collections += 1;
                let tensors = Hook::Tensors as usize;
                let can_arrive = hook != tensors && self.declared.every[tensors] > 0;
                let is_small =
                    self.tally.collections <= MAX_COLLECTIONS && name.len() <= MAX_NAME_BYTES;
                require(can_arrive && is_small, "it may not ask for that collection")
            }
            Request::Track(_, values) => {
                require(matches!(values, Value::Map(_)), "the tracker takes a mapping")?;
                self.check_size(Limit::ValueSize, bytes)
            }
            Request::Show(..) => self.check_size(Limit::ValueSize, bytes),
            _ => Ok(()),
        }
    }

    pub fn message(&mut self, is_warning: bool, text: &str) -> Result<Note, Halt> {
        let line = text.strip_prefix(&self.prefix).filter(|line| line.len() <= LINE_BYTES);
        require(line.is_some(), "it logged what is not a line of its own")?;
        self.tally.lines += 1;
        if self.tally.lines > FREE_LINES {
            self.paid_lines += 1;
            // An order's lines all come at its end, so only their mean rate is known: over the
            // order, and over the plugin's life.
            let rate = |lines: u64, since: Instant| {
                lines.div_ceil(since.elapsed().as_secs() + 1 + BURST_SECONDS)
            };
            let in_order = rate(self.tally.lines - FREE_LINES, self.began);
            self.limits.check(Limit::LogRate, in_order.max(rate(self.paid_lines, self.born)))?;
        }
        Ok(Note::Message(if is_warning { Level::Warning } else { Level::Info }, printable(text)))
    }

    /// A guest notes each denial once, so that they cannot fill the audit log.
    pub fn denial(&mut self, denied: &str) -> Result<Note, Halt> {
        let denied = printable(&denied[..denied.floor_char_boundary(MAX_REASON_BYTES)]);
        let is_new = self.denied.len() < MAX_DENIALS && self.denied.insert(denied.clone());
        require(is_new, "it repeats its denials")?;
        Ok(Note::Denial(denied))
    }

    /// With `files` it may read all but its models. With `models` it may see which there are.
    pub fn may_see(&self, look: &Look) -> bool {
        let is_file = |name: &Name| self.has(Grant::Files) && !name.is_among_models();
        match look {
            Look::Kind(name) | Look::Entries(name) => is_file(name) || self.has(Grant::Models),
            Look::Read { name, .. } => is_file(name),
        }
    }

    pub fn input(&self) -> Result<(), Halt> {
        require(matches!(self.order, Order::Configure { .. }), "it read an input too late")?;
        // A standard plugin may have declared its need only just now, which the parent has not heard.
        require(self.access.could_have(Grant::Inputs), "it read an input without the grant")
    }

    fn has(&self, grant: Grant) -> bool {
        self.declared.granted.contains(grant)
    }

    fn require_any(&self, allowing: &[Grant]) -> Result<(), Halt> {
        let Some(grant) = missing_grant(self.declared.granted, allowing) else { return Ok(()) };
        Err(nonsense(&format!("it used the `{grant}` grant, which it does not have")))
    }

    fn check_size(&self, limit: Limit, bytes: u64) -> Result<(), Halt> {
        if bytes > with_slack(self.limits[limit]) {
            return Err(self.limits.exceeded(limit).into());
        }
        Ok(())
    }
}

fn require(holds: bool, problem: &str) -> Result<(), Halt> {
    if holds { Ok(()) } else { Err(nonsense(problem)) }
}
