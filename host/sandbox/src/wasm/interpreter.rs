//! CPython as a component, made once a machine by componentize-py. No user's code goes into it.
//! Plugins that use NumPy get a second, larger one.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use callbox_core::cache::{Cache, Found, Wait};
use callbox_core::text::{printable_lines, sha256};
use callbox_core::{Error, Halt, IoContext, Options};

use super::prebuilt::Prebuilt;
use crate::source::installed_numpy;

const TOOL: &str = "componentize-py";
const BUILDING: &str = "building the interpreter";

/// The Python SDK's folder among the interpreter's sources.
const SDK: &str = "callbox_plugin";

/// The C module that `scripts/build-speedups` makes, and the name by which componentize-py finds it.
const SPEEDUPS: &[u8] = include_bytes!("../../speedups.wasm");
const SPEEDUPS_FILE: &str = "_speedups.cpython-314-wasm32-wasi.so";

/// The text of each file that the interpreter is made from, by its path.
type Sources = BTreeMap<PathBuf, String>;

pub struct Interpreter {
    pub component: Vec<u8>,
    /// Names all that it is made from, as the start of a file's name.
    pub stem: String,
    /// Where it came from, if it was installed ready-made.
    pub prebuilt: Option<Prebuilt>,
}

/// If NumPy is wanted but not installed, the plugin's own `import` says what to do.
pub fn interpreter(
    built_in: &[(&str, &str)],
    wants_numpy: bool,
    options: &Options,
) -> Result<Interpreter, Halt> {
    let numpy = wants_numpy.then(|| installed_numpy(options)).flatten();
    let sources = sources(built_in, options)?;
    let mut inputs: String =
        sources.iter().map(|(path, text)| format!("{}{text}", path.display())).collect();
    inputs += &sha256(SPEEDUPS);
    if let Some(digest) = numpy.as_ref().map(|numpy| numpy.join("digest")) {
        inputs += &fs::read_to_string(&digest).to("read", &digest)?;
    }
    let stem = format!("python-{}-", sha256(inputs.as_bytes()));
    let cache = Cache::open(options);
    // Finding the wheel starts Python, which a machine that has built this one is spared.
    if !cache.names().any(|name| name.starts_with(&stem))
        && let Some(prebuilt) = Prebuilt::find(&stem, options)
        && let Some(component) = prebuilt.component()
    {
        return Ok(Interpreter { component, stem, prebuilt: Some(prebuilt) });
    }
    let component = cached_or_built(&cache, &stem, &sources, numpy.as_deref(), options)?;
    Ok(Interpreter { component, stem, prebuilt: None })
}

fn cached_or_built(
    cache: &Cache,
    stem: &str,
    sources: &Sources,
    numpy: Option<&Path>,
    options: &Options,
) -> Result<Vec<u8>, Halt> {
    let Some(tool) = find_tool(options) else {
        return built_by_any_version(cache, stem).ok_or_else(|| {
            Halt::fault(format!(
                "a .py plugin needs {TOOL}: run `pip install 'callbox[python-plugins]'`, \
                 or make a .wasm of it elsewhere with `callbox build`"
            ))
        });
    };
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::Interrupted => Error::Interrupted.into(),
        _ => Halt::fault(format!("{} failed: {error}", tool.display())),
    };
    let name = format!("{stem}{}.component", version(&tool).map_err(failed)?);
    let what = if numpy.is_some() { "Python interpreter with NumPy" } else { "Python interpreter" };
    let make = || {
        options.info(&format!(
            "building the sandboxed {what}, once for this machine (about a minute)"
        ));
        build(&tool, sources, numpy, options).map_err(failed)
    };
    cache.get_or_make(&name, BUILDING, |entry| Ok(entry.read()), make).map(Found::into_bytes)
}

/// The Python package brings its own SDK, so that an edit there needs no new build of the host.
fn sources(built_in: &[(&str, &str)], options: &Options) -> Result<Sources, Error> {
    let mut sources: Sources =
        built_in.iter().map(|&(path, text)| (path.into(), text.into())).collect();
    let Some(sdk) = &options.python_sdk else { return Ok(sources) };
    sources.retain(|path, _| !path.starts_with(SDK));
    let mut folders = vec![(sdk.clone(), PathBuf::from(SDK))];
    while let Some((folder, place)) = folders.pop() {
        for entry in folder.read_dir().to("list", &folder)? {
            let entry = entry.to("list", &folder)?;
            let (path, place) = (entry.path(), place.join(entry.file_name()));
            // The test harness runs outside the sandbox.
            let is_harness = place == Path::new(SDK).join("testing.py");
            if path.is_dir() {
                folders.push((path, place));
            } else if path.extension().is_some_and(|kind| kind == "py") && !is_harness {
                sources.insert(place, fs::read_to_string(&path).to("read", &path)?);
            }
        }
    }
    Ok(sources)
}

/// For a machine that has no builder, but a cache that an operator has filled.
fn built_by_any_version(cache: &Cache, stem: &str) -> Option<Vec<u8>> {
    let mut names: Vec<_> = cache.names().filter(|name| name.starts_with(stem)).collect();
    names.sort_unstable();
    names.iter().rev().find_map(|name| cache.get(name)?.read())
}

fn find_tool(options: &Options) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let beside_python = options.python().parent().map(PathBuf::from);
    let dirs = beside_python.into_iter().chain(std::env::split_paths(&path));
    dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join(TOOL)).find(|tool| tool.is_file())
}

/// The component is a snapshot of a running interpreter, which must not have seen a secret, nor
/// the packages of a virtual environment.
fn command(tool: &Path) -> Command {
    let kept = ["PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH"];
    let kept = kept.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(tool);
    command.env_clear().envs(kept).stdin(Stdio::null());
    command
}

/// In a form that can go into a file's name.
fn version(tool: &Path) -> io::Result<String> {
    let output = command(tool).arg("--version").output()?;
    if !output.status.success() {
        return Err(io::Error::other(printable_lines(&String::from_utf8_lossy(&output.stderr))));
    }
    let said = String::from_utf8_lossy(&output.stdout);
    let version = said.split_whitespace().next_back().unwrap_or_default();
    Ok(version.replace(|each: char| each != '.' && !each.is_ascii_alphanumeric(), "_"))
}

fn build(
    tool: &Path,
    sources: &Sources,
    numpy: Option<&Path>,
    options: &Options,
) -> io::Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    for (path, source) in sources {
        let path = scratch.path().join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, source)?;
    }
    fs::write(scratch.path().join(SPEEDUPS_FILE), SPEEDUPS)?;
    let errors = tempfile::NamedTempFile::new()?;
    let mut command = command(tool);
    command.args("-d wit -w full-interpreter componentize app -p . -o out.wasm".split(' '));
    // Without this it would search the user's packages, and link the WebAssembly that it finds.
    fs::create_dir_all(scratch.path().join("venv/lib/site-packages"))?;
    command.env("VIRTUAL_ENV", scratch.path().join("venv"));
    if let Some(numpy) = numpy {
        fs::write(scratch.path().join("with-numpy"), "")?;
        command.arg("-p").arg(numpy.join("site"));
    }
    command.current_dir(&scratch).stdout(Stdio::null()).stderr(errors.reopen()?);
    let mut child = command.spawn()?;
    let reporter = options.reporter();
    let mut wait = Wait::new(BUILDING.into(), &reporter);
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if wait.pause().is_err() {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::ErrorKind::Interrupted.into());
        }
    };
    if !status.success() {
        let errors = printable_lines(&String::from_utf8_lossy(&fs::read(errors)?));
        return Err(io::Error::other(format!("{status}\n{errors}")));
    }
    fs::read(scratch.path().join("out.wasm"))
}
