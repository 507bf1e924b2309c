use wasmtime::component::{Linker, WasmStr};
use wasmtime::{Result, StoreContextMut};

use super::Context;
use crate::sandbox::interface;

pub fn link(linker: &mut Linker<Context>) -> Result<()> {
    let mut metrics = linker.instance(&interface("metrics"))?;
    metrics.func_wrap("get", |store: StoreContextMut<'_, Context>, (name,): (WasmStr,)| {
        let name = name.to_str(&store)?;
        Ok((store.data().metrics.iter().find(|(other, _)| *other == name).map(|(_, value)| value),))
    })?;
    metrics.func_wrap("all", |store: StoreContextMut<'_, Context>, (): ()| {
        Ok((store
            .data()
            .metrics
            .iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect::<Vec<_>>(),))
    })
}
