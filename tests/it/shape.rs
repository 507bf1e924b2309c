//! What the compiler does not hold of the project's shape.

use std::fs;
use std::path::Path;
use std::process::Command;

use callbox_core::text::sha256;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn the_engine_and_its_tests_build_without_the_heavy_libraries() {
    let mut command = Command::new(env!("CARGO"));
    command.args(["tree", "--offline", "--package", "callbox-engine", "--prefix", "none"]);
    let output = command.current_dir(root()).output().unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    assert!(tree.contains("callbox-store"), "{}", String::from_utf8_lossy(&output.stderr));
    for heavy in ["wasmtime", "arrow", "tokio", "object_store"] {
        assert!(!tree.contains(heavy), "{heavy} is in the engine's tree:\n{tree}");
    }
}

/// A plugin names the WIT by its version, so a released version must always mean the same items.
#[test]
fn a_changed_wit_has_a_changed_version() {
    let files = callbox_tests::tree(&root().join("wit"));
    let texts = files.iter().filter(|(path, _)| path.extension().is_some_and(|end| end == "wit"));
    let text: Vec<u8> = texts.flat_map(|(_, bytes)| bytes.clone().unwrap()).collect();
    let text = String::from_utf8(text).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let words: Vec<_> = code.flat_map(str::split_whitespace).collect();

    let package = words.iter().find_map(|word| word.strip_prefix("callbox:plugin@")).unwrap();
    let line = format!("{} {}", package.trim_end_matches(';'), sha256(words.join(" ").as_bytes()));
    let versions = fs::read_to_string(root().join("wit/versions.txt")).unwrap();
    assert!(
        versions.lines().any(|listed| listed == line),
        "the WIT has changed; if its version has been released, raise that. wit/versions.txt then \
         needs the line:\n{line}"
    );
}
