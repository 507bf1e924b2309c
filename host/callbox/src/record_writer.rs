//! Writes a data set through the `tfrecord` plugin, with no run folder.

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use callbox_core::config::{Place, PluginConfig, Url};
use callbox_core::data::Compression;
use callbox_core::paths::real_path;
use callbox_core::plugin::{Call, FileRequest, Input, Loader, Plugin, Request};
use callbox_core::text::sha256;
use callbox_core::{Error, Failure, Halt, Hook, IoContext, Map, Name, Options, Policy, Result};
use callbox_records::{Packer, Workers};
use callbox_store::storage::{Folder, Slot, create_dirs};
use tempfile::TempPath;

use crate::batch::Chunks;
use crate::remote::Outbox;
use crate::standard::SANDBOX;

/// What a [`Writer`] wrote.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Written {
    /// The number of records.
    pub rows: u64,
    /// The file or its shards, in order. Empty for a stream.
    pub files: Vec<PathBuf>,
}

/// Writes Arrow record batches as tf.train.Example records.
///
/// Nothing appears, and no existing file changes, until [`Writer::finish`].
pub struct Writer {
    plugin: Box<dyn Plugin>,
    input: Box<Input>,
    sink: Sink,
    outbox: Option<Outbox>,
    rows: u64,
    failed: bool,
    interrupted: fn() -> bool,
}

struct Sink {
    folder: PathBuf,
    /// Takes the place of the file, if the caller gave one.
    stream: Option<Box<dyn Write + Send>>,
    file: Option<(File, TempPath)>,
    packer: Option<Packer>,
    workers: Workers,
    whole: Vec<(TempPath, PathBuf)>,
    stale: Vec<PathBuf>,
}

impl Writer {
    /// Starts a file, or shards named after it, at a path or an `s3://` or `gs://` URL.
    /// `settings` are those of the `tfrecord` plugin.
    pub fn create(path: impl AsRef<Path>, settings: Map, options: &Options) -> Result<Self> {
        let policy = Policy::in_force(options.policy.as_ref())?;
        let url = path.as_ref().to_str().filter(|text| text.contains("://"));
        let url = url.map(Url::parse).transpose().map_err(Error::Usage)?;
        let place = url.map_or_else(
            || real_path(path.as_ref()).map(Place::Local),
            |url| Ok(Place::Remote(url)),
        )?;
        policy.check_output(&place)?;
        let (path, outbox) = match place {
            Place::Local(path) => (path, None),
            Place::Remote(url) => Outbox::open(url).map(|(path, outbox)| (path, Some(outbox)))?,
        };
        let name = path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|_| path.is_file() || !path.exists());
        let (Some(folder), Some(name)) = (path.parent(), name) else {
            return Err(Error::Usage(format!(
                "{} is not a file; give a file's path to write to",
                path.display()
            )));
        };
        let mut writer = Self::start(Some(folder), name, settings, &policy, options)?;
        writer.outbox = outbox;
        Ok(writer)
    }

    /// Starts writing to a stream, which cannot be sharded.
    pub fn to_stream(
        stream: Box<dyn Write + Send>,
        settings: Map,
        options: &Options,
    ) -> Result<Self> {
        let is_set =
            |key: &str| settings.get(key).is_some_and(|value| *value != callbox_core::Value::Null);
        if is_set("shard_rows") || is_set("shard_bytes") {
            return Err(Error::Usage("a stream cannot be sharded; give a path".into()));
        }
        let policy = Policy::in_force(options.policy.as_ref())?;
        let mut writer = Self::start(None, "stream", settings, &policy, options)?;
        writer.sink.stream = Some(stream);
        Ok(writer)
    }

    fn start(
        folder: Option<&Path>,
        name: &str,
        mut settings: Map,
        policy: &Policy,
        options: &Options,
    ) -> Result<Self> {
        settings.extend([("metrics".into(), "none".into()), ("records_file".into(), name.into())]);
        let config = PluginConfig::alone("tfrecord", "tfrecord", settings)?;
        let readable = folder.map(|folder| Box::new(Folder::new(folder.into())) as _);
        let (_, plugin) = SANDBOX.start(&config, readable, policy, options)?;
        let sink = Sink {
            folder: folder.unwrap_or(Path::new("")).into(),
            stream: None,
            file: None,
            packer: None,
            workers: Workers::new(None),
            whole: Vec::new(),
            stale: Vec::new(),
        };
        Ok(Self {
            plugin,
            input: Box::default(),
            sink,
            outbox: None,
            rows: 0,
            failed: false,
            interrupted: options.interrupted,
        })
    }

    /// Sets how many threads compress, before the first write. By default there is one for each core
    /// that the process may use. The bytes written do not depend on it.
    pub fn set_threads(&mut self, threads: NonZeroUsize) {
        self.sink.workers = Workers::new(Some(threads));
    }

    /// Writes a batch. For a data set without rows, write an empty one.
    pub fn write(&mut self, batch: &RecordBatch) -> Result {
        self.attempt(|writer| {
            for chunk in Chunks::new(batch, writer.rows)? {
                if (writer.interrupted)() {
                    return Err(Error::Interrupted);
                }
                writer.call(Call::Records(&chunk?))?;
            }
            writer.rows += batch.num_rows() as u64;
            Ok(())
        })
    }

    /// Gives every file its name, durably.
    pub fn finish(mut self) -> Result<Written> {
        self.attempt(|writer| writer.call(Call::Plain(Hook::TrainEnd)))?;
        let mut files = Vec::new();
        for (temporary, path) in self.sink.whole {
            temporary.persist(&path).map_err(|failed| failed.error).to("write", &path)?;
            files.push(path);
        }
        let stale = self.sink.stale;
        if let Some(outbox) = self.outbox {
            return Ok(Written { rows: self.rows, files: outbox.send(&files, &stale)? });
        }
        remove_earlier_drafts(files.iter().chain(&stale));
        stale.iter().try_for_each(|path| std::fs::remove_file(path).to("remove", path))?;
        files.first().map(|path| Slot::at(path)?.sync_parent()).transpose()?;
        Ok(Written { rows: self.rows, files })
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result) -> Result {
        if std::mem::replace(&mut self.failed, true) {
            return Err(Error::Usage(
                "an earlier write failed, so this file cannot be finished".into(),
            ));
        }
        work(self)?;
        self.failed = false;
        Ok(())
    }

    fn call(&mut self, call: Call<'_>) -> Result {
        let hook = call.hook().name();
        self.plugin.call(call, &mut self.input, &mut ()).map_err(|halt| match halt {
            Halt::Plugin(Failure::Fault(message)) => Error::Data(message),
            halt => halt.blame("tfrecord", hook),
        })?;
        let output = self.plugin.output();
        for request in std::mem::take(&mut output.requests) {
            if let Request::File(name, request) = &request {
                self.sink.carry_out(name.as_str(), request)?;
            }
            output.recycle(request);
        }
        Ok(())
    }
}

impl Sink {
    fn carry_out(&mut self, name: &str, request: &FileRequest) -> Result {
        let path = self.folder.join(name);
        match request {
            FileRequest::WriteRecords(compression, frames) => {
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
fn remove_earlier_drafts<'a>(files: impl Iterator<Item = &'a PathBuf>) {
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
