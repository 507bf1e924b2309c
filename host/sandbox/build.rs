//! Tells the crate what it is made from.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

/// Sets `CALLBOX_SOURCES` to a hash of the sources, by which an isolated plugin's process and its
/// parent know that they are of one build. A version number stays the same between releases.
fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    // A published crate has no neighbours, and its version fixes theirs.
    let folders = ["src", "../core/src", "../records/src", "wit"];
    for folder in folders.into_iter().filter(|folder| Path::new(folder).exists()) {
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
