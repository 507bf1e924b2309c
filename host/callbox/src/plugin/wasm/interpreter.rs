//! CPython as a component, made once a machine by componentize-py. No user's code goes into it.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::cache::Cache;
use crate::Options;
use crate::model::text::{printable_lines, sha256};

const TOOL: &str = "componentize-py";

macro_rules! sources {
    ($($folder:literal: $($path:literal),+;)+) => {
        [$($(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $folder, $path)))),+),+]
    };
}

const SOURCES: &[(&str, &str)] = &sources! {
    "": "wit/world.wit", "wit/types.wit", "wit/hooks.wit", "wit/basics.wit", "wit/capabilities.wit";
    "plugins/interpreter/": "app.py", "wit_host.py", "stdlib.py";
    "python/": "callbox_plugin/__init__.py", "callbox_plugin/_capabilities.py", "callbox_plugin/_data.py",
        "callbox_plugin/_driver.py", "callbox_plugin/_host.py", "callbox_plugin/_model.py",
        "callbox_plugin/_plugin.py", "callbox_plugin/_settings.py", "callbox_plugin/_sharing.py",
        "callbox_plugin/_state.py", "callbox_plugin/_png.py", "callbox_plugin/_packed.py";
};

pub fn interpreter(options: &Options) -> Result<Vec<u8>, String> {
    let sources: String = SOURCES.iter().map(|(_, source)| *source).collect();
    let name = format!("python-{}.component", sha256(sources.as_bytes()));
    let cache = Cache::open(options);
    let mut component = Vec::new();
    if cache
        .get(&name)
        .is_some_and(|(file, len)| file.take(len).read_to_end(&mut component).is_ok())
    {
        return Ok(component);
    }
    let Some(tool) = find_tool(options) else {
        return Err(format!(
            "a .py plugin needs {TOOL}: run `pip install 'callbox[python-plugins]'`, \
             or make a .wasm of it elsewhere with `callbox build`"
        ));
    };
    options
        .info("building the sandboxed Python interpreter, once for this machine (about a minute)");
    let component = build(&tool).map_err(|error| format!("{} failed: {error}", tool.display()))?;
    cache.put(&name, &component);
    Ok(component)
}

fn find_tool(options: &Options) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside_python = options.python().parent().map(PathBuf::from);
    let dirs = beside_python.into_iter().chain(std::env::split_paths(&path));
    dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join(TOOL)).find(|tool| tool.is_file())
}

fn build(tool: &Path) -> io::Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    for (path, source) in SOURCES {
        let path = scratch.path().join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, source)?;
    }
    let mut command = Command::new(tool);
    command.args([
        "-d",
        "wit",
        "-w",
        "interpreter",
        "componentize",
        "app",
        "-p",
        ".",
        "-o",
        "out.wasm",
    ]);
    // The component is a snapshot of a running interpreter, which must not have seen a secret,
    // nor the packages of a virtual environment.
    command.env_clear().envs(
        ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"]
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    let output = command.current_dir(&scratch).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(printable_lines(&String::from_utf8_lossy(&output.stderr))));
    }
    fs::read(scratch.path().join("out.wasm"))
}
