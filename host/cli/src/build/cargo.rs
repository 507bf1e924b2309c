//! Builds a Rust project, so that its bytes do not depend on where this machine keeps things.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    /// `None` for a dependency by path.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Returns the path of the module.
pub fn build(project: &Path, target: &str) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--release", "--lib", "--message-format=json-render-diagnostics"])
        .arg(format!("--target={target}"));
    let remap = |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
    add_rustflags(&mut cargo, neutral_names(project, target)?.into_iter().map(remap).collect());
    let output = run(&mut cargo, project).with_context(|| {
        format!("cannot build; if the target is missing, run `rustup target add {target}`")
    })?;

    // The project's own artifact comes after those of its dependencies.
    let mut files = (output.lines().rev())
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter_map(|message| {
            let mut files =
                message["filenames"].as_array()?.iter().filter_map(|file| file.as_str());
            files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
        });
    files.next().context(
        "cargo built no .wasm file; the crate needs `crate-type = [\"cdylib\"]` under `[lib]`",
    )
}

/// A panic's message has the path of its source file. Cargo makes the workspace's own paths
/// relative, and this gives every other folder of sources a name that is the same on all machines.
fn neutral_names(project: &Path, target: &str) -> Result<BTreeMap<PathBuf, String>> {
    let arguments = ["metadata", "--format-version=1", "--filter-platform", target];
    let metadata = run(Command::new("cargo").args(arguments), project)?;
    let metadata: Metadata = serde_json::from_str(&metadata).context("cannot read the project")?;
    let mut names = BTreeMap::from([(metadata.target_directory, "target".into())]);
    for Package { name, source, manifest_path } in metadata.packages {
        let folder = manifest_path.parent().unwrap_or(&manifest_path);
        match source {
            None if folder.starts_with(&metadata.workspace_root) => continue,
            // One name for a whole registry, so that a new dependency does not rebuild the others.
            Some(source) if !source.starts_with("git+") => {
                names.insert(folder.parent().unwrap_or(folder).into(), "registry".into())
            }
            _ => names.insert(folder.into(), name),
        };
    }

    // With the `rust-src` component installed, the standard library's paths are local ones too.
    let sysroot = run(Command::new("rustc").arg("--print=sysroot"), project)?;
    let version = run(Command::new("rustc").arg("-vV"), project)?;
    if let Some(commit) = version.lines().find_map(|line| line.strip_prefix("commit-hash: ")) {
        let sources = Path::new(sysroot.trim()).join("lib/rustlib/src/rust");
        names.insert(sources, format!("/rustc/{commit}"));
    }
    Ok(names)
}

/// Cargo takes flags from one place only, so these are added where the user's own would be.
fn add_rustflags(cargo: &mut Command, flags: Vec<String>) {
    const ENCODED: &str = "CARGO_ENCODED_RUSTFLAGS";
    let spaced = |flags: String| flags.split_whitespace().collect::<Vec<_>>().join("\x1f");
    match std::env::var(ENCODED).or_else(|_| std::env::var("RUSTFLAGS").map(spaced)) {
        Ok(own) => {
            let all = [own].into_iter().filter(|own| !own.is_empty()).chain(flags);
            cargo.env(ENCODED, all.collect::<Vec<_>>().join("\x1f"))
        }
        // A JSON list of strings is also one in TOML. Cargo joins it to that in its config files.
        Err(_) => cargo.arg(format!("--config=build.rustflags={}", serde_json::json!(flags))),
    };
}

/// Returns what a program prints. Its errors go straight to the user.
fn run(command: &mut Command, project: &Path) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.current_dir(project).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
