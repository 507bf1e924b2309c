//! Trains the scenario in the folders given, for the tests to trace or kill.

use std::path::PathBuf;

use callbox_tests::scenario::Scenario;

fn main() -> callbox::Result {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [dir, elsewhere, scribe] = paths.try_into().expect("three paths");
    Scenario { dir, elsewhere, scribe }.train().map(drop)
}
