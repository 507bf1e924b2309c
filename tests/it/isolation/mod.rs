//! A plugin in a process of its own does what it does in the host's, and is only harder to escape.

mod confinement;
mod lifetime;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, BinaryArray, Float32Array, Int64Array, RecordBatch, StringArray};
use callbox::{Command, Config, Options, Policy, Run, tensor_from_arrow};
use callbox_tests::fixture::Fixture;
use callbox_tests::{Toy, config, isolating, quiet, tree};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::is_alone;

/// The children of a process that run a plugin of this name.
fn children(parent: u32, plugin: &str) -> Vec<i32> {
    let is_child = |pid: &i32| {
        let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.ends_with(&format!("\0sandbox\0{plugin}\0"))
            && status(*pid, "PPid") == Some(parent.to_string())
    };
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
}

/// A line of a process's or a thread's status, unless it is gone.
fn status(pid: i32, key: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().into()))
}

fn send(pid: i32, signal: i32) {
    // SAFETY: `kill` takes any numbers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The tests' child program, with arguments of its own.
fn playing(arguments: &[&str]) -> Options {
    let mut options = quiet();
    options.sandbox_command.extend(arguments.iter().map(Into::into));
    options
}

/// A run of one isolated plugin, and its process. Tests run side by side, so each has its own name.
fn open(dir: &Path, name: &str, mut sandbox: Value, options: Options) -> (Run, i32) {
    sandbox["isolate"] = true.into();
    let plugins = json!({ name: { "use": "early-stop", "patience": 99, "sandbox": sandbox } });
    let run = Run::open(config(dir, plugins), options, &mut ()).unwrap();
    let [child] = children(std::process::id(), name)[..] else { panic!("not one child") };
    (run, child)
}

fn epoch(run: &mut Run) -> callbox::Result {
    run.epoch_end(&mut (), &[("val_loss", 1.0)]).map(drop)
}

#[test]
fn decisions_messages_outputs_and_resumes_are_the_same() {
    let root = TempDir::new().unwrap();
    fs::write(root.path().join("input"), "given").unwrap();
    let copy = "(i32.load (i32.const 20)) (i32.load (i32.const 24))";
    let reader = Fixture {
        configure: format!("(call $input {{file}} {{}}) (call $info {copy})"),
        describe: "(call $any_setting)".into(),
        ..Fixture::new(&format!(
            "(call $append {{log}} {{ab}} {{}}) (if (i32.wrap_i64 (local.get $epoch))
               (then (call $read {{log}} {{}}) (call $publish {{copy}} {copy} {{}})))"
        ))
    };
    let plugins = json!({
        "stop": { "use": "early-stop", "patience": 3, "restore_best": true },
        "backup": { "use": "backup" },
        "plateau": { "use": "plateau", "patience": 1 },
        "best": { "use": "best-model" },
        "rows": { "use": "tfrecord", "records_file": "records.tfrecord.gz" },
        "reader": { "use": reader.write(&root.path().join("reader.wasm")),
            "file": root.path().join("input"), "sandbox": { "grant": "inputs" } },
    });
    let long = vec![7; 100_000];
    let batch = RecordBatch::try_from_iter([
        ("id", Arc::new(Int64Array::from(vec![Some(i64::MIN), None])) as ArrayRef),
        ("score", Arc::new(Float32Array::from(vec![9.0, 0.5, f32::NAN]).slice(1, 2))),
        ("word", Arc::new(StringArray::from(vec!["é", ""]))),
        ("image", Arc::new(BinaryArray::from(vec![&long[..], b"x"]))),
    ]);
    let batch = batch.unwrap();

    // The first attempt is abandoned after two epochs.
    let train = |modes: [fn() -> Options; 2]| {
        let (dir, said) = (root.path().join("run"), Arc::new(Mutex::new(Vec::new())));
        let _ = fs::remove_dir_all(&dir);
        let attempts = modes.into_iter().zip([2, 99]).map(|(mode, epochs)| {
            let (mut options, toy) = (mode(), &mut Toy::default());
            let (lines, decisions) = (said.clone(), said.clone());
            let mut plugins = plugins.clone();
            plugins["reader"]["sandbox"]["isolate"] = options.policy.is_some().into();
            options.hyperparameters.insert("learning_rate".into(), 0.1.into());
            options.report = Arc::new(move |_, line| lines.lock().unwrap().push(line.to_owned()));
            options.observe =
                Some(Arc::new(move |made| decisions.lock().unwrap().push(format!("{made:?}"))));
            let mut run = Run::open(config(&dir, plugins), options, toy).unwrap();
            while run.position().epoch < epochs && !run.should_stop() {
                toy.weights.push(run.position().epoch as u8);
                run.write_records(toy, &batch).unwrap();
                run.epoch_end(toy, &[("val_loss", 1.0)]).unwrap();
            }
            if run.should_stop() {
                run.train_end(toy).unwrap();
            }
            (run.state().unwrap(), toy.weights.clone())
        });
        (attempts.collect::<Vec<_>>(), tree(&dir), said.lock().unwrap().clone())
    };
    let expected = train([quiet, quiet]);
    assert_eq!(expected.1[Path::new("reader/copy")].as_deref(), Some(&b"ababab"[..]));
    assert!(expected.2.contains(&"[reader] given".to_owned()), "{:?}", expected.2);
    assert_eq!(train([isolating, isolating]), expected);
    assert_eq!(train([isolating, quiet]), expected);
    assert_eq!(train([quiet, isolating]), expected);
}

#[test]
fn tensors_arrive_whole() {
    let written = |options| {
        let dir = TempDir::new().unwrap();
        let plugins = json!({ "debug": { "use": "debug" } });
        let toy = &mut Toy::default();
        let mut run = Run::open(config(dir.path(), plugins), options, toy).unwrap();
        let values = Float32Array::from(vec![1.5, -2.25, 3.0, 1e-30, 0.0, 7.0]);
        let tensor = tensor_from_arrow("w".into(), vec![2, 3], &values).unwrap();
        run.write_tensors(toy, &[tensor]).unwrap();
        run.train_end(toy).unwrap();
        String::from_utf8(tree(dir.path()).into_values().flatten().flatten().collect()).unwrap()
    };
    let expected = written(quiet());
    assert!(expected.contains(r#""shape": [2, 3], "values": [1.5, -2.25, 3"#), "{expected}");
    assert_eq!(written(isolating()), expected);
}

#[test]
fn a_policy_isolates_and_a_config_cannot_opt_out() {
    let root = TempDir::new().unwrap();
    let file = Fixture::new("").write(&root.path().join("p.wasm"));
    let open = |policy: &str, sandbox: Value| -> callbox::Result<_> {
        let mut options = quiet();
        options.policy = Some(Policy::from_toml(policy)?);
        let plugins = json!({
            "ours": { "use": "early-stop", "sandbox": sandbox },
            "theirs": { "use": file, "sandbox": sandbox },
        });
        let _run = Run::open(config(&root.path().join("run"), plugins), options, &mut ())?;
        Ok(["ours", "theirs"].map(|name| children(std::process::id(), name).len()))
    };
    assert_eq!(open("", json!({})).unwrap(), [0, 1]);
    assert_eq!(open("", json!({ "isolate": false })).unwrap(), [0, 0]);
    assert_eq!(open("", json!({ "isolate": true })).unwrap(), [1, 1]);
    assert_eq!(open("isolate = 'custom'", json!({})).unwrap(), [0, 1]);
    assert_eq!(open("isolate = 'all'", json!({})).unwrap(), [1, 1]);
    assert_eq!(
        open("isolate = 'custom'", json!({ "isolate": false })).unwrap_err().to_string(),
        "plugin `theirs`: `sandbox.isolate` is false, but the program's policy isolates this plugin"
    );
    let error = open("isolate = true", json!({})).unwrap_err().to_string();
    assert!(error.contains("`isolate`") && error.contains("custom"), "{error}");
}

#[test]
fn a_reload_moves_a_plugin_into_a_process_and_the_audit_log_says_so() {
    let root = TempDir::new().unwrap();
    let (file, dir) = (root.path().join("callbox.toml"), root.path().join("run"));
    let config = "dir = 'run'\n[plugins.moved]\nuse = 'early-stop'\npatience = 1_000_000_000\n";
    fs::write(&file, config).unwrap();
    let mut run = Run::open(Config::from_file(&file).unwrap(), quiet(), &mut ()).unwrap();
    epoch(&mut run).unwrap();
    fs::write(&file, format!("{config}sandbox.isolate = true")).unwrap();
    std::thread::scope(|scope| {
        let reload = scope.spawn(|| callbox::steer(&dir, Command::Reload, None, &quiet()));
        wait_until("it has reloaded", || epoch(&mut run).map(|()| reload.is_finished()).unwrap());
        reload.join().unwrap().unwrap();
    });
    assert_eq!(children(std::process::id(), "moved").len(), 1);
    assert_eq!(run.state().unwrap()["moved"]["wait"], (run.position().epoch - 1).into());
    let loads = crate::audit(&dir, "load").into_iter().map(|load| load["isolated"] == true);
    assert_eq!(loads.collect::<Vec<_>>(), [false, true]);
}

#[test]
fn a_missing_or_wrong_program_is_an_error_that_names_the_remedy() {
    let dir = TempDir::new().unwrap();
    let greet = r"printf '\4\0\0\0\0\0\0\0\3old'; exec cat";
    for (command, says) in [
        (&["/no/such/callbox"][..], "cannot run /no/such/callbox"),
        (&["/bin/sh", "-c", "echo no such command >&2; exit 2"], "no such command"),
        (&["/bin/sh", "-c", greet], "is old, not callbox"),
    ] {
        let mut options = isolating();
        options.sandbox_command = command.iter().map(Into::into).collect();
        let plugins = json!({ "p": { "use": "early-stop", "sandbox": { "on_error": "disable" } } });
        let error = callbox::check(&config(dir.path(), plugins), &options).unwrap_err().to_string();
        assert!(error.starts_with("plugin `p`") && error.contains(says), "{error}");
        assert!(error.contains("set CALLBOX_SANDBOX to its path"), "{error}");
        assert!(error.ends_with("`sandbox.isolate = false`"), "{error}");
    }
}

#[test]
fn compiling_is_limited_and_its_code_is_kept_from_the_host() {
    if !is_alone("isolation::compiling_is_limited_and_its_code_is_kept_from_the_host") {
        return;
    }
    let root = TempDir::new().unwrap();
    let cache = root.path().join("cache");
    // SAFETY: the test has its process to itself.
    unsafe { std::env::set_var("CALLBOX_CACHE_DIR", &cache) };
    let check = |file: &Path, sandbox: Value| {
        let plugins = json!({ "p": { "use": file, "sandbox": sandbox } });
        let checked = callbox::check(&config(&root.path().join("run"), plugins), &quiet());
        checked.err().map(|error| error.to_string()).unwrap_or_default()
    };
    let divide = "(global.set $count (i32.div_s (i32.const 7) (i32.load (global.get $count))))";
    let heavy = Fixture::new(&divide.repeat(90_000)).write(&root.path().join("heavy.wasm"));
    for (limit, value) in [("compile_timeout", "20ms"), ("compile_memory", "8MiB")] {
        let error = check(&heavy, json!({ limit: value }));
        assert!(error.contains(&format!("start-up: it went past its `{limit}` limit")), "{error}");
    }

    let light = Fixture::new("").write(&root.path().join("light.wasm"));
    assert_eq!(check(&light, json!({ "isolate": true })), "");
    // A compile that fails leaves its lock file.
    let entries = || {
        let mut entries = tree(&cache);
        entries.retain(|name, _| !name.to_string_lossy().starts_with("lock-"));
        entries
    };
    let confined = entries();
    assert_eq!(confined.len(), 1);
    assert_eq!(check(&light, json!({ "isolate": true, "compile_timeout": "1ms" })), "");
    // The host compiles its own, even if the child's is put in the place of that.
    assert_eq!(check(&light, json!({ "isolate": false })), "");
    let (own, code) = entries().into_iter().find(|(name, _)| !confined.contains_key(name)).unwrap();
    fs::copy(cache.join(confined.keys().next().unwrap()), cache.join(&own)).unwrap();
    let status = std::process::Command::new(env!("CARGO_BIN_EXE_test-child"))
        .args(["--inspect".as_ref(), light.as_os_str()])
        .status();
    assert!(status.unwrap().success());
    assert_eq!(fs::read(cache.join(own)).ok(), code);
}
