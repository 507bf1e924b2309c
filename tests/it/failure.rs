//! What a plugin's failure leaves behind.

use std::fs;
use std::path::Path;

use callbox::{Condition, Run, Status};
use callbox_tests::fixture::Fixture;
use callbox_tests::{Toy, config, quiet, tree};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::audit;

/// Logs each epoch, saves a model, keeps the epoch as its state, and traps in epoch `fails_in`.
fn logger(root: &Path, fails_in: u64, sandbox: Value) -> Value {
    let mut fixture = Fixture::new(&format!(
        "(i64.store (i32.const 72) (local.get $epoch))
         (call $append {{log}} (i32.const 72) (i32.const 1) {{}})
         (call $save {{latest}} (i32.const 0) {{}})
         (if (i64.eq (local.get $epoch) (i64.const {fails_in})) (then (unreachable)))"
    ));
    fixture.snapshot = "(i32.store8 (i32.const 64) (i32.const 2)) (call $put {epoch} (i32.const 64) (i32.const 1))".into();
    let mut plugin = json!({ "use": fixture.write(&root.join("logger.wasm")), "sandbox": sandbox });
    plugin["sandbox"]["grant"] = "models".into();
    plugin
}

fn train(root: &Path, logger: Value, epochs: u64) -> callbox::Result<Status> {
    let (dir, toy) = (root.join("run"), &mut Toy::default());
    let plugins = json!({ "backup": { "use": "backup", "every": 2 }, "logger": logger });
    let mut run = Run::open(config(&dir, plugins), quiet(), toy)?;
    for epoch in run.position().epoch..epochs {
        toy.weights.push(epoch as u8);
        run.epoch_end(toy, &[])?;
    }
    run.train_end(toy)?;
    Status::read(dir)
}

fn outputs(root: &Path) -> [Vec<u8>; 2] {
    ["log", "models/latest/variables/weights"]
        .map(|path| fs::read(root.join("run/logger").join(path)).unwrap())
}

#[test]
fn failing_commits_nothing_more_and_a_fixed_plugin_resumes() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    train(root, logger(root, 3, json!({})), 6).unwrap_err();
    let status = Status::read(root.join("run")).unwrap();
    assert_eq!(status.condition, Condition::Failed);
    assert_eq!(status.checkpoints.last().unwrap().position.epoch, 2);
    assert_eq!(outputs(root), [[0, 1, 2], [0, 1, 2]], "none of the failed hook's requests ran");

    train(root, logger(root, 99, json!({})), 6).unwrap();
    assert_eq!(outputs(root), [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]]);
}

#[test]
fn disabling_takes_state_and_outputs_back_together() {
    let root = TempDir::new().unwrap();
    let (root, sandbox) = (root.path(), json!({ "on_error": "disable" }));
    // It stays disabled over a resume.
    for epochs in [6, 8] {
        let status = train(root, logger(root, 3, sandbox.clone()), epochs).unwrap();
        assert_eq!(status.position.epoch, epochs);
        assert!(status.plugins[1].disabled.as_ref().unwrap().contains("unreachable"));
        assert_eq!(status.plugins[1].state["epoch"], 1.into());
        assert_eq!(outputs(root), [[0, 1], [0, 1]]);
    }
    train(root, logger(root, 99, sandbox), 9).unwrap();
    assert_eq!(outputs(root)[0], [0, 1, 8]);
}

#[test]
fn the_quota_counts_across_resumes_and_leaves_out_models() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    // Its state is one number with a name of five letters.
    let limited = || logger(root, 99, json!({ "disk": 5 + (5 + 32) }));
    let status = train(root, limited(), 4).unwrap();
    assert_eq!(status.plugins[1].disk, 8);
    assert!(
        status.plugins[1].usage.seconds > 0.0 && status.plugins[1].usage.peak_memory >= 2 << 20
    );
    train(root, limited(), 6).unwrap_err();

    let dir = root.join("run");
    let limit = &audit(&dir, "limit")[0];
    assert_eq!(
        [&limit["plugin"], &limit["hook"], &limit["limit"]],
        ["logger", "epoch-end", "disk"]
    );
    assert_eq!(limit["epoch"], 5);
    let load = &audit(&dir, "load")[1];
    assert_eq!(load["grants"], json!(["stop", "files", "models"]));
    assert_eq!(load["sha256"], status.plugins[1].sha256);
    assert_eq!(audit(&dir, "load")[0]["grants"], json!(["checkpoints"]), "only what it declares");
    assert_eq!(audit(&dir, "request")[1]["request"], "save the model `models/latest`");
}

/// The files in a run's journal and audit log, and their bytes, after some epochs of a plugin that
/// stays within its limits while no checkpoint is taken.
fn overhead(body: &str) -> (usize, usize) {
    let root = TempDir::new_in("/dev/shm").unwrap();
    let (dir, file) =
        (root.path().join("run"), Fixture::new(body).write(&root.path().join("p.wasm")));
    let plugins = json!({
        "backup": { "use": "backup", "every": 1000 },
        "p": { "use": file, "sandbox": { "files": 10, "disk": "100KiB" } },
    });
    let mut run = Run::open(config(&dir, plugins), quiet(), &mut ()).unwrap();
    (0..500).try_for_each(|_| run.epoch_end(&mut (), &[])).unwrap();
    let files: Vec<_> = tree(&dir.join(".callbox")).into_values().flatten().collect();
    (files.len(), files.iter().map(Vec::len).sum())
}

#[test]
fn the_journal_and_audit_log_stay_within_what_the_limits_suggest() {
    for body in [
        "(call $publish (call $fresh) {x} {}) (call $remove (i32.const 0) (i32.const 4) {})",
        "(call $publish {a/b/c} {x} {}) (call $remove {a/b/c} {}) (call $remove {a} {})",
        "(i32.store (i32.const 8) (i32.const 40000))
         (call $records {latest} (i32.const 0) (i32.const 0x10000) (i32.const 40000) (i32.const 8) (i32.const 1) {})
         (call $finish {latest} (i32.const 0) {})",
    ] {
        let (files, bytes) = overhead(body);
        assert!(files < 12 && bytes < 80_000, "{files} files of {bytes} bytes for {body}");
    }
}
