//! A libFuzzer target for each parser. `scripts/fuzz` chooses one with `FUZZ_TARGET`.

#![no_main]

mod schema;

use std::io::Cursor;
use std::path::{Component, Path};
use std::sync::LazyLock;

use callbox::tfrecord::Reader;
use callbox::{Config, Policy};
use callbox_core::Name;
use callbox_tests::{config, quiet};
use serde_json::json;

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("FUZZ_TARGET").unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = &*String::from_utf8_lossy(input);
    match TARGET.as_str() {
        "config" => {
            drop((Config::from_toml(text), Config::from_json(text), Policy::from_toml(text)))
        }
        "metric-log" => drop(callbox_cli::metric_log::parse(input, &mut drop)),
        "tfrecord" => read_records(input),
        "example" => drop(callbox_cli::tfrecord::example::decode(input)),
        "schema" => drop((schema::binary::features(input), schema::text::features(text))),
        "path" => check_path(text),
        "pipe" => callbox_sandbox::fuzz_parent(input),
        "serve" => serve(input),
        other => panic!("there is no target {other}"),
    }
});

fn read_records(input: &[u8]) {
    let Ok(mut reader) = Reader::new(Cursor::new(input.to_vec()), Path::new("input")) else {
        return;
    };
    while let Ok(Some(_)) = reader.next_record() {}
}

fn check_path(path: &str) {
    let Ok(name) = Name::entry(path) else { return };
    let is_plain = |part| matches!(part, Component::Normal(part) if !part.to_string_lossy().starts_with(Name::RESERVED));
    assert!(Path::new(name.as_str()).components().all(is_plain));
    assert_eq!(Name::entry(name.as_str()), Ok(name));
}

/// The run is open before the input comes, so the input cannot choose a folder or a URL.
fn serve(input: &[u8]) {
    let dir = tempfile::tempdir().unwrap();
    let plugins = json!({ "rows": { "use": "tfrecord" }, "board": { "use": "tensorboard" } });
    let lines = [br#"{"call": "open", "protocol": 1}"#, &b"\n"[..], input].concat();
    let path = dir.path().join("replies");
    let (lines, replies) = (std::io::Cursor::new(lines), std::fs::File::create(&path).unwrap());
    let config = config(&dir.path().join("run"), plugins);
    callbox_cli::serve::serve(config, quiet(), lines, replies).unwrap();
    let replies = std::fs::read_to_string(path).unwrap();
    assert!(replies.starts_with(r#"{"ok""#));
    assert!(replies.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
}
