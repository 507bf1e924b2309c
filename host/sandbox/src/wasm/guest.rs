//! One running plugin, in a store of its own, since a trap poisons a store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use callbox_core::config::Limit;
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Answerer, Call, Declaration, Input, Output};
use callbox_core::pool::Pool;
use callbox_core::process::Periodic;
use callbox_core::{Failure, HOOKS, Halt, Hook, Map, Position};
use wasmtime::component::{Func, Instance, TypedFunc};
use wasmtime::{Store, Trap, UpdateDeadline, WasmBacktrace};

use super::compile::Prepared;
use super::context::{Context, Phase};
use super::engine::{engine, ticker};
use super::packed::pack;
use super::{Setup, asking, data, interface, stack};
use crate::access::Access;
use crate::cpu;
use crate::inputs::Inputs;

pub struct Guest {
    sandbox: Sandbox,
    instance: Instance,
    /// By hook, for those that it subscribed to and that take no data.
    hooks: [Option<HookExport>; HOOKS.len()],
}

enum HookExport {
    Plain(TypedFunc<(u64, u64), ()>),
    Packed(TypedFunc<(Vec<u8>,), ()>),
}

struct Sandbox {
    store: Store<Context>,
    busy: Duration,
    cpu: Duration,
    _ticker: Arc<Periodic>,
}

impl Guest {
    /// Instantiates a plugin. `interrupted` is polled during a long call.
    pub fn start(
        prepared: &Prepared,
        setup: Setup,
        inputs: Box<dyn Inputs>,
        interrupted: fn() -> bool,
    ) -> Result<Self, Halt> {
        let limits = setup.limits;
        let limit = |limit| usize::try_from(limits[limit]).unwrap_or(usize::MAX);
        let mut store = Store::new(engine(), Context::new(setup, inputs, interrupted));
        store.limiter(|context| &mut context.meter);
        store.set_hostcall_fuel(limit(Limit::Memory));
        store.set_max_component_handles(limit(Limit::Handles));
        store.epoch_deadline_callback(|store| {
            store.data().meter.check()?;
            Ok(UpdateDeadline::Continue(1))
        });
        let mut sandbox =
            Sandbox { store, busy: Duration::ZERO, cpu: Duration::ZERO, _ticker: ticker()? };
        let instance = sandbox.enter(Phase::Describe, &mut (), |store| prepared.instantiate(store));
        Ok(Self { instance: instance?, sandbox, hooks: Default::default() })
    }

    /// Has it copy the large values that it hands over into memory from this pool.
    pub fn use_pool(&mut self, pool: Pool) {
        self.context_mut().pool = pool;
    }

    pub fn describe(&mut self, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        self.invoke(Phase::Describe, answerer, "lifecycle", "describe", ())
    }

    /// Has it read its settings, and finds the hooks that it has subscribed to.
    pub fn configure(
        &mut self,
        folder: Option<Box<dyn View>>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        self.invoke(Phase::Configure, answerer, "lifecycle", "configure", ())?;
        // A missing grant is a likelier mistake than a missing hook, and the loader reports it.
        if self.access().check().is_err() {
            return Ok(());
        }
        self.context_mut().folder = folder;

        for (hook, interface, function) in HOOKS {
            if self.context().declared.every[hook as usize] > 0 {
                self.hooks[hook as usize] =
                    self.find_hook(interface, function).map_err(Halt::fault)?;
            }
        }
        Ok(())
    }

    /// `None` for a data hook, which is looked up at each call.
    fn find_hook(&mut self, interface: &str, function: &str) -> Result<Option<HookExport>, String> {
        let typed = if interface == "on-iteration"
            && let Ok(export) = self.export("on-packed-iteration", function)
        {
            export.typed(&self.sandbox.store).map(HookExport::Packed)
        } else {
            let export = self.export(interface, function)?;
            if interface == "on-data" {
                return Ok(None);
            }
            export.typed(&self.sandbox.store).map(HookExport::Plain)
        };
        typed.map(Some).map_err(|error| format!("its `{function}` has the wrong type: {error}"))
    }

    pub fn access(&self) -> &Access {
        &self.context().access
    }

    pub fn declaration(&self) -> Declaration {
        let Context { declared, access, .. } = self.context();
        Declaration { needed: access.needed, granted: access.granted(), ..declared.clone() }
    }

    #[inline]
    pub fn output(&mut self) -> &mut Output {
        &mut self.context_mut().output
    }

    /// The time spent inside it, and its memory, which never shrinks.
    pub fn usage(&self) -> (Duration, u64) {
        (self.sandbox.busy, self.context().meter.bytes)
    }

    pub fn cpu_time(&self) -> Duration {
        self.sandbox.cpu
    }

    pub fn shorten_timeout(&mut self, timeout: Duration) {
        self.context_mut().meter.shorten_timeout(timeout);
    }

    #[inline]
    pub fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        let result = self.with_input(input, |guest| guest.run_hook(call, answerer));
        if let Call::Plain(Hook::TrainBegin) = call {
            self.context_mut().restored = Map::new();
        }
        result
    }

    pub fn snapshot(
        &mut self,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<Map, Halt> {
        self.with_input(input, |guest| {
            guest.invoke(Phase::Snapshot, answerer, "lifecycle", "snapshot", ())
        })?;
        Ok(std::mem::take(&mut self.context_mut().state))
    }

    pub fn restore(&mut self, state: Map, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        self.context_mut().restored = state;
        self.context_mut().facts.resumed = true;
        self.invoke(Phase::Restore, answerer, "lifecycle", "restore", ())?;
        if self.hooks[Hook::TrainBegin as usize].is_none() {
            self.context_mut().restored = Map::new();
        }
        Ok(())
    }

    /// Lends it an input for the length of a call.
    #[inline]
    fn with_input<T>(&mut self, input: &mut Box<Input>, call: impl FnOnce(&mut Self) -> T) -> T {
        let context = self.context_mut();
        if !input.hyperparameters.is_empty() {
            context.hyperparameters.extend(input.hyperparameters.drain(..));
        }
        std::mem::swap(&mut context.input, input);
        let result = call(self);
        std::mem::swap(&mut self.context_mut().input, input);
        result
    }

    #[inline]
    fn run_hook(&mut self, call: Call<'_>, answerer: &mut dyn Answerer) -> Result<(), Halt> {
        let context = self.context_mut();
        context.hook = call.hook();
        let Position { epoch, step, .. } = context.input.position;
        match call {
            Call::Plain(hook) => match &self.hooks[hook as usize] {
                Some(HookExport::Plain(function)) => {
                    self.sandbox
                        .enter(Phase::Hook, answerer, |store| function.call(store, (epoch, step)))
                }
                Some(HookExport::Packed(function)) => {
                    let packed = pack(&self.context().input);
                    self.sandbox
                        .enter(Phase::Hook, answerer, |store| function.call(store, (packed,)))
                }
                None => Ok(()),
            },
            Call::Records(chunk) => {
                let columns: Vec<_> = chunk.columns.iter().map(data::Column::from).collect();
                context.column_data.extend(chunk.columns.iter().map(|each| each.values.bytes()));
                let arguments = (epoch, step, chunk.rows as u32, &columns[..]);
                let result = self.invoke(Phase::Hook, answerer, "on-data", "records", arguments);
                self.context_mut().column_data.clear();
                result
            }
            Call::Tensors(tensors) => {
                let tensors: Vec<_> = tensors.iter().map(data::Tensor::from).collect();
                self.invoke(
                    Phase::Hook,
                    answerer,
                    "on-data",
                    "tensors",
                    (epoch, step, &tensors[..]),
                )
            }
        }
    }

    fn context(&self) -> &Context {
        self.sandbox.store.data()
    }

    fn context_mut(&mut self) -> &mut Context {
        self.sandbox.store.data_mut()
    }

    fn invoke<Arguments>(
        &mut self,
        phase: Phase,
        answerer: &mut dyn Answerer,
        interface: &str,
        function: &str,
        arguments: Arguments,
    ) -> Result<(), Halt>
    where
        Arguments: wasmtime::component::ComponentNamedList + wasmtime::component::Lower,
    {
        let export = self.export(interface, function).map_err(Halt::fault)?;
        self.sandbox.enter(phase, answerer, |store| {
            export.typed::<Arguments, ()>(&*store)?.call(store, arguments)
        })
    }

    fn export(&mut self, name: &str, function: &str) -> Result<Func, String> {
        let (store, name) = (&mut self.sandbox.store, interface(name));
        let found = self.instance.get_export_index(&mut *store, None, &name);
        let found = found
            .and_then(|found| self.instance.get_export_index(&mut *store, Some(&found), function));
        found.and_then(|found| self.instance.get_func(store, found)).ok_or_else(|| {
            format!("it does not export `{function}` of `{name}`; build it against callbox's WIT")
        })
    }
}

impl Sandbox {
    /// Runs guest code under its limits.
    #[inline]
    fn enter<T>(
        &mut self,
        phase: Phase,
        answerer: &mut dyn Answerer,
        call: impl FnOnce(&mut Store<Context>) -> wasmtime::Result<T>,
    ) -> Result<T, Halt> {
        let context = self.store.data_mut();
        context.phase = phase;
        context.received = 0;
        context.meter.start();
        context.console.begin_call();
        // Reading the clock would be a tenth of an iteration hook. Ticks add up to the same.
        let is_frequent = matches!(context.hook, Hook::IterationBegin | Hook::IterationEnd);
        let started =
            (phase != Phase::Hook || !is_frequent).then(|| (Instant::now(), cpu::of_this_thread()));
        self.store.set_epoch_deadline(1);

        let result =
            stack::with_room(answerer, |answerer| asking::lend(&mut self.store, answerer, call))?;

        let context = self.store.data_mut();
        if let Some((start, cpu)) = started {
            self.busy += start.elapsed().saturating_sub(context.asking.waited);
            self.cpu += cpu::of_this_thread().saturating_sub(cpu + context.asking.waited);
            context.meter.slept.take();
        } else if let Some(time) = context.meter.ticked() {
            self.busy += time;
            self.cpu += time.saturating_sub(context.meter.slept.take());
        }
        match result.and_then(|value| context.end_call().map(|()| value)) {
            // Its last act may have been a slow host call.
            Ok(_) if context.meter.is_overdue() => {
                Err(context.meter.limits.exceeded(Limit::Timeout).into())
            }
            Ok(value) => Ok(value),
            Err(error) => Err(explain(error, context)),
        }
    }
}

#[cold]
fn explain(error: wasmtime::Error, context: &mut Context) -> Halt {
    let error =
        match error.downcast::<Halt>().or_else(|error| error.downcast::<Failure>().map(Halt::from))
        {
            Ok(halt) => return halt,
            Err(error) => error,
        };
    // wasmtime has no public type for these two.
    let cause = error.root_cause().to_string();
    for (words, limit) in
        [("store handle limit", Limit::Handles), ("fuel allocated for hostcalls", Limit::Memory)]
    {
        if cause.contains(words) {
            return context.meter.limits.exceeded(limit).into();
        }
    }
    // Most languages print why they are about to abort.
    let last_words = context.console.last_words();
    let backtrace = error.downcast_ref::<WasmBacktrace>().filter(|_| error.is::<Trap>());
    let backtrace = backtrace.map(|backtrace| backtrace.to_string()).unwrap_or_default();
    Halt::fault(
        [&cause, last_words.trim(), &backtrace]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n"),
    )
}
