use callbox_core::config::Grant;
use callbox_core::plugin::{Request, check_metric};
use wasmtime::component::{Linker, WasmStr};
use wasmtime::{Result, StoreContextMut};

use super::{Answer, Context, Phase, Refusal};
use crate::wasm::interface;

impl Context {
    fn add_metric(&mut self, name: String, value: f64) -> Answer {
        self.require(Grant::Metrics)?;
        self.only_in(Phase::Hook)?;
        check_metric(&name, self.hook, &self.input).map_err(Refusal::invalid)?;
        let bytes = name.len();
        self.queue(Request::Metric(name, value), bytes)
    }
}

pub fn link(linker: &mut Linker<Context>) -> Result<()> {
    let mut metrics = linker.instance(&interface("metrics"))?;
    metrics.func_wrap("get", |store: StoreContextMut<'_, Context>, (name,): (WasmStr,)| {
        Ok((store.data().input.metrics.get(&name.to_str(&store)?),))
    })?;
    metrics.func_wrap(
        "higher-is-better",
        |store: StoreContextMut<'_, Context>, (name,): (WasmStr,)| {
            Ok((store.data().input.directions.get(&*name.to_str(&store)?).copied(),))
        },
    )?;
    metrics.func_wrap("declares-directions", |store: StoreContextMut<'_, Context>, (): ()| {
        Ok((store.data().facts.declares_directions,))
    })?;
    metrics.func_wrap("add", |mut store: StoreContextMut<'_, Context>, (name, value)| {
        Ok((match store.data_mut().add_metric(name, value) {
            Ok(()) => Ok(()),
            Err(refusal) => Err(refusal.into_answer()?),
        },))
    })?;
    let owned = |(name, value): (&str, f64)| (name.to_owned(), value);
    metrics.func_wrap("all", move |store: StoreContextMut<'_, Context>, (): ()| {
        Ok((Vec::from_iter(store.data().input.metrics.iter().map(owned)),))
    })?;
    metrics.func_wrap("reported", move |store: StoreContextMut<'_, Context>, (): ()| {
        Ok((Vec::from_iter(store.data().input.metrics.reported().map(owned)),))
    })
}
