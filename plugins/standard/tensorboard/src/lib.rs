//! The `tensorboard` plugin.

mod event;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use callbox_plugin::{
    Data, Grant, Hook, Plugin, Result, Run, Settings, Setup, State, Tensor, Value, is_validation,
    plugin,
};

use event::Message;

const FOLDERS: [&str; 2] = ["train", "validation"];
const PREFIX: &str = "events.out.tfevents.";

/// Writes scalars, histograms, pictures and texts for TensorBoard.
#[derive(Settings)]
pub struct TensorBoard {
    /// Also write every nth iteration and each evaluation, and plot against the step.
    every_steps: Option<NonZeroU64>,
    /// Epochs from one histogram of the weights to the next. Tensors that are sent always get one.
    histogram_every: Option<NonZeroU64>,
}

#[derive(Default, State)]
pub struct Files {
    /// Each attempt has a file of its own in each folder.
    #[skip]
    name: String,
    /// The step of the last evaluation, and the metrics that it has had.
    step: u64,
    written: Vec<String>,
}

#[plugin]
impl Plugin for TensorBoard {
    type State = Files;

    const NEEDS: &[Grant] = &[Grant::Files, Grant::Data];

    fn configure(&mut self, setup: &Setup) -> Result {
        setup.subscribe(Hook::IterationEnd, self.every_steps.map_or(0, u64::from));
        setup.subscribe(Hook::EvaluationEnd, self.every_steps.is_some().into());
        setup.watch_event("callbox.image")?;
        setup.watch_event("callbox.text")
    }

    fn train_begin(&self, files: &mut Files, run: &Run) -> Result {
        // TensorBoard reads the files in order of name, and a new machine's clock may be behind.
        let mut time = run.now() as u64;
        for name in run.files.entries(FOLDERS[0])? {
            let earlier =
                name.strip_prefix(PREFIX).and_then(|rest| rest.split('.').next()?.parse().ok());
            time = time.max(earlier.map_or(0, |earlier: u64| earlier.saturating_add(1)));
        }
        files.name = format!("{PREFIX}{time:010}.callbox");
        // This makes TensorBoard drop what an earlier attempt wrote from here on.
        let first = if self.every_steps.is_some() { run.step + 1 } else { run.epoch };
        for folder in FOLDERS {
            let path = format!("{folder}/{}", files.name);
            run.records.append_live(&path, &event::version(run.now()))?;
            run.records.append_live(&path, &event::start(run.now(), first))?;
        }
        Ok(())
    }

    fn iteration_end(&self, files: &mut Files, run: &Run) -> Result {
        let scalar = |(name, value)| event::scalar(&format!("batch/{name}"), value);
        self.write(files, run, FOLDERS[0], run.metrics().into_iter().map(scalar).collect())
    }

    fn evaluation_end(&self, files: &mut Files, run: &Run) -> Result {
        if std::mem::replace(&mut files.step, run.step) != run.step {
            files.written.clear();
        }
        let mut metrics = run.metrics();
        let written: BTreeSet<_> = files.written.iter().collect();
        metrics.retain(|(name, _)| !written.contains(name));
        files.written.extend(metrics.iter().map(|(name, _)| name.clone()));
        self.write_metrics(files, run, metrics)
    }

    fn epoch_end(&self, files: &mut Files, run: &Run) -> Result {
        if self.every_steps.is_none() {
            self.write_metrics(files, run, run.metrics())?;
        }
        let is_due = self.histogram_every.is_some_and(|every| run.epoch % every == 0);
        if is_due { run.collect("weights", 0) } else { Ok(()) }
    }

    fn event(&self, files: &mut Files, run: &Run) -> Result {
        let (_, shown) = run.event();
        let tag = shown.get("name").and_then(String::from_value).unwrap_or_default();
        let length = |key| shown.get(key).and_then(u64::from_value).unwrap_or(0);
        let value = match (shown.get("png"), shown.get("text")) {
            (Some(Value::Bytes(png)), _) => {
                event::image(&tag, png, length("width"), length("height"))
            }
            (_, Some(Value::Text(text))) => event::text(&tag, text),
            _ => return Ok(()),
        };
        self.write(files, run, FOLDERS[0], vec![value])
    }

    fn tensors(&self, files: &mut Files, run: &Run, tensors: &[Tensor]) -> Result {
        self.write(files, run, FOLDERS[0], tensors.iter().filter_map(event::histogram).collect())
    }
}

impl TensorBoard {
    fn write_metrics(&self, files: &Files, run: &Run, metrics: Vec<(String, f64)>) -> Result {
        // Without its data set's name, a metric's two curves share a chart.
        let separators: &[char] = if run.boosting() { &['-'] } else { &['_', '/', '-', '.'] };
        let chart =
            |name| (is_validation(name), str::split_once(name, separators).map(|(_, bare)| bare));
        let mut curves = BTreeMap::<_, usize>::new();
        for (name, _) in &metrics {
            *curves.entry(chart(name)).or_default() += 1;
        }
        let (mut train, mut validation) = (Vec::new(), Vec::new());
        for (name, value) in &metrics {
            let has_set = is_validation(name) || name.starts_with("train");
            let tag =
                chart(name).1.filter(|_| has_set && curves[&chart(name)] == 1).unwrap_or(name);
            if is_validation(name) { &mut validation } else { &mut train }
                .push(event::scalar(tag, *value));
        }
        self.write(files, run, FOLDERS[0], train)?;
        self.write(files, run, FOLDERS[1], validation)
    }

    fn write(&self, files: &Files, run: &Run, folder: &str, values: Vec<Message>) -> Result {
        if values.is_empty() {
            return Ok(());
        }
        let at = if self.every_steps.is_some() { run.step } else { run.epoch };
        run.records.append_live(
            &format!("{folder}/{}", files.name),
            &event::summary(run.now(), at, values),
        )
    }
}
