//! Trains the scenario in the folders given, for the tests to trace or kill.

use std::path::PathBuf;

use callbox_tests::large::Mode;
use callbox_tests::scenario::Scenario;

fn main() -> callbox::Result {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [dir, elsewhere, scribe, ranks, mode] =
        arguments.try_into().expect("three paths, a number and a mode");
    let ranks = ranks.to_string_lossy().parse().expect("a number of ranks");
    let mode = Mode::parse(&mode.to_string_lossy());
    Scenario { dir, elsewhere, scribe, ranks, mode }.train().map(drop)
}
