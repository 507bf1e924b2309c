//! Carries out the `tfrecord` plugin's requests, on drafts that get their names only at the end.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use callbox_core::data::Compression;
use callbox_core::plugin::{FileRequest, Request};
use callbox_core::text::sha256;
use callbox_core::{IoContext, Name, Result};
use callbox_records::{Packer, Workers, add_checksums};
use callbox_store::storage::create_dirs;
use tempfile::TempPath;

pub struct Sink {
    folder: PathBuf,
    /// Takes the place of the file, if the caller gave one.
    stream: Option<Box<dyn Write + Send>>,
    file: Option<(File, TempPath)>,
    packer: Option<Packer>,
    workers: Workers,
    whole: Vec<(TempPath, PathBuf)>,
    stale: Vec<PathBuf>,
}

impl Sink {
    pub fn new(folder: PathBuf, stream: Option<Box<dyn Write + Send>>) -> Self {
        let (workers, whole, stale) = (Workers::new(None), Vec::new(), Vec::new());
        Self { folder, stream, file: None, packer: None, workers, whole, stale }
    }

    pub fn is_stream(&self) -> bool {
        self.stream.is_some()
    }

    pub fn set_workers(&mut self, workers: Workers) {
        self.workers = workers;
    }

    /// Gives each finished draft its name. Returns those files, and the earlier ones that must go.
    pub fn publish(&mut self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let mut files = Vec::new();
        for (temporary, path) in self.whole.drain(..) {
            temporary.persist(&path).map_err(|failed| failed.error).to("write", &path)?;
            files.push(path);
        }
        Ok((files, std::mem::take(&mut self.stale)))
    }

    pub fn carry_out(&mut self, request: &mut Request) -> Result {
        let Request::File(name, request) = request else { return Ok(()) };
        let path = self.folder.join(name.as_str());
        match request {
            FileRequest::WriteRecords(compression, frames) => {
                add_checksums(frames);
                let mut packer = self.take_packer(*compression);
                packer.write(&frames.pieces(), self.output(&path)?).to("write", &path)?;
                self.packer = Some(packer);
            }
            FileRequest::FinishRecords(compression) => {
                let mut packer = self.take_packer(*compression);
                let output = self.output(&path)?;
                packer.finish(output).and_then(|()| output.flush()).to("write", &path)?;
                if let Some((file, temporary)) = self.file.take() {
                    file.sync_all().to("write", &path)?;
                    self.whole.push((temporary, path));
                }
            }
            FileRequest::Remove => self.stale.push(path),
            _ => {
                return Err(io::Error::other("the plugin may only write records"))
                    .to("write", &path);
            }
        }
        Ok(())
    }

    fn take_packer(&mut self, compression: Compression) -> Packer {
        let start = || Packer::with_workers(compression, self.workers.clone());
        self.packer.take().unwrap_or_else(start)
    }

    fn output(&mut self, path: &Path) -> Result<&mut dyn Write> {
        Ok(match (&mut self.stream, &mut self.file) {
            (Some(stream), _) => stream,
            (_, Some((file, _))) => file,
            (_, unopened) => {
                create_dirs(&self.folder)?;
                let mut builder = tempfile::Builder::new();
                let prefix = draft_prefix(path);
                builder.prefix(&prefix).permissions(Permissions::from_mode(0o666));
                &mut unopened
                    .insert(builder.tempfile_in(&self.folder).to("write", path)?.into_parts())
                    .0
            }
        })
    }
}

/// What the name of an unfinished file begins with, before a random part. A checksum stands for
/// the file's own name, which may be as long as a name can be.
fn draft_prefix(path: &Path) -> String {
    let digest = sha256(path.file_name().unwrap_or_default().as_encoded_bytes());
    format!("{}-draft.{}.", Name::RESERVED, &digest[..16])
}

/// Deletes what killed writers of the same files left. The files are whole, so this cannot fail them.
pub fn remove_earlier_drafts<'a>(files: impl Iterator<Item = &'a PathBuf>) {
    let mut files = files.peekable();
    let Some(Ok(entries)) = files.peek().and_then(|file| file.parent()).map(Path::read_dir) else {
        return;
    };
    let prefixes: BTreeSet<_> = files.map(|file| draft_prefix(file)).collect();
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.rfind('.').is_some_and(|dot| prefixes.contains(&name[..=dot])) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
