//! Tells the crate what it is made from.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// Each folder of the repository, with the place that it has when the interpreter is built.
const FOLDERS: [(&str, &str); 3] = [
    ("wit", "wit"),
    ("plugins/interpreter", "."),
    ("host/python/callbox_plugin", "callbox_plugin"),
];

fn main() -> io::Result<()> {
    hash_sources()?;
    list_interpreter_sources()
}

/// Sets `CALLBOX_SOURCES` to a hash of the sources, by which an isolated plugin's process and its
/// parent know that they are of one build. A version number stays the same between releases.
fn hash_sources() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for folder in ["src", "../../wit"] {
        println!("cargo::rerun-if-changed={folder}");
        hash(Path::new(folder), &mut hasher)?;
    }
    println!("cargo::rustc-env=CALLBOX_SOURCES={:016x}", hasher.finish());
    Ok(())
}

fn hash(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_dir() {
        let entries = path.read_dir()?.map(|entry| Ok(entry?.path()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| hash(entry, hasher));
    }
    if path.extension().is_some_and(|extension| extension == "rs" || extension == "wit") {
        hasher.write(&fs::read(path)?);
    }
    Ok(())
}

/// Lists the files that the Python interpreter is made from, so that nobody keeps a list by hand.
fn list_interpreter_sources() -> io::Result<()> {
    let root = PathBuf::from("../..");
    let mut list = String::from("&[\n");
    for (folder, place) in FOLDERS {
        for file in sources(&root.join(folder), Path::new(""))? {
            let (name, path) = (Path::new(place).join(&file), Path::new(folder).join(&file));
            // A new file comes with a change to the one that imports it. Watching the folder would
            // rebuild the crate whenever Python writes to `__pycache__`.
            println!("cargo::rerun-if-changed=../../{}", path.display());
            let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../../\", {path:?})");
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
