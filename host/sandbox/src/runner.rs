//! Where a plugin's guest runs: in this process, or in a confined one of its own.

use std::time::Duration;

use callbox_core::config::{Limit, PluginConfig};
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Answerer, Call, Declaration, Input, Output, Plugin};
use callbox_core::{Error, Halt, Map, Options, Policy, Result};

use super::access::Access;
use super::inputs::InputFiles;
use super::process::Isolated;
use super::source::{Code, unusable};
use super::wasm::{Guest, Program, Setup, prepare};

#[allow(clippy::large_enum_variant, reason = "a box would lengthen the path of every hook")]
pub enum Runner {
    InProcess(Guest),
    Isolated(Box<Isolated>),
}

/// Calls a method that both kinds have.
macro_rules! either {
    ($runner:ident.$method:ident($($argument:expr),*)) => {
        match $runner {
            Runner::InProcess(guest) => guest.$method($($argument),*),
            Runner::Isolated(guest) => guest.$method($($argument),*),
        }
    };
}

impl Runner {
    /// Compiles a plugin if need be, and instantiates it.
    pub fn start(
        code: &Code,
        interpreter: &[(&str, &str)],
        config: &PluginConfig,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        let is_standard = code.source.is_standard();
        let is_isolated = policy.isolates(config, is_standard);
        let is_isolated = is_isolated
            .map_err(|problem| Error::Config(format!("plugin `{}`: {problem}", config.name)))?;
        let unusable = |halt| unusable(config, halt);
        let mut program = Program::of(code, interpreter, options).map_err(unusable)?;
        let script = program.script.take();
        let setup = Setup::new(config, is_standard, code.limits, script, policy, options);
        let inputs =
            Box::new(InputFiles::new(config, policy, &code.reads, code.limits[Limit::Memory]));
        let started = if is_isolated {
            let mut child = Isolated::load(&program, &setup, inputs, options).map_err(unusable)?;
            child.start(&setup).map(|()| Self::Isolated(Box::new(child)))
        } else {
            let prepared = prepare(&program, &code.limits, options).map_err(unusable)?;
            Guest::start(&prepared, setup, inputs, options.interrupted).map(Self::InProcess)
        };
        started.map_err(|halt| halt.blame(&config.name, "start-up"))
    }

    pub fn describe(&mut self) -> Result<(), Halt> {
        either!(self.describe())
    }

    pub fn configure(&mut self, folder: Option<Box<dyn View>>) -> Result<(), Halt> {
        either!(self.configure(folder))
    }

    pub fn access(&self) -> &Access {
        either!(self.access())
    }

    pub fn declaration(&self) -> Declaration {
        either!(self.declaration())
    }
}

impl Plugin for Runner {
    fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        either!(self.call(call, input, answerer))
    }

    fn snapshot(&mut self, input: &mut Box<Input>) -> Result<Map, Halt> {
        either!(self.snapshot(input))
    }

    fn restore(&mut self, state: Map) -> Result<(), Halt> {
        either!(self.restore(state))
    }

    fn output(&mut self) -> &mut Output {
        either!(self.output())
    }

    fn usage(&self) -> (Duration, u64) {
        either!(self.usage())
    }

    fn cpu_time(&self) -> Duration {
        either!(self.cpu_time())
    }

    fn shorten_timeout(&mut self, timeout: Duration) {
        either!(self.shorten_timeout(timeout))
    }
}
