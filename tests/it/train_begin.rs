//! What a plugin in any language may ask for when `train-begin` comes again after a resume.

use callbox::Run;
use callbox_tests::fixture::Fixture;
use callbox_tests::{Toy, config, quiet};
use serde_json::json;
use tempfile::TempDir;

/// The weights in the model that `train-begin` saves, after an epoch in each of two attempts.
fn saved_at_the_start(before_saving: &str) -> Vec<u8> {
    let root = TempDir::new().unwrap();
    let fixture = Fixture {
        describe: "(call $subscribe {train-begin} (i64.const 1))".into(),
        train_begin: format!("{before_saving} (call $save {{first}} (i32.const 0) {{}})"),
        ..Fixture::default()
    };
    let file = fixture.write(&root.path().join("saver.wasm"));
    let saver = json!({ "use": file, "sandbox": { "grant": "models" } });
    let dir = root.path().join("run");
    for _ in 0..2 {
        let plugins = json!({ "backup": { "use": "backup" }, "saver": saver });
        let toy = &mut Toy::default();
        let mut run = Run::open(config(&dir, plugins), quiet(), toy).unwrap();
        run.train_begin(toy, None, None).unwrap();
        toy.weights.push(7);
        run.epoch_end(toy, &[]).unwrap();
    }
    std::fs::read(dir.join("saver/models/first/variables/weights")).unwrap()
}

#[test]
fn its_changes_are_made_once_unless_it_asks_whether_it_was_resumed() {
    assert_eq!(saved_at_the_start(""), [0_u8; 0]);
    assert_eq!(saved_at_the_start("(drop (call $resumed))"), [7]);
}
