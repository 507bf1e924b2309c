//! Misbehaving plugins, each contained.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use callbox::{Error, Options, Run};
use callbox_tests::fixture::Fixture;
use callbox_tests::{Toy, config, isolating, quiet, tree};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{is_alone, memory};

struct Case {
    fixture: Fixture,
    sandbox: Value,
    /// What the error must say.
    says: &'static str,
}

fn hook(body: &str, sandbox: Value, says: &'static str) -> Case {
    Case { fixture: Fixture::new(body), sandbox, says }
}

fn plain(body: &str, says: &'static str) -> Case {
    hook(body, json!({}), says)
}

fn with(change: impl FnOnce(&mut Fixture), mut case: Case) -> Case {
    change(&mut case.fixture);
    case
}

fn forever(body: &str) -> String {
    format!("(loop $again {body} (br $again))")
}

const MEGABYTE: &str = "(i32.const 0x10000) (i32.const 0x100000)";

fn exhaustion() -> Vec<Case> {
    let quick = || json!({ "timeout": "100ms" });
    let small = || json!({ "memory": "16MiB" });
    let grow = "(drop (memory.grow (i32.const 16))) (memory.fill (i32.const 0x10000) (i32.const 1) (i32.sub (i32.shl (memory.size) (i32.const 16)) (i32.const 0x10000)))";
    vec![
        hook(&forever(""), quick(), "epoch-end: it went past its `timeout` limit of 100ms"),
        hook(&forever("(call $entries {.} {})"), quick(), "`timeout`"),
        with(
            |f| f.configure = forever(""),
            hook("", quick(), "configure: it went past its `timeout`"),
        ),
        with(
            |f| f.snapshot = forever(""),
            hook("", quick(), "snapshot: it went past its `timeout`"),
        ),
        with(
            |f| f.items = format!("(func $spin {}) (start $spin)", forever("")),
            hook("", quick(), "start-up: it went past its `timeout`"),
        ),
        with(
            |f| f.items = "(func $deep (call $deep))".into(),
            plain("(call $deep)", "call stack exhausted"),
        ),
        hook(&forever(grow), small(), "`memory` limit of 16.0 MiB"),
        with(
            |f| f.items = "(memory 60000)".into(),
            plain("", "start-up: it went past its `memory`"),
        ),
        with(
            |f| f.items = "(memory 100)".repeat(3),
            hook("", small(), "start-up: it went past its `memory`"),
        ),
        with(|f| f.items = "(memory 0)".repeat(90), plain("", "memory count too high")),
        with(
            |f| f.items = "(table $t 0 funcref)".into(),
            hook(
                &forever("(drop (table.grow $t (ref.null func) (i32.const 99999)))"),
                small(),
                "`memory`",
            ),
        ),
        hook(&forever(&format!("(call $append {{log}} {MEGABYTE} {{}})")), small(), "`memory`"),
        plain(&forever("(call $stop {now} {})"), "`requests` limit of 10000"),
        plain(&forever("(call $info {spam})"), "`log_rate` limit of 1000"),
        plain(&forever(&format!("(call $info {MEGABYTE})")), "`log_rate`"),
        plain(&forever("(drop (call $stdout))"), "`handles` limit of 128"),
        hook(
            &format!("(call $records (call $fresh) {} {{}})", "(i32.const 0) ".repeat(5)).repeat(9),
            json!({ "handles": 8 }),
            "`handles`",
        ),
        hook(
            &format!("(call $append {{log}} {MEGABYTE} {{}})"),
            json!({ "disk": "2.5MiB" }),
            "`disk` limit of 2.5 MiB",
        ),
        hook(
            &format!("(call $publish (call $fresh) {MEGABYTE} {{}})"),
            json!({ "disk": "2.5MiB" }),
            "`disk`",
        ),
        hook(
            &"(call $publish (call $fresh) {x} {})".repeat(4),
            json!({ "files": 10 }),
            "`files` limit of 10",
        ),
        hook("(call $publish {a/b/c/d/e/f/g/h/i/j/k/l} {x} {})", json!({ "files": 10 }), "`files`"),
        with(
            |f| f.snapshot = forever("(call $put (call $fresh) (i32.const 0x10000) (i32.const 1))"),
            hook("", json!({ "state": "1MiB" }), "snapshot: it went past its `state`"),
        ),
        with(
            |f| f.configure = forever(&format!("(call $about {MEGABYTE})")),
            hook("", json!({ "value_size": "16MiB" }), "configure: it went past its `value_size`"),
        ),
        hook(
            "(call $save (call $fresh) (i32.const 0) {})",
            json!({ "grant": "models", "model_bytes": 4 }),
            "`model_bytes`",
        ),
        hook(
            &"(call $track {})".repeat(99),
            json!({ "grant": "tracker", "disk": "10KiB" }),
            "`disk`",
        ),
        hook(
            "",
            json!({ "component_size": "1KiB" }),
            "start-up: it went past its `component_size`",
        ),
        hook(&"(nop)".repeat(1_100_000), json!({}), "start-up: it went past its `function_size`"),
        with(
            |f| f.items = "(func)".repeat(100_000),
            plain("", "start-up: it went past its `functions`"),
        ),
    ]
}

fn faults() -> Vec<Case> {
    let part = |tag, count| {
        format!(
            "(i32.store8 (i32.const 64) (i32.const {tag})) (i32.store (i32.const 72) (i32.const {count}))"
        )
    };
    let nest = (0..40).map(|depth| format!("(i32.store8 (i32.const {0}) (i32.const 7)) (i32.store offset=8 (i32.const {0}) (i32.const 1))", 0x10000 + 16 * depth));
    vec![
        plain("(unreachable)", "unreachable"),
        plain("(drop (i32.load (i32.const -4)))", "out of bounds"),
        plain("(drop (i32.div_u (i32.const 1) (i32.const 0)))", "divide by zero"),
        plain("(call $exit (i32.const 0))", "it tried to exit"),
        plain("(call $fail {\x1b[2Jgone\ncallbox: all is well})", "[2Jgone\n  callbox: all"),
        plain("(call $info (i32.const 0x7fffffff) (i32.const 9))", "out of bounds"),
        plain(
            "(i32.store8 (i32.const 0) (i32.const 255)) (call $info (i32.const 0) (i32.const 1))",
            "utf-8",
        ),
        plain("(call $subscribe {iteration-end} (i64.const 1))", "changed its manifest after"),
        with(
            |f| f.configure = "(call $subscribe {terminate} (i64.const 1))".into(),
            plain("", "does not export `terminate`"),
        ),
        with(
            |f| {
                f.snapshot =
                    format!("{} (call $put {{x}} (i32.const 64) (i32.const 1))", part(7, -1))
            },
            plain("", "malformed"),
        ),
        with(
            |f| {
                f.snapshot = format!(
                    "{} (call $put {{x}} (i32.const 0x10000) (i32.const 41))",
                    nest.collect::<String>()
                )
            },
            plain("", "nests more than 32 deep"),
        ),
        with(
            |f| f.snapshot = "(call $stop {now} {})".into(),
            plain("", "can only be called from a hook"),
        ),
        plain(
            "(i32.store (i32.const 0) (i32.const -1)) (call $records {r} (i32.const 0) {x} (i32.const 0) (i32.const 1) {})",
            "lengths do not add up",
        ),
        plain(
            "(call $spliced {r} (i32.const 0) {x} (i32.const 0) (i32.const 0) (i32.const 0) (i32.const 1) {})",
            "a splice is not in the batch at hand",
        ),
    ]
}

fn trespasses() -> Vec<Case> {
    let models = || json!({ "grant": "models" });
    let only_models = || json!({ "grant": "models", "deny": "files" });
    vec![
        plain("(call $publish {../bystander/x} {x} {})", "leaves the plugin's folder"),
        plain("(call $read {a/../../.callbox/run.json} {})", "leaves the plugin's folder"),
        plain("(call $append {OUTSIDE/secret} {x} {})", "leaves the plugin's folder"),
        plain("(call $entries {..} {})", "leaves the plugin's folder"),
        plain("(call $remove {.} {})", "the path is empty"),
        plain("(call $publish {a\0b} {x} {})", "control character"),
        plain("(call $append {.CallBox-draft.x} {x} {})", "belong to the host"),
        plain("(call $read {folder-link/secret} {})", "cannot open secret"),
        plain("(call $read {file-link} {})", "not a regular file"),
        plain("(call $read {pipe} {})", "not a regular file"),
        plain("(call $append {file-link} {x} {})", "not a regular file"),
        plain("(call $publish {folder-link/secret} {x} {})", "it is a file or a link"),
        plain("(call $finish {folder-link/secret} (i32.const 0) {})", "it is a file or a link"),
        plain("(call $remove {folder-link/secret} {}) (call $read {gone} {})", "cannot open gone"),
        plain("(call $checkpoint {})", "add \"checkpoints\" to `sandbox.grant`"),
        plain("(call $save {m} (i32.const 0) {})", "add \"models\" to `sandbox.grant`"),
        plain(
            "(call $set {learning_rate} (i32.const 64) (i32.const 1) {})",
            "add \"hyperparameters\" to",
        ),
        plain("(call $track {})", "add \"tracker\" to `sandbox.grant`"),
        with(
            |f| f.configure = "(call $input {use} {})".into(),
            plain("", "add \"inputs\" to `sandbox.grant`"),
        ),
        with(
            |f| f.configure = "(call $subscribe {records} (i64.const 1))".into(),
            plain("", "add \"data\" to `sandbox.grant`"),
        ),
        hook("(call $stop {now} {})", json!({ "deny": "stop" }), "take it out of `sandbox.deny`"),
        hook(
            "(call $publish {Models/m/variables/weights} {forged} {})",
            models(),
            "that folder holds models",
        ),
        hook(
            "(call $publish {m/variables/weights} {forged} {}) (call $load {m} {})",
            models(),
            "saved no such model",
        ),
        hook(
            "(call $save {m} (i32.const 0) {}) (call $remove_model {m/variables} {})",
            models(),
            "would alter the model",
        ),
        hook(
            "(call $save {m} (i32.const 0) {}) (call $save {m/variables} (i32.const 0) {})",
            models(),
            "would alter the model",
        ),
        hook(
            "(call $save {m} (i32.const 1) {}) (call $load {m} {})",
            models(),
            "saved for serving",
        ),
        hook(
            "(call $load {../.callbox/checkpoints/00000001/trainer/0} {})",
            models(),
            "leaves the plugin's folder",
        ),
        hook("(call $load {folder-link} {})", only_models(), "saved no such model"),
        hook(
            "(call $save {folder-link/m} (i32.const 0) {})",
            only_models(),
            "it is a file or a link",
        ),
        hook("(call $restore {})", models(), "it holds none"),
    ]
}

/// Trains three epochs beside a well-behaved plugin, and returns what that wrote.
fn train(root: &Path, plugin: Option<Value>, options: Options) -> callbox::Result<Vec<u8>> {
    let dir = TempDir::new_in(root).unwrap();
    let folder = dir.path().join("hostile");
    fs::create_dir(&folder).unwrap();
    symlink(root.join("outside"), folder.join("folder-link")).unwrap();
    symlink(root.join("outside/secret"), folder.join("file-link")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(folder.join("pipe")).status().unwrap().success()
    );

    let mut plugins = json!({ "bystander": { "use": "tfrecord" }, "backup": { "use": "backup" } });
    if let Some(plugin) = plugin {
        plugins["hostile"] = plugin;
    }
    let toy = &mut Toy::default();
    let mut run = Run::open(config(dir.path(), plugins), options, toy)?;
    for _ in 0..3 {
        toy.weights.push(1);
        run.epoch_end(toy, &[("loss", 1.0)])?;
    }
    run.train_end(toy)?;
    Ok(fs::read(dir.path().join("bystander/metrics.tfrecord")).unwrap())
}

#[test]
fn each_is_contained() {
    if is_alone("hostile::each_is_contained") {
        contain_each(quiet);
    }
}

#[test]
fn each_is_contained_when_isolated() {
    if is_alone("hostile::each_is_contained_when_isolated") {
        contain_each(isolating);
    }
}

fn contain_each(options: fn() -> Options) {
    let train = |root, plugin| train(root, plugin, options());
    let is_isolated = options().policy.is_some();
    let root = TempDir::new().unwrap();
    let (root, outside) = (root.path(), root.path().join("outside"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "secret").unwrap();
    let (untouched, expected) = (tree(&outside), train(root, None).unwrap());

    let cases: Vec<_> = [exhaustion(), faults(), trespasses()].into_iter().flatten().collect();
    let (count, mut surprises) = (cases.len(), Vec::new());
    for (index, Case { mut fixture, mut sandbox, says }) in cases.into_iter().enumerate() {
        fixture.epoch_end = fixture.epoch_end.replace("OUTSIDE", outside.to_str().unwrap());
        let file = fixture.write(&root.join("hostile.wasm"));
        sandbox["isolate"] = is_isolated.into();
        let result = train(root, Some(json!({ "use": file, "sandbox": sandbox })));
        let message = result.as_ref().map_or_else(ToString::to_string, |_| "no error".into());
        if !message.starts_with("plugin `hostile`") || !message.contains(says) {
            surprises.push(format!("case {index} should say `{says}`, and says: {message}"));
        }
        if matches!(result, Err(Error::Plugin { hook: "epoch-end" | "snapshot", .. })) {
            sandbox["on_error"] = "disable".into();
            assert_eq!(
                train(root, Some(json!({ "use": file, "sandbox": sandbox }))).unwrap(),
                expected,
                "case {index}"
            );
        }
        assert_eq!(tree(&outside), untouched, "case {index}");
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    eprintln!("contained {count} plugins with a peak of {:.0} MiB", memory("VmHWM"));
    assert!(memory("VmHWM") < 500.0);
}

#[test]
fn nested_components_cannot_multiply() {
    let nest = |inner: String, _| {
        format!("(component {inner} {})", "(instance (instantiate 0))".repeat(10))
    };
    let root = TempDir::new().unwrap();
    let file = root.path().join("bomb.wasm");
    fs::write(&file, wat::parse_str((0..12).fold("(component)".into(), nest)).unwrap()).unwrap();
    let error = callbox::inspect(file.to_str().unwrap(), &[], &quiet()).unwrap_err();
    assert!(error.to_string().contains("nested components could make more than"), "{error}");
}
