//! Builds the sources of the Python interpreter into the crate.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Each folder, with the place that it has when the interpreter is built. They are links to other
/// parts of the repository, which `cargo package` replaces with copies.
const FOLDERS: [(&str, &str); 3] = [
    ("interpreter/wit", "wit"),
    ("interpreter/program", "."),
    ("interpreter/callbox_plugin", "callbox_plugin"),
];

/// Lists the files that the Python interpreter is made from, so that nobody keeps a list by hand.
fn main() -> io::Result<()> {
    let mut list = String::from("&[\n");
    for (folder, place) in FOLDERS {
        for file in sources(Path::new(folder), Path::new(""))? {
            let (name, path) = (Path::new(place).join(&file), Path::new(folder).join(&file));
            // A new file comes with a change to the one that imports it. Watching the folder would
            // rebuild the crate whenever Python writes to `__pycache__`.
            println!("cargo::rerun-if-changed={}", path.display());
            let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?})");
            let _ = writeln!(list, "({name:?}, include_str!({path})),");
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("interpreter_sources.rs"), list + "]")
}

/// The sorted paths, from `root`, of the sources in one of its folders.
fn sources(root: &Path, folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in root.join(folder).read_dir()? {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(sources(root, &path)?);
        } else if path.extension().is_some_and(|extension| extension == "py" || extension == "wit")
            // The test harness runs outside the sandbox.
            && path != Path::new("testing.py")
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
