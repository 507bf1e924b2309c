//! Enough of WASI 0.2 for ordinary programs: clocks, randomness, standard output and the plugin's
//! own folder. There is no environment or socket. Any other function links, and traps if called.
//!
//! This stands in for `wasmtime-wasi`, which would bring an async runtime into the trainer's process.

mod descriptors;
mod file_system;
mod link_files;
mod overlay;
mod types;

use std::time::Duration;

use callbox_core::Halt;
use callbox_core::process::unix_millis;
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, Linker, LinkerInstance, ResourceType, Type, Val};
use wasmtime::{Result, StoreContextMut};

pub use file_system::FileSystem;

use super::context::Context;
use super::engine::engine;
use types::{Any, DateTime, Handle, StreamError};

const PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];
const MAX_RANDOM_BYTES: u64 = 16 << 20;

type Guest<'a> = StoreContextMut<'a, Context>;

pub fn link(linker: &mut Linker<Context>, component: &Component) -> Result<()> {
    for (import, item) in component.component_type().imports(engine()) {
        let Some((interface, version)) =
            import.strip_prefix("wasi:").and_then(|name| name.split_once('@'))
        else {
            continue;
        };
        let is_known = PACKAGES.contains(&interface.split('/').next().unwrap_or_default());
        let (ComponentItem::ComponentInstance(wanted), true) =
            (item.ty, is_known && version.starts_with("0.2."))
        else {
            continue;
        };
        let mut instance = linker.instance(import)?;
        for (name, item) in wanted.exports(engine()) {
            match item.ty {
                ComponentItem::Resource(_) if link_files::RESOURCES.contains(&name) => {
                    instance.resource(name, ResourceType::host::<Any>(), link_files::close)?
                }
                ComponentItem::Resource(_) => {
                    instance.resource(name, ResourceType::host::<Any>(), |_, _| Ok(()))?
                }
                ComponentItem::ComponentFunc(_) => define(&mut instance, interface, name)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn define(instance: &mut LinkerInstance<'_, Context>, interface: &str, name: &str) -> Result<()> {
    macro_rules! define {
        ($function:expr) => {
            instance.func_wrap(name, $function)
        };
    }
    let method = name.rsplit('.').next().unwrap_or(name);
    match (interface, method) {
        ("cli/environment", "get-environment") => {
            define!(|_, ()| Ok((Vec::<(String, String)>::new(),)))
        }
        ("cli/environment", "get-arguments") => define!(|_, ()| Ok((Vec::<String>::new(),))),
        ("cli/environment", "initial-cwd") => define!(|_, ()| Ok((None::<String>,))),
        ("cli/exit", _) => {
            instance.func_new(name, |_, _, _, _| wasmtime::bail!("it tried to exit"))
        }
        ("cli/stdin" | "cli/stdout", _) | ("sockets/instance-network", _) => {
            define!(|_, ()| Ok((Handle::new_own(0),)))
        }
        ("cli/stderr", _) => define!(|_, ()| Ok((Handle::new_own(1),))),
        ("cli/terminal-stdin" | "cli/terminal-stdout" | "cli/terminal-stderr", _) => {
            define!(|_, ()| Ok((None::<Handle>,)))
        }
        ("filesystem/preopens", _) => {
            define!(|mut guest: Guest, ()| Ok((guest.data_mut().preopens(),)))
        }
        ("filesystem/types", _) => link_files::define(instance, name, method),
        ("io/error", _) => define!(|_, _: (Handle,)| Ok(("the file system refused",))),

        ("clocks/wall-clock", "now") => {
            define!(|_, ()| Ok((DateTime::from_millis(unix_millis()),)))
        }
        ("clocks/wall-clock", "resolution") => define!(|_, ()| Ok((DateTime::from_millis(1),))),
        ("clocks/monotonic-clock", "now") => {
            define!(|guest: Guest, ()| Ok((guest.data().millis() * 1_000_000,)))
        }
        ("clocks/monotonic-clock", "resolution") => define!(|_, ()| Ok((1_000_000_u64,))),
        ("clocks/monotonic-clock", "subscribe-duration") => {
            define!(|guest: Guest, (nanos,): (u64,)| Ok((timer(&guest, nanos),)))
        }
        ("clocks/monotonic-clock", "subscribe-instant") => {
            define!(|guest: Guest, (instant,): (u64,)| {
                Ok((timer(&guest, instant.saturating_sub(guest.data().millis() * 1_000_000)),))
            })
        }

        ("io/poll", "ready") => {
            define!(|guest: Guest, (timer,): (Handle,)| Ok((left(&guest, &timer).is_zero(),)))
        }
        ("io/poll", "block") => {
            define!(|guest: Guest, (timer,): (Handle,)| poll(&guest, &[timer]).map(drop))
        }
        ("io/poll", "poll") => {
            define!(|guest: Guest, (timers,): (Vec<Handle>,)| Ok((poll(&guest, &timers)?,)))
        }

        ("io/streams", "subscribe") => {
            define!(|guest: Guest, _: (Handle,)| Ok((timer(&guest, 0),)))
        }
        ("io/streams", "read" | "blocking-read") => {
            define!(|guest, (stream, len): (Handle, u64)| Ok((link_files::read(
                guest, &stream, len
            )?,)))
        }
        ("io/streams", "check-write") => {
            define!(|_, _: (Handle,)| Ok((Ok::<u64, StreamError>(64 << 10),)))
        }
        ("io/streams", "flush" | "blocking-flush") => {
            define!(|_, _: (Handle,)| Ok((Ok::<(), StreamError>(()),)))
        }
        ("io/streams", "write" | "blocking-write-and-flush") => {
            define!(|guest, (stream, bytes): (Handle, Vec<u8>)| {
                Ok((link_files::write(guest, &stream, &bytes)?,))
            })
        }

        ("random/random" | "random/insecure", "get-random-bytes" | "get-insecure-random-bytes") => {
            define!(|_, (len,): (u64,)| Ok((random_bytes(len)?,)))
        }
        ("random/random" | "random/insecure", _) => define!(|_, ()| Ok((random()?,))),
        ("random/insecure-seed", _) => define!(|_, ()| Ok(((random()?, random()?),))),

        _ => {
            let function = format!("wasi:{interface} {name}");
            instance.func_new(name, move |mut guest, ty, arguments, results| {
                end_borrows(&mut guest, arguments)?;
                refuse(guest, &function, &ty, results)
            })
        }
    }
}

/// A function without a Rust type must give back the handles that it was lent.
fn end_borrows(guest: &mut Guest, arguments: &[Val]) -> Result<()> {
    for argument in arguments {
        if let Val::Resource(handle) = argument {
            handle.try_into_resource::<Any>(&mut *guest)?;
        }
    }
    Ok(())
}

/// Answers `access-denied` if the function has such an error, as those that open sockets do.
fn refuse(mut guest: Guest, function: &str, ty: &ComponentFunc, results: &mut [Val]) -> Result<()> {
    const DENIED: &str = "access-denied";
    guest.data_mut().note_denial(callbox_core::text::printable(function));
    if let (Some(Type::Result(result)), [slot]) = (ty.results().next(), results)
        && matches!(result.err(), Some(Type::Enum(codes)) if codes.names().any(|code| code == DENIED))
    {
        *slot = Val::Result(Err(Some(Box::new(Val::Enum(DENIED.into())))));
        return Ok(());
    }
    Err(Halt::fault(format!("it called `{function}`, which the sandbox does not offer")).into())
}

/// Its number wraps after 49 days, so only differences are compared.
fn timer(guest: &Guest, nanos: u64) -> Handle {
    let millis = nanos.div_ceil(1_000_000).min(i32::MAX as u64);
    Handle::new_own((guest.data().millis() + millis) as u32)
}

fn left(guest: &Guest, timer: &Handle) -> Duration {
    let millis = timer.rep().wrapping_sub(guest.data().millis() as u32) as i32;
    Duration::from_millis(millis.max(0) as u64)
}

fn poll(guest: &Guest, timers: &[Handle]) -> Result<Vec<u32>> {
    loop {
        let waits: Vec<_> = timers.iter().map(|timer| left(guest, timer)).collect();
        match waits.iter().min() {
            None => wasmtime::bail!("it polled an empty list"),
            Some(&Duration::ZERO) => {
                return Ok((0..)
                    .zip(&waits)
                    .filter(|(_, wait)| wait.is_zero())
                    .map(|(index, _)| index)
                    .collect());
            }
            Some(&wait) => guest.data().meter.nap(wait)?,
        }
    }
}

fn random_bytes(len: u64) -> Result<Vec<u8>> {
    wasmtime::ensure!(
        len <= MAX_RANDOM_BYTES,
        "it asked for more than 16 MiB of randomness at once"
    );
    let mut bytes = vec![0; len as usize];
    getrandom::fill(&mut bytes).map_err(wasmtime::Error::msg)?;
    Ok(bytes)
}

fn random() -> Result<u64> {
    getrandom::u64().map_err(wasmtime::Error::msg)
}
