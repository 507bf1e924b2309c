//! `callbox build`

mod cargo;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use callbox::Options;
use wit_component::StringEncoding;

#[derive(clap::Args)]
pub struct Args {
    /// A project's or a package's folder, a .py file, or a core module built against callbox's WIT
    #[arg(default_value = ".")]
    source: PathBuf,
    /// Where to write the component [default: beside the source]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// The target for a Rust project; wasm32-wasip2 works too
    #[arg(long, default_value = "wasm32-unknown-unknown")]
    target: String,
    /// The folder of the world that a core module implements, unless its toolchain embedded that
    #[arg(long)]
    wit: Option<PathBuf>,
    /// A pure-Python package to put in, as `sandbox.packages` would name it
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// Leave Python's interpreter out, so that the machine that runs the plugin uses its own
    #[arg(long)]
    no_interpreter: bool,
    /// Try a Python plugin out in this process, as `sandbox.isolate = false` does
    #[arg(long)]
    no_isolate: bool,
}

pub fn run(
    Args { source, output, target, wit, packages, no_interpreter, no_isolate }: Args,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let (component, default_output) = if source.join("Cargo.toml").is_file() {
        let module = cargo::build(&source, &target)?;
        (componentize(&module, None)?, source.join(module.file_name().unwrap_or_default()))
    } else if source.extension().is_some_and(|extension| extension == "wasm") {
        (componentize(&source, wit.as_deref())?, source.with_extension("component.wasm"))
    } else {
        let script = find_script(&source)?;
        let bundle = if no_interpreter { callbox::bundle_source } else { callbox::bundle_script };
        let component = bundle(&script, &packages, options)?;
        try_out(&component, &script, no_isolate.then_some(false), options)?;
        (component, named(&script)?.with_extension("wasm"))
    };
    let output = output.unwrap_or(default_output);
    std::fs::write(&output, component)
        .with_context(|| format!("cannot write {}", output.display()))?;
    Ok(writeln!(out, "wrote {}", output.display())?)
}

/// A mistake is better found here than on the machine that is to run it.
fn try_out(
    component: &[u8],
    script: &Path,
    isolate: Option<bool>,
    options: &Options,
) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let file = scratch.path().join(named(script)?.file_name().unwrap_or_default());
    let file = file.with_extension("wasm");
    std::fs::write(&file, component)?;
    callbox::inspect_in(&file.to_string_lossy(), &[], isolate, options)?;
    Ok(())
}

/// A path that ends in a name, which `.` and `mine/:Class` do not.
fn named(script: &Path) -> Result<PathBuf> {
    let has_class =
        script.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b":"));
    let path = script.parent().filter(|_| has_class).unwrap_or(script);
    Ok(if path.file_name().is_some() { path.components().collect() } else { path.canonicalize()? })
}

fn componentize(path: &Path, wit: Option<&Path>) -> Result<Vec<u8>> {
    const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\0\x01\0";
    let mut bytes =
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // wasm32-wasip2 gives a component already.
    if bytes.starts_with(COMPONENT_HEADER) {
        return Ok(bytes);
    }
    if let Some(wit) = wit {
        embed_world(&mut bytes, wit).with_context(|| format!("cannot use {}", wit.display()))?;
    }
    let encode =
        || wit_component::ComponentEncoder::default().validate(true).module(&bytes)?.encode();
    encode().with_context(|| {
        format!(
            "cannot make a component of {}; build it against callbox's WIT, or give `--wit`",
            path.display()
        )
    })
}

fn embed_world(module: &mut Vec<u8>, wit: &Path) -> Result<()> {
    let mut resolve = wit_parser::Resolve::default();
    let (package, _) = resolve.push_path(wit)?;
    let world = resolve.select_world(&[package], None)?;
    wit_component::embed_component_metadata(module, &resolve, world, StringEncoding::UTF8)
}

fn find_script(source: &Path) -> Result<PathBuf> {
    let is_script = |path: &Path| path.extension().is_some_and(|extension| extension == "py");
    // What is no folder may be a file with a class after it.
    if !source.is_dir() || source.join("__init__.py").is_file() {
        return Ok(source.into());
    }
    let entries =
        source.read_dir().with_context(|| format!("cannot list {}", source.display()))?.flatten();
    let entries = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with("test_"));
    match &entries.map(|entry| entry.path()).filter(|path| is_script(path)).collect::<Vec<_>>()[..]
    {
        [script] => Ok(script.clone()),
        _ => bail!(
            "{} has no Cargo.toml, no __init__.py and not just one .py file; name the file to build",
            source.display()
        ),
    }
}
