//! `callbox new`

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its last part names the plugin
    name: PathBuf,
    /// The language to write it in
    #[arg(long, value_enum, default_value_t = Language::Python)]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Python,
    Rust,
}

type Files = &'static [(&'static str, &'static str)];

const PYTHON: Files = &[
    ("__name__.py", include_str!("../templates/python/plugin.py.in")),
    ("test___name__.py", include_str!("../templates/python/test.py.in")),
];
const RUST: Files = &[
    ("Cargo.toml", include_str!("../templates/rust/Cargo.toml.in")),
    ("src/lib.rs", include_str!("../templates/rust/lib.rs.in")),
    (".gitignore", "/target\n/run\n*.wasm\n"),
];
const SHARED: Files = &[
    ("callbox.toml", include_str!("../templates/callbox.toml.in")),
    ("metrics.csv", include_str!("../templates/metrics.csv")),
];

/// A manifest has a suffix here, since `cargo package` leaves out any folder that holds one.
macro_rules! sdk {
    ($($path:literal $(+ $suffix:literal)?),*) => {
        [$((
            concat!("sdk/", $path),
            include_str!(concat!("../templates/sdk/", $path $(, $suffix)?))
        )),*]
    };
}

/// A project gets its own copy, so that it builds against the SDK that matches this host.
const SDK: Files = &sdk![
    "Cargo.toml" + ".in",
    "macros/Cargo.toml" + ".in",
    "macros/src/derive.rs",
    "macros/src/fields.rs",
    "macros/src/lib.rs",
    "src/cadence.rs",
    "src/capabilities.rs",
    "src/data.rs",
    "src/direction.rs",
    "src/direction/names.rs",
    "src/driver.rs",
    "src/error.rs",
    "src/exports.rs",
    "src/lib.rs",
    "src/model.rs",
    "src/monitor.rs",
    "src/plugin.rs",
    "src/run.rs",
    "src/setup.rs",
    "src/testing/host.rs",
    "src/testing/mod.rs",
    "src/value.rs",
    "wit/basics.wit",
    "wit/capabilities.wit",
    "wit/handles.wit",
    "wit/hooks.wit",
    "wit/types.wit",
    "wit/world.wit"
];

pub fn run(Args { name: folder, lang }: Args, out: &mut dyn Write) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(
        is_valid,
        "`{name}` cannot name a plugin; start with a letter, and use letters, digits, `_` and `-`"
    );
    ensure!(
        folder.read_dir().map_or(true, |mut entries| entries.next().is_none()),
        "{} is not empty",
        folder.display()
    );

    let words = name.split('_').filter_map(|word| word.split_at_checked(1));
    let class: String =
        words.map(|(first, rest)| first.to_uppercase() + rest).chain(["Plugin".into()]).collect();
    let (templates, sdk, file, steps) = match lang {
        Language::Python => (PYTHON, &[][..], format!("{name}.py"), "python -m unittest"),
        Language::Rust => (RUST, SDK, format!("{name}.wasm"), "cargo test\n  callbox build"),
    };
    let fill = |text: &str| {
        text.replace("__name__", &name).replace("__Class__", &class).replace("__file__", &file)
    };
    let filled = templates.iter().chain(SHARED).map(|(path, text)| (fill(path), fill(text)));
    for (path, text) in filled.chain(sdk.iter().map(|&(path, text)| (path.into(), text.into()))) {
        let path = folder.join(path);
        let written = fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let folder = callbox::printable(&folder.to_string_lossy());
    Ok(writeln!(
        out,
        "made {folder}; in that folder, try:\n  {steps}\n  callbox replay callbox.toml metrics.csv"
    )?)
}
