//! What the integration tests share with the program that they kill.

pub mod fixture;
pub mod scenario;

use std::path::Path;
use std::sync::Arc;

use callbox::{Config, Options, Policy};
pub use callbox_test_kit::{Toy, large, ranks, tree};

pub fn config(dir: &Path, plugins: serde_json::Value) -> Config {
    Config::from_json(&serde_json::json!({ "dir": dir, "plugins": plugins }).to_string()).unwrap()
}

pub fn quiet() -> Options {
    let mut options = Options::default();
    options.report = Arc::new(|_, _| {});
    // Cargo puts test programs in `deps`, below the others.
    let own = std::env::current_exe().unwrap();
    let programs = own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap();
    options.sandbox_command = vec![programs.join("test-child").into()];
    options
}

/// As [`quiet`], with every plugin in a process of its own.
pub fn isolating() -> Options {
    let mut options = quiet();
    options.policy = Some(Policy::from_toml("isolate = 'all'").unwrap());
    options
}
