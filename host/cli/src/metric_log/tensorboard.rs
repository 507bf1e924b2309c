//! The scalars in TensorBoard's event files, under the names that the trainer gave them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use callbox::tfrecord::Reader;
use indexmap::IndexMap;
use prost::Message;

use super::event::Event;
use super::{Place, Row, is_validation, transformers};

/// Keras and the `tensorboard` plugin write one run to these two folders.
const HALVES: [&str; 2] = ["train", "validation"];

/// Each tag's steps and values, in order of step.
type Curves = IndexMap<String, Vec<(u64, f64)>>;

/// The event files of the one run that is at a path, in the order that they were written.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::from_iter(is_event_file(path).then(|| path.into())));
    }
    let mut files = Vec::new();
    let mut others = Vec::new();
    for entry in entries(path)? {
        if !entry.is_dir() {
            files.extend(is_event_file(&entry).then_some(entry));
        } else if HALVES.iter().any(|half| entry.ends_with(half)) {
            files.extend(entries(&entry)?.into_iter().filter(|file| is_event_file(file)));
        } else if entries(&entry).unwrap_or_default().iter().any(|file| is_event_file(file)) {
            others.push(entry);
        }
    }
    match &others[..] {
        [only] if files.is_empty() => self::files(only),
        [first, _, ..] if files.is_empty() => {
            bail!(
                "it holds {} TensorBoard runs; give one, such as {}",
                others.len(),
                first.display()
            )
        }
        _ => Ok(files),
    }
}

pub fn rows(files: &[PathBuf], warn: &mut dyn FnMut(String)) -> Result<Vec<Row>> {
    let (mut train, mut validation) = (Half::default(), Half::default());
    for file in files {
        let path = std::path::absolute(file)?;
        let is_validation = path.parent().is_some_and(|folder| folder.ends_with(HALVES[1]));
        if is_validation { &mut validation } else { &mut train }.read(Reader::open(file)?, warn)?;
    }
    table(train.curves, validation.curves)
}

/// For a file whose name does not say what it is.
pub fn rows_of_bytes(bytes: &[u8], warn: &mut dyn FnMut(String)) -> Result<Vec<Row>> {
    let mut half = Half::default();
    half.read(Reader::new(std::io::Cursor::new(bytes.to_vec()), "the file".as_ref())?, warn)?;
    table(half.curves, Curves::new())
}

/// Every event file begins with a record that gives its version.
pub fn is_event_data(bytes: &[u8]) -> bool {
    bytes.windows(12).take(64).any(|window| window == b"brain.Event:")
}

fn is_event_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // macOS puts a hidden file of attributes beside each one that it copies.
    name.contains("tfevents") && !name.starts_with('.')
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = listed.with_context(|| format!("cannot list {}", folder.display()))?;
    paths.sort();
    Ok(paths)
}

/// What the files of one folder add up to.
#[derive(Default)]
struct Half {
    curves: Curves,
    /// Where Transformers wrote its summary. An evaluation after it may be of the best model.
    ended_at: Option<u64>,
}

impl Half {
    fn read(&mut self, mut reader: Reader, warn: &mut dyn FnMut(String)) -> Result<()> {
        for index in 0.. {
            match reader.next_record() {
                Ok(Some(event)) => {
                    let event = Event::decode(event).ok();
                    self.take(event.with_context(|| format!("record {index} is not an event"))?);
                }
                Ok(None) => break,
                Err(error) if index == 0 => return Err(error.into()),
                Err(error) => {
                    warn(format!("{error}, and the rest of that file is skipped"));
                    break;
                }
            }
        }
        Ok(())
    }

    /// As in TensorBoard, a restart or a step that goes back drops what was there from that step.
    fn take(&mut self, event: Event) {
        let step = event.step();
        let cut =
            |curve: &mut Vec<(u64, f64)>| curve.truncate(curve.partition_point(|at| at.0 < step));
        if event.is_restart() {
            self.curves.values_mut().for_each(cut);
        }
        for (tag, value) in event.scalars() {
            if tag == "train/train_runtime" {
                self.ended_at = Some(step);
            } else if self.ended_at != Some(step) {
                let curve = self.curves.entry(tag).or_default();
                cut(curve);
                curve.push((step, value));
            }
        }
    }
}

/// Who wrote the files, which decides what the tags and the steps mean.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    Keras,
    Transformers,
    Other,
}

impl Writer {
    /// The metric that a tag stands for, if it is one.
    fn metric(self, tag: &str, is_in_validation: bool) -> Option<String> {
        let name = match self {
            // Its other tags are plotted against the step.
            Self::Keras => tag.strip_prefix("epoch_")?.to_owned(),
            Self::Transformers => match tag.split_once('/') {
                Some(("train", "global_step")) => return None,
                Some(("train", name)) => name.into(),
                Some((set @ ("eval" | "test"), name)) => format!("{set}_{name}"),
                _ => tag.into(),
            },
            // Lightning writes this placeholder for TensorBoard's table of hyperparameters.
            Self::Other if tag == "hp_metric" => return None,
            Self::Other => tag.into(),
        };
        Some(if is_in_validation && !is_validation(&name) { format!("val_{name}") } else { name })
    }
}

fn table(train: Curves, validation: Curves) -> Result<Vec<Row>> {
    let has = |tag: &str| train.contains_key(tag) || validation.contains_key(tag);
    let writer = match () {
        () if has("epoch_loss") && !has("epoch") && !has("loss") => Writer::Keras,
        () if has("train/epoch") && (has("train/loss") || has("eval/loss")) => Writer::Transformers,
        () => Writer::Other,
    };
    let mut steps = BTreeMap::<u64, Vec<(String, f64)>>::new();
    for (curves, is_in_validation) in [(&train, false), (&validation, true)] {
        for (tag, curve) in curves {
            let Some(name) = writer.metric(tag, is_in_validation) else { continue };
            for &(step, value) in curve.iter().filter(|_| name != "step") {
                steps.entry(step).or_default().push((name.clone(), value));
            }
        }
    }
    ensure!(!steps.is_empty(), "there are no scalars");
    // An event has one number for its place. Where it goes 0, 1, 2, it counts epochs.
    let counts_epochs = writer == Writer::Keras
        || (writer == Writer::Other
            && !has("epoch")
            && steps.keys().copied().eq(0..steps.len() as u64));
    let row = |(step, mut values): (u64, Vec<_>)| {
        values.push((if counts_epochs { "epoch" } else { "step" }.into(), step as f64));
        let mut row = Row { place: Place("step", step as usize), values };
        if writer == Writer::Transformers {
            transformers::adapt(&mut row);
        }
        row
    };
    Ok(steps.into_iter().map(row).collect())
}
