//! The program at the other end, as the trainer.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use callbox::{Error, Map, Snapshot, Tensor, Topic, Trainer, TrainerError, Value, Writer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::data;
use super::inbox::Message;
use super::wire::{Wire, failed};

type Outcome<T = ()> = Result<T, TrainerError>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Save,
    Load,
    SaveLater,
    SavePart,
    SaveLocal,
    LoadLocal,
    Export,
    SaveAs,
    Snapshot,
    SnapshotMark,
    Restore,
    Release,
    WriteHeld,
    ReadHeld,
    Get,
    Set,
    Collect,
    Answer,
    SetWeights,
    SetTrainable,
    AddMetrics,
}

impl Method {
    fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().into()
    }

    /// The methods without which this one would be ignored, or would lose something.
    fn needs(self) -> &'static [Self] {
        match self {
            Self::SaveLater | Self::SavePart => &[Self::Save, Self::Load],
            Self::SaveLocal => &[Self::LoadLocal],
            Self::LoadLocal => &[Self::SaveLocal],
            Self::Snapshot => &[Self::Restore, Self::Release],
            Self::SnapshotMark => &[Self::Restore],
            Self::WriteHeld => &[Self::ReadHeld, Self::Snapshot],
            Self::ReadHeld => &[Self::WriteHeld],
            _ => &[],
        }
    }
}

pub struct Client {
    wire: Arc<Wire>,
    /// The requests that it said it answers.
    methods: Vec<Method>,
    why_unsavable: Option<String>,
    snapshots_taken: u64,
    /// The numbers of the snapshots that the host has dropped, on any thread.
    dropped: (Sender<u64>, Receiver<u64>),
}

/// A snapshot that the client keeps under a number.
struct Kept {
    number: u64,
    dropped: Sender<u64>,
}

impl Drop for Kept {
    fn drop(&mut self) {
        let _ = self.dropped.send(self.number);
    }
}

impl Client {
    pub fn new(
        wire: Arc<Wire>,
        methods: Vec<Method>,
        why_unsavable: Option<String>,
    ) -> callbox::Result<Self> {
        for method in &methods {
            if let Some(missing) = method.needs().iter().find(|other| !methods.contains(other)) {
                let (method, missing) = (method.name(), missing.name());
                return Err(Error::Usage(format!("a trainer with `{method}` needs `{missing}`")));
            }
        }
        Ok(Self { wire, methods, why_unsavable, snapshots_taken: 0, dropped: channel() })
    }

    /// Tells the client of the snapshots that it need not keep any longer.
    pub fn release_dropped(&self) {
        for number in self.dropped.1.try_iter() {
            // A failure costs only the client's own memory, and a later request finds it if it is gone.
            let _ = self.ask(Method::Release, &[("snapshot", number.into())]);
        }
    }

    fn ask(&self, method: Method, fields: &[(&str, Value)]) -> Outcome<Value> {
        let Message { json, mut attachments } = self.request(method, fields)?;
        attachments.resolve(json).map_err(failed)
    }

    fn request(&self, method: Method, fields: &[(&str, Value)]) -> Outcome<Message> {
        if !self.methods.contains(&method) {
            return Err(TrainerError::Unsupported);
        }
        self.wire.request(&method.name(), fields)
    }

    fn with_folder(&self, method: Method, folder: &Path) -> Outcome {
        self.ask(method, &[("folder", text(folder)?.into())]).map(drop)
    }

    /// Has the client make a snapshot, after it has freed those that the new one replaces.
    fn keep(&mut self, method: Method, fields: &[(&str, Value)]) -> Outcome<Snapshot> {
        self.release_dropped();
        self.snapshots_taken += 1;
        let number = self.snapshots_taken;
        self.ask(method, &[&[("snapshot", number.into())], fields].concat())?;
        Ok(Snapshot::Memory(Box::new(Arc::new(Kept { number, dropped: self.dropped.0.clone() }))))
    }

    /// Asks for a write that the client may go on with after it has answered.
    fn start_write(&self, method: Method, folder: &Path, of: Option<Arc<Kept>>) -> Outcome<Writer> {
        let (folder, wire) = (text(folder)?.to_owned(), self.wire.clone());
        let mut fields = vec![("folder", folder.as_str().into())];
        fields.extend(of.as_ref().map(|kept| ("snapshot", kept.number.into())));
        wire.inbox.expect_write(&folder);
        let answer = self.ask(method, &fields);
        if !matches!(&answer, Ok(Value::Text(word)) if word == "writing") {
            wire.inbox.forget_write(&folder);
            // Any other word may be a misspelling, and the checkpoint would then lack its files.
            return match answer? {
                Value::Null => Ok(Box::new(|| Ok(()))),
                _ => Err(failed("its answer must be null or \"writing\"")),
            };
        }
        Ok(Box::new(move || {
            let outcome = wire.inbox.wait_for_write(&folder).ok_or(TrainerError::Interrupted)?;
            // The client may free the snapshot only now.
            drop(of);
            outcome.map_err(failed)
        }))
    }
}

impl Trainer for Client {
    fn save(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::Save, folder)
    }

    fn load(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::Load, folder)
    }

    fn save_later(&mut self, folder: &Path) -> Outcome<Writer> {
        self.start_write(Method::SaveLater, folder, None)
    }

    fn saves_in_parts(&self) -> Outcome<bool> {
        Ok(self.methods.contains(&Method::SavePart))
    }

    fn save_part(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::SavePart, folder)
    }

    fn why_unsavable(&self) -> Option<String> {
        self.why_unsavable.clone()
    }

    fn save_local(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::SaveLocal, folder)
    }

    fn load_local(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::LoadLocal, folder)
    }

    fn export(&mut self, folder: &Path) -> Outcome {
        self.with_folder(Method::Export, folder)
    }

    fn save_as(&mut self, path: &Path, weights_only: bool) -> Outcome {
        let fields = [("path", text(path)?.into()), ("weights_only", weights_only.into())];
        self.ask(Method::SaveAs, &fields).map(drop)
    }

    fn snapshot(&mut self) -> Outcome<Snapshot> {
        match self.ask(Method::SnapshotMark, &[]) {
            Err(TrainerError::Unsupported) => self.keep(Method::Snapshot, &[]),
            mark => mark.map(Snapshot::Mark),
        }
    }

    fn restore(&mut self, snapshot: &Snapshot) -> Outcome {
        let field = match snapshot {
            Snapshot::Mark(mark) => ("mark", mark.clone()),
            snapshot => ("snapshot", kept(snapshot)?.number.into()),
        };
        self.ask(Method::Restore, &[field]).map(drop)
    }

    fn write_held(&mut self, snapshot: &Snapshot, folder: &Path) -> Outcome<Writer> {
        self.start_write(Method::WriteHeld, folder, Some(kept(snapshot)?.clone()))
    }

    fn read_held(&mut self, folder: &Path) -> Outcome<Snapshot> {
        self.keep(Method::ReadHeld, &[("folder", text(folder)?.into())])
    }

    fn get(&mut self, name: &str) -> Outcome<Value> {
        self.ask(Method::Get, &[("name", name.into())]).and_then(known)
    }

    fn set(&mut self, name: &str, value: &Value) -> Outcome {
        self.ask(Method::Set, &[("name", name.into()), ("value", value.clone())]).map(drop)
    }

    fn collect(&mut self, name: &str, rows: u32) -> Outcome<Vec<Tensor>> {
        let fields = [("name", name.into()), ("rows", u64::from(rows).into())];
        let (tensors, attachments): (Option<_>, _) =
            (self.request(Method::Collect, &fields)?.read())
                .map_err(|_| failed("its answer must be tensors by name, or null"))?;
        Ok(data::tensors(tensors.ok_or(TrainerError::Unsupported)?, attachments)?)
    }

    fn answer(&mut self, topic: Topic, argument: &Value) -> Outcome<Value> {
        let fields = [("topic", topic.name().into()), ("argument", argument.clone())];
        let answer = self.ask(Method::Answer, &fields)?;
        // Only a function may return nothing.
        if topic == Topic::Call { Ok(answer) } else { known(answer) }
    }

    fn set_weights(&mut self, weights: &Map) -> Outcome {
        self.ask(Method::SetWeights, &[("weights", weights.clone().into())]).map(drop)
    }

    fn set_trainable(&mut self, weights: &Map) -> Outcome {
        self.ask(Method::SetTrainable, &[("weights", weights.clone().into())]).map(drop)
    }

    fn add_metrics(&mut self, metrics: &Map) -> Outcome {
        self.ask(Method::AddMetrics, &[("metrics", metrics.clone().into())]).map(drop)
    }

    fn has_model(&self) -> bool {
        self.methods.contains(&Method::Save)
    }
}

/// A client answers null for what it does not have.
fn known(answer: Value) -> Outcome<Value> {
    if answer == Value::Null { Err(TrainerError::Unsupported) } else { Ok(answer) }
}

fn kept(snapshot: &Snapshot) -> Outcome<&Arc<Kept>> {
    let Snapshot::Memory(kept) = snapshot else { return Err(TrainerError::Unsupported) };
    kept.downcast_ref().ok_or(TrainerError::Unsupported)
}

fn text(path: &Path) -> Outcome<&str> {
    path.to_str().ok_or_else(|| failed("JSON needs a path in UTF-8"))
}
