//! Copies of files that the run did not write, and is about to replace or remove.

use std::fs;
use std::path::{Path, PathBuf};

use callbox_core::text::printable;
use callbox_core::{IoContext, Name, Result, found};

use super::RunFolder;
use crate::storage::{Folder, Sharing, Slot, Sum, create_parent, within};

/// Where some files of one output have been copied to.
pub struct Kept {
    /// Stands for the output itself, so the files are at the same paths within it.
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
}

impl RunFolder {
    /// Copies `files`, which are within the output `name`, to a `kept.<n>` folder, with a warning
    /// that gives the `reason`. Doing this again after a kill makes no second copy.
    pub fn keep(
        &self,
        folder: &Folder,
        name: &Name,
        files: Vec<PathBuf>,
        reason: &str,
    ) -> Result<Option<Kept>> {
        let Some(first) = files.first() else { return Ok(None) };
        self.lease.check()?;
        let source = within(folder.path(), name.as_str());
        let label = folder.path().file_name().unwrap_or_default();
        let place = |number| within(&self.layout.kept(number).join(label), name.as_str());
        let fits = |place: &PathBuf| {
            files.iter().all(|file| is_free_or_equal(&within(place, file), &within(&source, file)))
        };
        let path = (1..).map(place).find(fits).unwrap_or_default();
        for file in &files {
            let target = within(&path, file);
            create_parent(&target)?;
            // Not a link, since a log is about to be cut in place.
            Slot::at(&within(&source, file))?.clone_to(&Slot::at(&target)?, Sharing::Forbidden)?;
        }
        let others = match files.len() - 1 {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        self.reporter.warn(&printable(&format!(
            "{}{others} is in the way, and {reason}; it is kept as {}",
            within(&source, first).display(),
            within(&path, first).display()
        )));
        Ok(Some(Kept { path, files }))
    }

    /// Deletes copies whose files are back in their place, and the folders that held only them.
    pub fn drop_kept(&self, kept: &Kept) -> Result {
        for file in &kept.files {
            let path = within(&kept.path, file);
            found(fs::remove_file(&path)).to("remove", &path)?;
            let mut folders = path.ancestors().skip(1).take_while(|dir| *dir != self.layout.dir());
            // The first folder that holds something else ends this.
            let _ = folders.try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}

fn is_free_or_equal(target: &Path, source: &Path) -> bool {
    match target.symlink_metadata() {
        Ok(_) => Sum::of_file(target).is_ok_and(|sum| Sum::of_file(source).ok() == Some(sum)),
        // Any other error is left for the copy to report.
        Err(error) => error.kind() != std::io::ErrorKind::NotADirectory,
    }
}
