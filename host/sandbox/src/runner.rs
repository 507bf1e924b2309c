//! Where a plugin's guest runs: in this process, or in a confined one of its own.

use std::time::Duration;

use callbox_core::config::{Limit, PluginConfig};
use callbox_core::plugin::view::View;
use callbox_core::plugin::{Answerer, Call, Declaration, Input, Output, Plugin};
use callbox_core::{Error, Halt, Map, Options, Policy, Result};

use super::access::Access;
use super::inputs::InputFiles;
use super::lender::Lender;
use super::process::Isolated;
use super::source::{Code, unusable};
use super::wasm::{Guest, Program, Setup, prepare};

pub struct Runner {
    place: Place,
    lender: Lender,
}

#[allow(clippy::large_enum_variant, reason = "a box would lengthen the path of every hook")]
enum Place {
    InProcess(Guest),
    Isolated(Box<Isolated>),
}

/// Calls a method that both kinds have.
macro_rules! either {
    ($place:expr, $method:ident($($argument:expr),*)) => {
        match $place {
            Place::InProcess(guest) => guest.$method($($argument),*),
            Place::Isolated(guest) => guest.$method($($argument),*),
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
        let lender = Lender::new(config, &setup.access, code.limits, options);
        let started = if is_isolated {
            let mut child = Isolated::load(&program, &setup, inputs, options).map_err(unusable)?;
            child.start(&setup).map(|()| Place::Isolated(Box::new(child)))
        } else {
            let prepared = prepare(&program, &code.limits, options).map_err(unusable)?;
            Guest::start(&prepared, setup, inputs, options.interrupted).map(Place::InProcess)
        };
        let place = started.map_err(|halt| halt.blame(&config.name, "start-up"))?;
        Ok(Self { place, lender })
    }

    pub fn is_isolated(&self) -> bool {
        matches!(self.place, Place::Isolated(_))
    }

    pub fn describe(&mut self) -> Result<(), Halt> {
        self.lend(&mut (), |place, answerer| either!(place, describe(answerer)))
    }

    pub fn configure(&mut self, folder: Option<Box<dyn View>>) -> Result<(), Halt> {
        self.lend(&mut (), |place, answerer| either!(place, configure(folder, answerer)))
    }

    pub fn access(&self) -> &Access {
        either!(&self.place, access())
    }

    pub fn declaration(&self) -> Declaration {
        either!(&self.place, declaration())
    }

    /// Makes a call in which the guest may use handles. `others` gets its other questions.
    #[inline(always)]
    fn lend<T>(
        &mut self,
        others: &mut dyn Answerer,
        call: impl FnOnce(&mut Place, &mut dyn Answerer) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let Self { place, lender } = self;
        let result = call(place, &mut |question| lender.answer(question, others));
        if !lender.is_used_in_call() {
            return result;
        }
        let ended = lender.end_call().map(|notes| either!(place, output()).notes.extend(notes));
        result.and_then(|value| ended.map(|()| value))
    }
}

impl Plugin for Runner {
    fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        answerer: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        self.lend(answerer, |place, answerer| either!(place, call(call, input, answerer)))
    }

    fn snapshot(&mut self, input: &mut Box<Input>) -> Result<Map, Halt> {
        self.lend(&mut (), |place, answerer| either!(place, snapshot(input, answerer)))
    }

    fn restore(&mut self, state: Map) -> Result<(), Halt> {
        self.lend(&mut (), |place, answerer| either!(place, restore(state, answerer)))
    }

    fn output(&mut self) -> &mut Output {
        either!(&mut self.place, output())
    }

    fn usage(&self) -> (Duration, u64) {
        either!(&self.place, usage())
    }

    fn cpu_time(&self) -> Duration {
        either!(&self.place, cpu_time())
    }

    fn shorten_timeout(&mut self, timeout: Duration) {
        either!(&mut self.place, shorten_timeout(timeout))
    }
}
