//! The grants, and the capabilities with several operations. `wit/capabilities.wit` gives their rules.

use crate::{Compression, Data, Form, Origin, Result, Splice, Value, host};

/// Declares each grant once, with its name in a config.
macro_rules! grants {
    ($($(#[$doc:meta])* $grant:ident = $name:literal,)*) => {
        /// Something that a plugin may be allowed to do.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Grant {
            $($(#[$doc])* $grant,)*
        }

        impl Grant {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$grant => $name,)*
                }
            }
        }
    };
}

grants! {
    /// Ask training to stop. Given by default.
    Stop = "stop",
    /// Use its own folder. Given by default.
    Files = "files",
    /// Turn on resume and ask for checkpoints.
    Checkpoints = "checkpoints",
    /// Save, hold, load and remove models.
    Models = "models",
    /// Read and set hyperparameters.
    Hyperparameters = "hyperparameters",
    /// Receive record batches and tensors.
    Data = "data",
    /// Log to an experiment tracker.
    Tracker = "tracker",
    /// Read files that its settings name.
    Inputs = "inputs",
    /// Collect predictions and labels.
    Samples = "samples",
    /// Add metrics, pictures and texts.
    Metrics = "metrics",
    /// Run the model on inputs of its own.
    Predict = "predict",
    /// Set and freeze weights.
    Weights = "weights",
    /// Call the functions that its settings hand it. Handing one over gives this.
    Calls = "calls",
}

/// The plugin's own folder. A resume puts it back as it was at the checkpoint.
#[non_exhaustive]
pub struct Files;

impl Files {
    /// Adds to the end of a log.
    pub fn append(&self, path: &str, data: impl AsRef<[u8]>) -> Result {
        Ok(host::files::append(path, data.as_ref())?)
    }

    /// Creates or replaces a whole file, atomically.
    pub fn publish(&self, path: &str, data: impl AsRef<[u8]>) -> Result {
        Ok(host::files::publish(path, data.as_ref())?)
    }

    /// Removes a file or folder, if it exists.
    pub fn remove(&self, path: &str) -> Result {
        Ok(host::files::remove(path)?)
    }

    /// The sorted names in a folder; `""` is the top.
    pub fn entries(&self, folder: &str) -> Result<Vec<String>> {
        Ok(host::files::entries(folder)?)
    }

    /// Whether a file or folder exists.
    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(host::files::exists(path)?)
    }

    /// A file as it was when this hook began.
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(host::files::read(path)?)
    }
}

/// TFRecord files, which the host frames, checksums and compresses.
#[non_exhaustive]
pub struct Records;

impl Records {
    /// Adds records, laid end to end in `payloads`, to an unfinished file.
    pub fn write(
        &self,
        path: &str,
        compression: Compression,
        payloads: &[u8],
        lengths: &[u32],
    ) -> Result {
        Ok(host::records::write(path, compression, payloads, lengths)?)
    }

    /// The same from the `records` hook, with long values taken straight from the batch.
    pub fn write_spliced(
        &self,
        path: &str,
        compression: Compression,
        payloads: &[u8],
        lengths: &[u32],
        splices: &[Splice],
    ) -> Result {
        Ok(host::records::write_spliced(path, compression, payloads, lengths, splices)?)
    }

    /// Finishes a file and gives it its name.
    pub fn finish(&self, path: &str, compression: Compression) -> Result {
        Ok(host::records::finish(path, compression)?)
    }

    /// Adds one record to a file that others read while it grows. A resume does not roll it back.
    pub fn append_live(&self, path: &str, record: &[u8]) -> Result {
        Ok(host::records::append_live(path, record, &[record.len() as u32])?)
    }
}

/// Models, which the plugin names and the trainer writes.
#[non_exhaustive]
pub struct Models;

impl Models {
    /// Creates or replaces a folder that holds the current model.
    pub fn save(&self, name: &str, form: Form) -> Result {
        Ok(host::models::save(name, form)?)
    }

    /// The same for a trainer that writes one file: `name` becomes that file.
    pub fn save_file(&self, name: &str, form: Form) -> Result {
        Ok(host::models::save_file(name, form)?)
    }

    /// Has the framework write its own format, as for `model.keras`. `load` refuses it.
    pub fn save_as(&self, name: &str, weights_only: bool) -> Result {
        Ok(host::models::save_as(name, weights_only)?)
    }

    /// Loads a resumable model that this plugin saved.
    pub fn load(&self, name: &str) -> Result {
        Ok(host::models::load(name)?)
    }

    /// Has every rank load such a model when they next agree, and go on from the step that they are at.
    pub fn roll_back(&self, name: &str) -> Result {
        Ok(host::models::roll_back(name)?)
    }

    /// Whether a rollback is still waiting for the ranks to agree.
    pub fn rolling_back(&self) -> Result<bool> {
        Ok(host::models::rolling_back()?)
    }

    /// Removes any entry, if it exists.
    pub fn remove(&self, name: &str) -> Result {
        Ok(host::models::remove(name)?)
    }

    /// Reports a model that this plugin saved as the run's best.
    pub fn mark_best(&self, name: &str) -> Result {
        Ok(host::models::mark_best(name)?)
    }

    /// Keeps the current weights, without a save if the trainer can.
    pub fn hold(&self) -> Result {
        Ok(host::models::hold()?)
    }

    /// Puts the held weights back in the trainer.
    pub fn restore(&self) -> Result {
        Ok(host::models::restore()?)
    }

    /// Where the weights that a save would write have come from.
    pub fn weights_origin(&self) -> Result<Origin> {
        Ok(host::models::weights_origin()?)
    }

    /// Whether there are held weights.
    pub fn holding(&self) -> Result<bool> {
        Ok(host::models::holding()?)
    }

    /// The sorted names in a folder, whoever made them; `""` is the top.
    pub fn entries(&self, folder: &str) -> Result<Vec<String>> {
        Ok(host::models::entries(folder)?)
    }

    /// Whether an entry exists.
    pub fn exists(&self, name: &str) -> Result<bool> {
        Ok(host::models::exists(name)?)
    }
}

/// The trainer's hyperparameters.
#[non_exhaustive]
pub struct Hyperparameters;

impl Hyperparameters {
    /// The names of those that are known.
    pub fn names(&self) -> Result<Vec<String>> {
        Ok(host::hyperparameters::names()?)
    }

    /// One of them, if the trainer has it.
    pub fn get<T: Data>(&self, name: &str) -> Result<Option<T>> {
        let value = host::hyperparameters::get(name)?.map(Value::assemble);
        value.map(|value| crate::driver::convert(name, &value)).transpose()
    }

    /// Changes one. The change survives a resume.
    pub fn set(&self, name: &str, value: impl Into<Value>) -> Result {
        Ok(host::hyperparameters::set(name, &value.into().flatten())?)
    }
}

/// An experiment tracker, whose destination and key stay in the host.
#[non_exhaustive]
pub struct Tracker;

impl Tracker {
    /// Opens the tracker's run, or opens it again after a resume.
    pub fn open(&self, options: Vec<(String, Value)>) -> Result {
        Ok(host::tracker::open(&Value::Map(options).flatten())?)
    }

    /// Logs values at the current position.
    pub fn log(&self, values: Vec<(String, Value)>) -> Result {
        Ok(host::tracker::log(&Value::Map(values).flatten())?)
    }

    /// Sets values that describe the whole run.
    pub fn summarize(&self, values: Vec<(String, Value)>) -> Result {
        Ok(host::tracker::summarize(&Value::Map(values).flatten())?)
    }

    /// Marks the tracker's run as finished.
    pub fn finish(&self) -> Result {
        Ok(host::tracker::finish()?)
    }
}

/// Pictures and texts, for TensorBoard, trackers and the report.
#[non_exhaustive]
pub struct Media;

impl Media {
    /// Shows a PNG.
    pub fn image(&self, name: &str, png: &[u8]) -> Result {
        Ok(host::media::image(name, png)?)
    }

    /// Shows a text.
    pub fn text(&self, name: &str, text: &str) -> Result {
        Ok(host::media::text(name, text)?)
    }
}
