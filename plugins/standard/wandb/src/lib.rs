//! The `wandb` plugin.

use std::num::NonZeroU64;

use callbox_plugin::{
    Choice, Data, Grant, Hook, Plugin, Result, Run, Settings, Setup, Value, bail, plugin,
};

/// Logs metrics to Weights & Biases. The host delivers them, and holds the key.
#[derive(Settings)]
pub struct Wandb {
    /// By default WANDB_PROJECT.
    project: Option<String>,
    /// The user or team.
    entity: Option<String>,
    /// By default WANDB_RUN_GROUP.
    group: Option<String>,
    /// By default the run folder's name and a random suffix.
    name: Option<String>,
    /// What kind of run it is within its group.
    job_type: Option<String>,
    /// Labels for the run.
    tags: Option<Vec<String>>,
    /// By default as WANDB_MODE or `wandb offline` says. "online" does not override them.
    mode: Option<Mode>,
    /// A folder whose key.json has a `wandb_key`. Only the host reads it.
    #[expect(dead_code)]
    key_path: Option<String>,
    /// Also log the metrics of every nth iteration, and plot against the step.
    every_steps: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, Choice)]
enum Mode {
    Online,
    Offline,
    Disabled,
}

#[plugin]
impl Plugin for Wandb {
    type State = ();

    const NEEDS: &[Grant] = &[Grant::Tracker];

    fn configure(&mut self, setup: &Setup) -> Result {
        if self.project.as_ref().is_some_and(|name| name.contains(['/', '\\', '#', '?', '%', ':']))
        {
            bail!("`project` cannot hold any of / \\ # ? % :");
        }
        let is_refused = |tag: &&String| !(1..=64).contains(&tag.chars().count());
        if let Some(tag) = self.tags.iter().flatten().find(is_refused) {
            bail!("a tag has 1 to 64 characters, and `{tag}` does not");
        }
        setup.subscribe(Hook::IterationEnd, self.every_steps.map_or(0, u64::from));
        if self.mode == Some(Mode::Disabled) {
            for hook in [Hook::TrainBegin, Hook::IterationEnd, Hook::EvaluationEnd, Hook::TrainEnd]
            {
                setup.subscribe(hook, 0);
            }
            return Ok(());
        }
        setup.watch_event("callbox.image")?;
        setup.watch_event("callbox.text")
    }

    fn train_begin(&self, _: &mut (), run: &Run) -> Result {
        let options = [
            ("project", self.project.to_value()),
            ("entity", self.entity.to_value()),
            ("group", self.group.to_value()),
            ("name", self.name.to_value()),
            ("job_type", self.job_type.to_value()),
            ("tags", self.tags.to_value()),
            ("mode", self.mode.to_value()),
            ("axis", if self.every_steps.is_some() { "step" } else { "epoch" }.into()),
        ];
        run.tracker.open(options.map(|(name, value)| (name.into(), value)).into())
    }

    fn iteration_end(&self, _: &mut (), run: &Run) -> Result {
        let batch = |(name, value)| (format!("batch/{name}"), value);
        let values: Vec<_> = metrics(run).map(batch).collect();
        if values.is_empty() { Ok(()) } else { run.tracker.log(values) }
    }

    fn evaluation_end(&self, _: &mut (), run: &Run) -> Result {
        run.tracker.log(metrics(run).collect())
    }

    fn event(&self, _: &mut (), run: &Run) -> Result {
        let (_, shown) = run.event();
        let name = shown.get("name").and_then(String::from_value).unwrap_or_default();
        run.tracker.log(vec![(name, Value::Map(vec![("$media".into(), shown)]))])
    }

    fn train_end(&self, _: &mut (), run: &Run) -> Result {
        run.tracker
            .summarize(metrics(run).chain([("epochs".into(), run.epoch.into())]).collect())?;
        run.tracker.finish()
    }
}

fn metrics(run: &Run) -> impl Iterator<Item = (String, Value)> {
    run.metrics().into_iter().map(|(name, value)| (name, value.into()))
}
