//! A fake of each imported interface, with the signatures of the generated bindings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::bindings::callbox::plugin::types::{Error, Part};
use crate::{Column, Compression, Data, Evaluation, Form, Origin, Splice, Value, Values, bail};

thread_local! {
    pub static FAKE: RefCell<Fake> = RefCell::default();
}

/// Something that a hook asked of the host.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Request {
    Stop(String),
    Abort(String),
    ReportBest(Option<Evaluation>),
    Checkpoint,
    Append(String, Vec<u8>),
    Publish(String, Vec<u8>),
    RemoveFile(String),
    WriteRecords(String, Vec<Vec<u8>>),
    FinishRecords(String),
    SaveModel(String, Form),
    LoadModel(String),
    RollBack(String),
    RemoveModel(String),
    MarkBest(String),
    Hold,
    Restore,
    SetHyperparameter(String, Value),
    Collect(String),
    /// The name of a tracker function, and its argument.
    Track(&'static str, Value),
    AddMetric(String, f64),
    ShowImage(String, Vec<u8>),
    ShowText(String, String),
    SetWeights(Value),
    SetTrainable(Vec<String>, bool),
}

impl Request {
    fn changes_training(&self) -> bool {
        use Request::*;
        matches!(self, SaveModel(..) | LoadModel(_) | RemoveModel(_) | MarkBest(_) | Hold | Restore)
            || matches!(self, SetHyperparameter(..) | SetWeights(_) | SetTrainable(..))
    }
}

type Answerer = dyn FnMut(&str, Value) -> crate::Result<Value>;

#[derive(Default)]
pub struct Fake {
    pub metrics: Vec<(String, f64)>,
    pub subscriptions: BTreeMap<String, u64>,
    pub requests: Vec<Request>,
    pub resumed: bool,
    /// Whether this is a `train-begin` after a resume, which has not asked if it is.
    pub is_unaware_of_resume: bool,
    pub batch: u64,
    /// The columns of the last record batch.
    pub columns: Vec<Column>,
    pub event: Option<(String, Value)>,
    pub watched: BTreeSet<String>,
    pub answerer: Option<Box<Answerer>>,
    settings: BTreeMap<String, Value>,
    declared: BTreeSet<String>,
    state: BTreeMap<String, Value>,
    hyperparameters: BTreeMap<String, Value>,
    /// Files, and models as empty files.
    paths: BTreeMap<String, Vec<u8>>,
    holding: bool,
}

impl Fake {
    pub fn new(settings: &[(&str, Value)]) -> Self {
        Self {
            settings: settings
                .iter()
                .map(|(name, value)| ((*name).into(), value.clone()))
                .collect(),
            hyperparameters: [("learning_rate".into(), 0.1.into())].into(),
            ..Self::default()
        }
    }

    pub fn check_settings(&self) -> crate::Result {
        match self.settings.keys().find(|name| !self.declared.contains(*name)) {
            Some(name) => bail!("there is no setting `{name}`"),
            None => Ok(()),
        }
    }

    pub fn carry_out(&mut self, request: &Request) {
        match request.clone() {
            Request::Append(path, data) => self.paths.entry(path).or_default().extend(data),
            Request::Publish(path, data) => drop(self.paths.insert(path, data)),
            Request::SaveModel(path, _) | Request::FinishRecords(path) => {
                drop(self.paths.insert(path, Vec::new()))
            }
            Request::RemoveFile(path) | Request::RemoveModel(path) => {
                self.paths.retain(|other, _| !within(other, &path))
            }
            Request::SetHyperparameter(name, value) => {
                drop(self.hyperparameters.insert(name, value))
            }
            Request::Hold => self.holding = true,
            _ => {}
        }
    }

    fn exists(&self, path: &str) -> bool {
        self.paths.keys().any(|other| within(other, path))
    }

    fn entries(&self, folder: &str) -> Vec<String> {
        let inside = self.paths.keys().filter(|path| within(path, folder));
        let names =
            inside.filter_map(|path| path[folder.len()..].split('/').find(|name| !name.is_empty()));
        names.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn write_records(
        &mut self,
        path: &str,
        payloads: &[u8],
        lengths: &[u32],
        splices: &[Splice],
    ) -> Answer {
        let mut whole = payloads.to_vec();
        for &Splice { at, column, start, len } in splices.iter().rev() {
            let data = match &self.columns[column as usize].values {
                Values::Text(strings) | Values::Binary(strings) => &strings.data[..],
                Values::Tensors(tensors) => &tensors.data,
                _ => &[],
            };
            whole.splice(at as usize..at as usize, data[start as usize..][..len as usize].to_vec());
        }
        let mut rest = &whole[..];
        let records = lengths.iter().filter_map(|&length| rest.split_off(..length as usize));
        self.ask(Request::WriteRecords(path.into(), records.map(Vec::from).collect()))
    }

    fn answer(&mut self, topic: &str, argument: Value) -> Answer<Vec<Part>> {
        let Some(answerer) = &mut self.answerer else {
            return Err(Error::Invalid("the test has not called `Harness::answer_with`".into()));
        };
        match answerer(topic, argument) {
            Ok(answer) => Ok(answer.flatten()),
            Err(error) => Err(Error::Invalid(error.to_string())),
        }
    }

    fn ask(&mut self, request: Request) -> Answer {
        if !(self.is_unaware_of_resume && request.changes_training()) {
            self.requests.push(request);
        }
        Ok(())
    }
}

fn within(path: &str, folder: &str) -> bool {
    std::path::Path::new(path).starts_with(folder)
}

fn check_path(path: &str) -> Answer {
    if path.starts_with('/') || path.split('/').any(|part| part == "..") {
        return Err(Error::Invalid(format!("the path `{path}` leaves the plugin's folder")));
    }
    Ok(())
}

fn value(parts: &[Part]) -> Value {
    Value::assemble(parts.to_vec())
}

type Answer<T = ()> = Result<T, Error>;

/// Declares modules of functions whose bodies see the thread's fake as `$fake`.
macro_rules! interfaces {
    ($fake:ident; $($module:ident {
        $(fn $name:ident($($argument:tt: $type:ty),*) $(-> $result:ty)? $body:block)*
    })*) => {$(
        pub mod $module {
            use super::*;
            $(pub fn $name($($argument: $type),*) $(-> $result)? {
                FAKE.with_borrow_mut(|#[allow(unused_variables)] $fake| $body)
            })*
        }
    )*};
}

interfaces! { fake;
    manifest {
        fn about(_: &str) {}
        fn setting(name: &str, _: &str, _: Option<&[Part]>, _: &str) { fake.declared.insert(name.into()); }
        fn subscribe(hook: &str, every: u64) { fake.subscriptions.insert(hook.into(), every); }
        fn need(_: &str) {}
    }
    settings {
        fn get(name: &str) -> Option<Vec<Part>> { fake.settings.get(name).map(Value::flatten) }
    }
    state {
        fn put(name: &str, parts: &[Part]) { fake.state.insert(name.into(), value(parts)); }
        fn names() -> Vec<String> { fake.state.keys().cloned().collect() }
        fn get(name: &str) -> Option<Vec<Part>> { fake.state.get(name).map(Value::flatten) }
    }
    run {
        fn name() -> String { "test".into() }
        fn boosting() -> bool { false }
        fn framework() -> Option<String> { None }
        fn fact(name: &str) -> Answer<Option<Vec<Part>>> {
            Ok(fake.answer("fact", name.into()).ok().filter(|fact| fact[..] != [Part::Null]))
        }
        fn resumed() -> bool { fake.is_unaware_of_resume = false; fake.resumed }
        fn batch() -> u64 { fake.batch }
        fn epochs() -> Option<u64> { None }
        fn steps_per_epoch() -> Option<u64> { None }
        fn rank() -> u32 { 0 }
        fn ranks() -> u32 { 1 }
        fn elapsed() -> f64 { 0.0 }
        fn total_elapsed() -> f64 { 0.0 }
        fn now() -> f64 { 0.0 }
    }
    metrics {
        fn get(name: &str) -> Option<f64> { fake.metrics.iter().find(|metric| metric.0 == name).map(|metric| metric.1) }
        fn all() -> Vec<(String, f64)> { fake.metrics.clone() }
        fn reported() -> Vec<(String, f64)> { fake.metrics.clone() }
        fn higher_is_better(_: &str) -> Option<bool> { None }
        fn declares_directions() -> bool { false }
        fn add(name: &str, value: f64) -> Answer { fake.ask(Request::AddMetric(name.into(), value)) }
    }
    events {
        fn watch(name: &str) -> Answer { fake.watched.insert(name.into()); Ok(()) }
        fn name() -> String { fake.event.clone().map(|(name, _)| name).unwrap_or_default() }
        fn values() -> Vec<Part> { fake.event.as_ref().map(|(_, values)| values.flatten()).unwrap_or_default() }
    }
    calls {
        fn call(name: &str, arguments: &[Part], keywords: &[Part]) -> Answer<Vec<Part>> {
            let call = [("function", name.into()), ("arguments", value(arguments)), ("keywords", value(keywords))];
            fake.answer("call", Value::Map(call.map(|(key, value)| (key.into(), value)).into()))
        }
    }
    predictions {
        fn predict(inputs: &[Part]) -> Answer<Vec<Part>> { fake.answer("predict", value(inputs)) }
        fn validation(rows: Option<u64>) -> Answer<Vec<Part>> { fake.answer("validation", rows.to_value()) }
    }
    weights {
        fn describe() -> Answer<Vec<Part>> { fake.answer("weights", Value::Null) }
        fn get(names: &[String]) -> Answer<Vec<Part>> { fake.answer("weight_values", names.to_vec().to_value()) }
        fn gradient_norms() -> Answer<Vec<Part>> { fake.answer("gradient_norms", Value::Null) }
        fn set(arrays: &[Part]) -> Answer { fake.ask(Request::SetWeights(value(arrays))) }
        fn set_trainable(names: &[String], trainable: bool) -> Answer { fake.ask(Request::SetTrainable(names.into(), trainable)) }
    }
    media {
        fn image(name: &str, png: &[u8]) -> Answer { fake.ask(Request::ShowImage(name.into(), png.into())) }
        fn text(name: &str, text: &str) -> Answer { fake.ask(Request::ShowText(name.into(), text.into())) }
    }
    log {
        fn info(message: &str) { println!("{message}") }
        fn warn(message: &str) { println!("warning: {message}") }
    }
    stop {
        fn request(reason: &str) -> Answer { fake.ask(Request::Stop(reason.into())) }
        fn abort(reason: &str) -> Answer { fake.ask(Request::Abort(reason.into())) }
    }
    best {
        fn report(best: Option<&Evaluation>) -> Answer { fake.ask(Request::ReportBest(best.cloned())) }
    }
    files {
        fn append(path: &str, data: &[u8]) -> Answer { fake.ask(Request::Append(path.into(), data.into())) }
        fn publish(path: &str, data: &[u8]) -> Answer { fake.ask(Request::Publish(path.into(), data.into())) }
        fn remove(path: &str) -> Answer { fake.ask(Request::RemoveFile(path.into())) }
        fn check(path: &str) -> Answer { check_path(path) }
        fn entries(folder: &str) -> Answer<Vec<String>> { Ok(fake.entries(folder)) }
        fn exists(path: &str) -> Answer<bool> { Ok(fake.exists(path)) }
        fn read(path: &str) -> Answer<Vec<u8>> {
            fake.paths.get(path).cloned().ok_or_else(|| Error::Io(format!("there is no file {path}")))
        }
    }
    records {
        fn write(path: &str, _: Compression, payloads: &[u8], lengths: &[u32]) -> Answer {
            fake.write_records(path, payloads, lengths, &[])
        }
        fn write_spliced(path: &str, _: Compression, payloads: &[u8], lengths: &[u32], splices: &[Splice]) -> Answer {
            fake.write_records(path, payloads, lengths, splices)
        }
        fn finish(path: &str, _: Compression) -> Answer { fake.ask(Request::FinishRecords(path.into())) }
        fn append_live(path: &str, record: &[u8], _: &[u32]) -> Answer {
            fake.ask(Request::WriteRecords(path.into(), vec![record.into()]))
        }
    }
    collections {
        fn request(name: &str, _: u32) -> Answer { fake.ask(Request::Collect(name.into())) }
        fn request_if_any(name: &str, _: u32) -> Answer { fake.ask(Request::Collect(name.into())) }
    }
    checkpoints {
        fn enable(_: Option<u32>) -> Answer { Ok(()) }
        fn keep_every(_: u32) -> Answer { Ok(()) }
        fn at_least_every(_: u32) -> Answer { Ok(()) }
        fn write_in_background() -> Answer { Ok(()) }
        fn write_in_background_if_large() -> Answer { Ok(()) }
        fn request() -> Answer { fake.ask(Request::Checkpoint) }
    }
    models {
        fn save(name: &str, form: Form) -> Answer { fake.ask(Request::SaveModel(name.into(), form)) }
        fn save_file(name: &str, form: Form) -> Answer { fake.ask(Request::SaveModel(name.into(), form)) }
        fn save_as(name: &str, _: bool) -> Answer { fake.ask(Request::SaveModel(name.into(), Form::Serving)) }
        fn load(name: &str) -> Answer { fake.ask(Request::LoadModel(name.into())) }
        fn roll_back(name: &str) -> Answer { fake.ask(Request::RollBack(name.into())) }
        fn rolling_back() -> Answer<bool> { Ok(false) }
        fn remove(name: &str) -> Answer { fake.ask(Request::RemoveModel(name.into())) }
        fn mark_best(name: &str) -> Answer { fake.ask(Request::MarkBest(name.into())) }
        fn hold() -> Answer { fake.ask(Request::Hold) }
        fn restore() -> Answer { fake.ask(Request::Restore) }
        fn check(name: &str) -> Answer { check_path(name) }
        fn weights_origin() -> Answer<Origin> { Ok(Origin::Training) }
        fn holding() -> Answer<bool> { Ok(fake.holding) }
        fn entries(folder: &str) -> Answer<Vec<String>> { Ok(fake.entries(folder)) }
        fn exists(name: &str) -> Answer<bool> { Ok(fake.exists(name)) }
    }
    hyperparameters {
        fn watch(_: &str) -> Answer { Ok(()) }
        fn names() -> Answer<Vec<String>> { Ok(fake.hyperparameters.keys().cloned().collect()) }
        fn get(name: &str) -> Answer<Option<Vec<Part>>> { Ok(fake.hyperparameters.get(name).map(Value::flatten)) }
        fn set(name: &str, parts: &[Part]) -> Answer { fake.ask(Request::SetHyperparameter(name.into(), value(parts))) }
    }
    tracker {
        fn open(options: &[Part]) -> Answer { fake.ask(Request::Track("open", value(options))) }
        fn log(values: &[Part]) -> Answer { fake.ask(Request::Track("log", value(values))) }
        fn summarize(values: &[Part]) -> Answer { fake.ask(Request::Track("summarize", value(values))) }
        fn finish() -> Answer { fake.ask(Request::Track("finish", Value::Null)) }
    }
    inputs {
        fn read(setting: &str) -> Answer<Vec<u8>> {
            let Some(Value::Text(path)) = fake.settings.get(setting) else {
                return Err(Error::Invalid(format!("`{setting}` is not a path")));
            };
            std::fs::read(path).map_err(|error| Error::Io(format!("{path}: {error}")))
        }
    }
}
