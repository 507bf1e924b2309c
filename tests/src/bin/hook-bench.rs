//! Prints the seconds that an iteration hook takes, and then those of its peer: an empty component
//! call, or for an isolated plugin one byte to another process and back.

#[path = "../../../host/sandbox/src/wasm/tuning.rs"]
mod tuning;

use std::hint::black_box;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use callbox::Run;
use callbox_tests::{config, quiet};
use serde_json::json;
use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Result, Store};

const ROUNDS: usize = 51;
const METRICS: [(&str, f64); 5] = [
    ("accuracy", 0.9),
    ("learning_rate", 0.001),
    ("loss", 0.3),
    ("precision", 0.8),
    ("recall", 0.7),
];
const EMPTY: &str = r#"(component
    (core module $module (func (export "empty")))
    (core instance $instance (instantiate $module))
    (func (export "empty") (canon lift (core func $instance "empty"))))"#;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["in-process", dir] => against_an_empty_call(dir.as_ref()),
        ["isolated", dir] => against_a_round_trip(dir.as_ref()),
        ["echo"] => echo(),
        _ => wasmtime::bail!("usage: hook-bench in-process|isolated RUN_FOLDER"),
    }
}

fn against_an_empty_call(dir: &Path) -> Result<()> {
    let engine = Engine::new(&tuning::config())?;
    let component = Component::new(&engine, wat::parse_str(EMPTY)?)?;
    let mut store = Store::new(&engine, ());
    store.set_epoch_deadline(1);
    let instance = Linker::new(&engine).instantiate(&mut store, &component)?;
    let empty = instance.get_typed_func::<(), ()>(&mut store, "empty")?;
    compare(dir, false, 100_000, || empty.call(&mut store, ()))
}

fn against_a_round_trip(dir: &Path) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut peer = command.arg("echo").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut there, mut back) = peer.stdin.take().zip(peer.stdout.take()).expect("both are piped");
    compare(dir, true, 2_000, move || {
        Ok(there.write_all(&[1]).and_then(|()| back.read_exact(&mut [0]))?)
    })?;
    Ok(peer.wait().map(drop)?)
}

fn echo() -> Result<()> {
    let (mut input, mut output) = (std::io::stdin().lock(), std::io::stdout().lock());
    while input.read(&mut [0])? == 1 {
        // A line's end is written at once.
        output.write_all(b"\n")?;
    }
    Ok(())
}

fn compare(
    dir: &Path,
    isolate: bool,
    calls: u32,
    mut peer: impl FnMut() -> Result<()>,
) -> Result<()> {
    let guard = json!({ "use": "guard", "non_finite": "loss", "sandbox": { "isolate": isolate } });
    let mut run = Run::open(config(dir, json!({ "guard": guard })), quiet(), &mut ())?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(per_call(calls, || Ok(run.iteration_end(&mut (), black_box(&METRICS))?))?);
        theirs.push(per_call(calls, &mut peer)?);
    }
    println!("{} {}", median(ours), median(theirs));
    Ok(())
}

fn per_call(calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| call())?;
    Ok(start.elapsed().as_secs_f64() / f64::from(calls))
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
