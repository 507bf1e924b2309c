//! The parent's stand-in for a guest that runs in a child.

use std::os::fd::AsRawFd;
use std::time::Duration;

use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::view::{Unseen, View};
use callbox_core::plugin::{Answerer, Call, Declaration, Input, Output};
use callbox_core::{Halt, Map, Options};
use serde::de::DeserializeOwned;

use super::checks::{Checks, with_slack};
use super::compiler::compile;
use super::link::{Link, STARTING};
use super::messages::{Bytes, Job, Order, Report, nonsense};
use super::window::Window;
use crate::access::Access;
use crate::inputs::Inputs;
use crate::wasm::confined::{CacheEntry, NativeCode};
use crate::wasm::{Program, Setup};

/// The child ends a slow hook itself, and says what it logged. The parent steps in this much later.
const GRACE: Duration = Duration::from_secs(2);

pub struct Isolated {
    link: Link,
    checks: Checks,
    limits: Limits,
    inputs: Box<dyn Inputs>,
    folder: Option<Box<dyn View>>,
    output: Output,
    /// When the parent ends an order, if that is sooner than the `timeout` would have it.
    cutoff: Duration,
    busy: Duration,
    memory: u64,
}

impl Isolated {
    /// Starts a child with a program's code loaded, and none of it run.
    pub fn load(
        program: &Program<'_>,
        setup: &Setup,
        inputs: Box<dyn Inputs>,
        options: &Options,
    ) -> Result<Self, Halt> {
        let Setup { name, limits, .. } = setup;
        let link = CacheEntry::of(program, limits, options)?.load_or_compile(
            |code| load(code, name, *limits, options),
            || compile(&program.component, name, *limits, options),
        )?;
        Ok(Self::new(link, setup, inputs))
    }

    pub(super) fn new(link: Link, setup: &Setup, inputs: Box<dyn Inputs>) -> Self {
        Self {
            link,
            checks: Checks::new(setup),
            limits: setup.limits,
            inputs,
            folder: None,
            output: Output::default(),
            cutoff: Duration::MAX,
            busy: Duration::ZERO,
            memory: 0,
        }
    }

    pub fn start(&mut self, setup: &Setup) -> Result<(), Halt> {
        self.link.put(&Order::Start);
        self.link.put(setup);
        self.carry_out(Order::Start, &mut ())
    }

    pub fn describe(&mut self, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        self.declare(Order::Describe, answerer)
    }

    pub fn configure(
        &mut self,
        folder: Option<Box<dyn View>>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        self.declare(Order::Configure { has_folder: folder.is_some() }, answerer)?;
        self.folder = folder;
        Ok(())
    }

    pub fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Input,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        let order = Order::Call(call.hook() as usize);
        self.put_with_input(order, input);
        match call {
            Call::Plain(_) => {}
            Call::Records(chunk) => self.link.put(chunk),
            Call::Tensors(tensors) => self.link.put(tensors),
        }
        self.carry_out(order, answerer)?;
        self.given(0)
    }

    pub fn snapshot(
        &mut self,
        input: &mut Input,
        answerer: &mut dyn Answerer,
    ) -> Result<Map, Halt> {
        self.put_with_input(Order::Snapshot, input);
        self.carry_out(Order::Snapshot, answerer)?;
        self.given(with_slack(self.limits[Limit::State]))
    }

    pub fn restore(&mut self, state: Map, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        self.link.put(&Order::Restore);
        self.link.put(&state);
        self.carry_out(Order::Restore, answerer)?;
        self.given(0)
    }

    pub fn access(&self) -> &Access {
        &self.checks.access
    }

    pub fn declaration(&self) -> Declaration {
        self.checks.declared.clone()
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    /// The time is the parent's own measure. The memory is the child's word, up to its limit.
    pub fn usage(&self) -> (Duration, u64) {
        (self.busy, self.memory)
    }

    pub fn cpu_time(&self) -> Duration {
        self.link.cpu_time()
    }

    pub fn shorten_timeout(&mut self, timeout: Duration) {
        self.cutoff = timeout;
    }

    fn declare(&mut self, order: Order, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        self.link.put(&order);
        self.carry_out(order, answerer)?;
        // It may declare up to the limit while it describes itself, and again as it is configured.
        let budget = with_slack(self.limits[Limit::ValueSize].saturating_mul(2));
        let (declared, _) = self.link.take(budget, Limit::ValueSize)?;
        self.checks.declare(declared).map_err(|halt| self.link.kill(halt))
    }

    /// A guest takes over the hyperparameters that it is shown, so the next plugin finds none.
    fn put_with_input(&mut self, order: Order, input: &mut Input) {
        self.link.put(&order);
        self.link.put(input);
        input.hyperparameters.clear();
    }

    /// What the order that has just succeeded gives.
    fn given<T: DeserializeOwned>(&mut self, budget: u64) -> Result<T, Halt> {
        Ok(self.link.take(budget, Limit::State)?.0)
    }

    /// Sends an order that has been put, and serves the child until it is done.
    fn carry_out(&mut self, order: Order, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        let timeout = Duration::from_millis(self.limits[Limit::Timeout]);
        let allowed = timeout + if matches!(order, Order::Start) { STARTING } else { GRACE };
        self.link.begin(allowed.min(self.cutoff));
        self.checks.begin(order);
        self.link.flush()?;
        let outcome = self.serve(answerer).unwrap_or_else(|halt| Err(self.link.kill(halt)));
        self.busy += self.link.spent();
        outcome
    }

    /// The outer error is the child's, and the inner one its guest's.
    fn serve(&mut self, answerer: &mut dyn Answerer) -> Result<Result<(), Halt>, Halt> {
        let budget = with_slack(self.limits[Limit::Memory]);
        // Why the host has ended the hook. The child is still heard out, for what it logged.
        let mut ended = None;
        loop {
            let (report, bytes) = self.link.take(budget, Limit::Memory)?;
            match report {
                Report::Done { failed, memory } => {
                    self.memory = self.memory.max(memory).min(self.limits[Limit::Memory]);
                    let failed = failed.map(|failed| failed.into_halt(&self.limits));
                    return Ok(ended.or(failed).map_or(Ok(()), Err));
                }
                Report::Request(request) => {
                    self.checks.request(&request, bytes)?;
                    self.output.requests.push(request);
                }
                Report::Message { is_warning, text } => {
                    self.output.notes.push(self.checks.message(is_warning, &text)?);
                }
                Report::Denial(denied) => self.output.notes.push(self.checks.denial(&denied)?),
                Report::Question(_) if ended.is_some() => {
                    return Err(nonsense("it went on asking after its hook was ended"));
                }
                Report::Question(question) => {
                    let reply = self.link.off_the_clock(|| answerer.answer(question));
                    self.link.put(&reply.as_ref().ok());
                    self.link.flush()?;
                    ended = reply.err();
                }
                Report::Look(look) => {
                    self.link.put(&match &self.folder {
                        Some(folder) if self.checks.may_see(&look) => folder.look(&look),
                        _ => Err(Unseen("it may not read that".into())),
                    });
                    self.link.flush()?;
                }
                Report::Input(setting) => {
                    self.checks.input()?;
                    self.link.put(&self.inputs.read(&setting).map(Bytes));
                    self.link.flush()?;
                }
            }
        }
    }
}

fn load(code: NativeCode, plugin: &str, limits: Limits, options: &Options) -> Result<Link, Halt> {
    // A memory is copied when it moves, and what is handed over is copied on its way to the pipe.
    // The last term is for the address space that even small memories reserve.
    let handled = limits[Limit::Memory].saturating_add(limits[Limit::State]);
    let memory = handled.saturating_mul(6).saturating_add(1 << 30);
    let (mapped, bytes) = match code {
        NativeCode::File(file) => (Some(file), None),
        NativeCode::Bytes(bytes) => (None, Some(bytes)),
    };
    let memory = memory.saturating_add(bytes.as_ref().map_or(0, |bytes| 2 * bytes.len() as u64));
    let shared = Window::create().ok();
    let window = shared.as_ref().map(|(_, file)| file.as_raw_fd());
    let mut link = Link::open(&Job::Run { memory, mapped, window }, plugin, limits, options)?;
    shared.map_or(Ok(()), |(window, _file)| link.share(window))?;
    if let Some(bytes) = bytes {
        link.send_raw(&bytes)?;
    }
    link.await_step()?;
    Ok(link)
}
