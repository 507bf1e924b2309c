//! A good guest in someone else's process.

use std::path::Path;
use std::thread;

use callbox::Run;
use callbox_tests::fixture::Fixture;
use callbox_tests::{config, quiet};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{is_alone, memory};

fn open(dir: &Path, plugin: Value) -> Run {
    Run::open(config(dir, json!({ "p": plugin })), quiet(), &mut ()).unwrap()
}

#[test]
fn endless_recursion_from_a_thread_with_a_small_stack() {
    let root = TempDir::new().unwrap();
    let fixture =
        Fixture { items: "(func $deep (call $deep))".into(), ..Fixture::new("(call $deep)") };
    let plugins = json!({
        "rows": { "use": "tfrecord", "compression": "gzip" },
        "deep": { "use": fixture.write(&root.path().join("deep.wasm")), "sandbox": { "isolate": false } },
    });
    let config = config(&root.path().join("run"), plugins);
    let recurse = move || Run::open(config, quiet(), &mut ())?.epoch_end(&mut (), &[]);
    let error = thread::Builder::new()
        .stack_size(128 << 10)
        .spawn(recurse)
        .unwrap()
        .join()
        .unwrap()
        .unwrap_err();
    assert!(error.to_string().contains("call stack exhausted"), "{error}");
}

#[test]
fn inside_a_tokio_task() {
    let root = TempDir::new().unwrap();
    let plugin = json!({ "use": Fixture::new("(drop (call $stdout)) (call $stop {done} {})").write(&root.path().join("p.wasm")), "sandbox": { "isolate": false } });
    let dir = root.path().join("run");
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(async move {
        let mut run = open(&dir, plugin);
        tokio::task::yield_now().await;
        run.epoch_end(&mut (), &[]).unwrap();
        run.should_stop()
    });
    assert!(runtime.block_on(task).unwrap());
}

#[test]
fn one_timeout_touches_none_of_two_hundred_runs() {
    let root = TempDir::new().unwrap();
    let watcher = json!({ "use": "early-stop", "patience": u64::MAX });
    let mut runs: Vec<_> =
        (0..200).map(|index| open(&root.path().join(index.to_string()), watcher.clone())).collect();
    let file = Fixture::new("(loop $again (br $again))").write(&root.path().join("spin.wasm"));
    let mut spinner = open(
        &root.path().join("spinner"),
        json!({ "use": file, "sandbox": { "timeout": "300ms", "isolate": false } }),
    );

    let spinning = thread::spawn(move || spinner.epoch_end(&mut (), &[]));
    let (mut epochs, mut is_over) = (0, false);
    while !is_over {
        is_over = spinning.is_finished();
        runs.iter_mut().for_each(|run| run.epoch_end(&mut (), &[("val_loss", 1.0)]).unwrap());
        epochs += 1;
    }
    assert!(spinning.join().unwrap().unwrap_err().to_string().contains("`timeout`"));
    for run in &mut runs {
        assert_eq!(run.state().unwrap()["p"]["wait"], (epochs - 1).into());
    }
}

#[test]
fn a_million_hooks_leave_memory_flat() {
    if !is_alone("process::a_million_hooks_leave_memory_flat") {
        return;
    }
    let root = TempDir::new().unwrap();
    let plugins = json!({
        "stop": { "use": "early-stop", "patience": u64::MAX },
        "rows": { "use": "tfrecord", "metrics": "iteration" },
    });
    let mut run = Run::open(config(root.path(), plugins), quiet(), &mut ()).unwrap();
    let mut train = |steps| {
        for _ in 0..steps {
            run.iteration_end(&mut (), &[("loss", 1.0)]).unwrap();
            run.evaluation_end(&mut (), &[("val_loss", 1.0)]).unwrap();
        }
        memory("VmRSS")
    };
    let (before, after) = (train(10_000), train(500_000));
    assert!(after - before < 1.0, "from {before} MiB to {after} MiB");
}
