//! Writes a data set through the `tfrecord` plugin, with no run folder.

mod queue;
mod sink;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use callbox_core::config::{Place, PluginConfig, Url};
use callbox_core::paths::real_path;
use callbox_core::plugin::{Call, Input, Loader, Plugin};
use callbox_core::{Error, Failure, Halt, Hook, IoContext, Map, Options, Policy, Result};
use callbox_store::storage::{Folder, Slot};

use crate::batch::Chunks;
use crate::remote::Outbox;
use crate::standard::SANDBOX;
use queue::Queue;
use sink::{Sink, remove_earlier_drafts};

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
    queue: Queue,
    outbox: Option<Outbox>,
    rows: u64,
    failed: bool,
    interrupted: fn() -> bool,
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
        writer.queue = Queue::new(Sink::new(PathBuf::new(), Some(stream)));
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
        Ok(Self {
            plugin,
            input: Box::default(),
            queue: Queue::new(Sink::new(folder.unwrap_or(Path::new("")).into(), None)),
            outbox: None,
            rows: 0,
            failed: false,
            interrupted: options.interrupted,
        })
    }

    /// Sets how many threads compress, before the first write. By default there is one for each core
    /// that the process may use. With 1, the caller's thread also writes the file. The bytes written
    /// do not depend on it.
    pub fn set_threads(&mut self, threads: NonZeroUsize) {
        self.queue.set_threads(threads);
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
            writer.queue.release_data(writer.plugin.output())
        })
    }

    /// Gives every file its name, durably.
    pub fn finish(mut self) -> Result<Written> {
        self.attempt(|writer| writer.call(Call::Plain(Hook::TrainEnd)))?;
        self.queue.drain(self.plugin.output())?;
        let (files, stale) = self.queue.sink().publish()?;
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
        let mut requests = std::mem::take(&mut output.requests).into_iter();
        requests.try_for_each(|request| self.queue.submit(request, output))
    }
}
