//! An operator's policy can only be narrowed.

use std::path::Path;

use callbox::{Command, Config, Policy, Run};
use callbox_tests::fixture::Fixture;
use callbox_tests::{Toy, config, quiet};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::audit;

/// Trains an epoch under a policy, and returns the error if there is one.
fn under(policy: &str, root: &Path, plugin: Value) -> String {
    let mut options = quiet();
    options.policy = Some(Policy::from_toml(policy).unwrap());
    let toy = &mut Toy { weights: vec![0; 2000] };
    let run = Run::open(config(&root.join("run"), json!({ "p": plugin })), options, toy);
    run.and_then(|mut run| run.epoch_end(toy, &[]))
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

#[test]
fn refusals_name_the_policy() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    let file = Fixture::new("(loop $again (br $again))").write(&root.join("spin.wasm"));
    let digest = callbox::inspect(file.to_str().unwrap(), &[], &quiet()).unwrap().sha256;
    let allow_it = format!("digests = ['{digest}']\nlimits.timeout = '20ms'");
    let roots = format!("output_roots = [{:?}]", root.join("run"));
    std::fs::create_dir(root.join("run")).unwrap();
    std::os::unix::fs::symlink(root, root.join("run/link")).unwrap();

    for (policy, plugin, says) in [
        (&allow_it[..], json!({ "use": file }), "`timeout` limit of 20ms"),
        (
            &allow_it,
            json!({ "use": file, "sandbox": { "timeout": "10ms", "sha256": digest } }),
            "`timeout` limit of 10ms",
        ),
        (
            &allow_it,
            json!({ "use": file, "sandbox": { "timeout": "1s" } }),
            "above 20ms, the most that the program's policy allows",
        ),
        (&allow_it, json!({ "use": "backup" }), "not among the `digests` of the program's policy"),
        ("digests = ['standard']", json!({ "use": file }), "not among the `digests`"),
        (
            "",
            json!({ "use": "backup", "sandbox": { "sha256": digest } }),
            "not the one in `sandbox.sha256`",
        ),
        (
            "grants = ['stop']",
            json!({ "use": "export" }),
            "`models` grant, which is not among the `grants` of",
        ),
        (
            "grants = ['stop']",
            json!({ "use": file, "sandbox": { "grant": "data" } }),
            "`data` grant, which is not among",
        ),
        (
            &roots,
            json!({ "use": "export", "output_dir": root.join("run/link/out") }),
            "outside the `output_roots`",
        ),
        (
            &roots,
            json!({ "use": "export", "output_dir": root.join("run/x/../../out") }),
            "outside the `output_roots`",
        ),
        ("limits.model_bytes = '1KB'", json!({ "use": "export" }), "`model_bytes` limit"),
        ("limits.checkpoint_bytes = '1KB'", json!({ "use": "backup" }), "`checkpoint_bytes` limit"),
    ] {
        let error = under(policy, root, plugin);
        assert!(error.contains(says), "`{error}` should say `{says}`");
    }
    assert_eq!(
        under(&format!("digests = ['standard']\n{roots}"), root, json!({ "use": "export" })),
        ""
    );
}

#[test]
fn a_default_grant_that_is_withheld_is_denied_and_audited() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    // It ignores the answer, since a denial is no trap.
    let file = Fixture::new("(call $append {log} {x} (i32.const 16))").write(&root.join("p.wasm"));
    assert_eq!(under("grants = ['stop']", root, json!({ "use": file })), "");
    assert!(!root.join("run/p").exists());
    assert_eq!(audit(&root.join("run"), "denial")[0]["denied"], "files");
}

#[test]
fn a_misspelt_key_is_an_error() {
    let error = Policy::from_toml("[limits]\nmemroy = 1").unwrap_err();
    assert_eq!(error.to_string(), "there is no key `limits.memroy`; did you mean `memory`?");
}

#[test]
fn no_reload_removes_or_changes_a_policys_plugin() {
    let root = TempDir::new().unwrap();
    let [file, own, dir] = ["callbox.toml", "own.wasm", "run"].map(|name| root.path().join(name));
    Fixture::new("(call $append {log} {a} {})").write(&own);
    std::fs::write(&file, "dir = 'run'\nplugins.theirs.use = 'log'").unwrap();
    let mut options = quiet();
    options.policy = Some(Policy::from_toml(&format!("plugins.own.use = {own:?}")).unwrap());
    let mut run = Run::open(Config::from_file(&file).unwrap(), options, &mut ()).unwrap();
    run.epoch_end(&mut (), &[]).unwrap();
    let mut reload = |config: &str| {
        std::fs::write(&file, config).unwrap();
        std::thread::scope(|scope| {
            let answer = scope.spawn(|| callbox::steer(&dir, Command::Reload, None, &quiet()));
            while !answer.is_finished() {
                run.resume_point(&mut ()).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            answer.join().unwrap().unwrap_or_else(|error| error.to_string())
        })
    };
    Fixture::new("(call $append {log} {b} {})").write(&own);
    assert!(reload("plugins.own.use = 'log'").contains("adds a plugin `own` to every run"));
    assert_eq!(reload("dir = 'run'"), "removed `theirs`");
    run.epoch_end(&mut (), &[]).unwrap();
    run.train_end(&mut ()).unwrap();
    assert_eq!(std::fs::read(dir.join("own/log")).unwrap(), b"aa");
}
