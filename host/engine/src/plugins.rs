//! A run's plugins together: which of them are due, what they may read, and what they have added.

use std::sync::Arc;
use std::time::Duration;

use callbox_core::config::{Grant, Limit};
use callbox_core::plugin::{
    Call, Input, Media, Profile, Question, Reply, Request, WeightsOrigin, check_metric,
};
use callbox_core::text::printable;
use callbox_core::{Communicator, Error, Halt, Hook, Level, Map, Name, Reporter, Result, Value};
use callbox_store::checkpoint::Checkpoint;
use callbox_store::folder::{Audit, RunFolder, States};

use crate::plugin::LoadedPlugin;
use crate::plugin_info::PluginInfo;
use crate::progress::Progress;
use crate::subscriptions::{Common, Subscriptions};

const CHECKPOINT_EVENT: &str = "callbox.checkpoint";
/// About what a stored metric takes beside its name: the number, and the framing around it.
const ENTRY_BYTES: u64 = 48;

/// A plugin's place in the config, among those that run on this rank.
pub type Id = usize;

pub struct Plugins {
    loaded: Vec<LoadedPlugin>,
    /// What the plugins may read of the event at hand.
    input: Box<Input>,
    /// The metrics that they have added to the event at hand.
    added: Vec<(String, f64)>,
    /// Their pictures and texts, as the events that will announce them.
    announcements: Vec<(String, Value)>,
    subscriptions: Subscriptions,
    /// With several ranks, what rank 0's plugins wanted when the ranks last shared that.
    leaders: Common,
    has_warned_of_order: bool,
}

impl Plugins {
    /// `earlier_time` is how long the earlier attempts took.
    pub fn new(loaded: Vec<LoadedPlugin>, earlier_time: Duration) -> Self {
        let leaders = Common::default();
        Self {
            subscriptions: Subscriptions::of(loaded.iter().filter_map(|it| it.active()), leaders),
            loaded,
            input: Box::new(Input { earlier_time, ..Input::default() }),
            added: Vec::new(),
            announcements: Vec::new(),
            leaders,
            has_warned_of_order: false,
        }
    }

    #[inline]
    pub fn all(&self) -> &[LoadedPlugin] {
        &self.loaded
    }

    pub fn infos(&self) -> impl Iterator<Item = &PluginInfo> + Clone {
        self.loaded.iter().map(|plugin| &**plugin.info())
    }

    pub fn get_mut(&mut self, id: Id) -> &mut LoadedPlugin {
        &mut self.loaded[id]
    }

    #[inline]
    pub fn subscriptions(&self) -> &Subscriptions {
        &self.subscriptions
    }

    /// Has every rank want what rank 0 does.
    pub fn share_subscriptions(&mut self, group: &Communicator) -> Result {
        self.leaders = Common::default();
        self.count_subscriptions();
        if group.are_many() {
            self.leaders = group.broadcast("subscriptions", || Ok(self.subscriptions.common()))?;
            self.count_subscriptions();
        }
        Ok(())
    }

    /// Gives each plugin its state at a checkpoint. One that had failed stays disabled, as it would
    /// have without the interruption.
    pub fn restore(
        &mut self,
        checkpoint: &Checkpoint,
        is_new_fit: bool,
        reporter: &Reporter,
    ) -> Result {
        for plugin in &mut self.loaded {
            let info = Arc::clone(plugin.info());
            let Some(record) = checkpoint.manifest.plugins.get(info.name()) else { continue };
            // Patience, and the weights that are held for the end, belong to one fit.
            let judges = info.has(Grant::Stop) || info.has(Grant::Hyperparameters);
            if is_new_fit && (judges || record.held.is_some()) {
                continue;
            }
            let is_unchanged = info.profile.matches(&record.fingerprint);
            let mut disabled = record.disabled.clone().filter(|_| is_unchanged);
            if let (None, Some(state)) = (&disabled, checkpoint.states.get(info.name())) {
                match plugin.restore(state) {
                    Err(error) if plugin.is_disabled_by(&error) => {
                        disabled = Some(error.to_string())
                    }
                    restored => restored?,
                }
                if !is_unchanged && disabled.is_none() {
                    warn_of_kept_state(&info, state, reporter);
                }
            }
            if let Some(why) = disabled {
                let warning = format!("{why}; it is disabled until its code or settings change");
                reporter.about(info.name(), Level::Warning, &warning);
                plugin.disable(why);
            }
        }
        Ok(())
    }

    /// Sets what the plugins may read in the hooks that follow. `named` is the name and values of an
    /// event that has no hook of its own.
    #[inline(always)]
    pub fn begin_event(
        &mut self,
        progress: &Progress,
        metrics: &[(&str, f64)],
        named: Option<(String, Value)>,
    ) {
        progress.describe(&mut self.input);
        self.input.metrics.fill(metrics);
        self.input.event = named;
        if self.input.weights_origin == WeightsOrigin::Plugin {
            self.input.weights_origin = WeightsOrigin::Training;
        }
    }

    /// Tells the hooks that follow what has happened to the weights.
    pub fn note_weights(&mut self, origin: WeightsOrigin) {
        self.input.weights_origin = origin;
    }

    /// Whether a plugin is to get a hook for the event at hand.
    #[inline(always)]
    pub fn is_due(&self, id: Id, hook: Hook, progress: &Progress) -> bool {
        let Some(plugin) = self.loaded[id].active() else { return false };
        match hook {
            Hook::Event => {
                let name = self.input.event.as_ref().map(|(name, _)| name);
                name.is_some_and(|name| plugin.declared.events.contains(name))
            }
            // An epoch's end without metrics is no evaluation, unless a plugin adds some.
            Hook::EvaluationEnd if self.input.metrics.is_empty() => false,
            _ => progress.is_due(hook, plugin.every(hook)),
        }
    }

    /// A plugin, and the input that its next hook will get.
    #[inline]
    pub fn input_for(&mut self, id: Id) -> (&PluginInfo, &mut Input) {
        (self.loaded[id].info(), &mut self.input)
    }

    /// Runs a hook, and returns what it asked for.
    #[inline(always)]
    pub fn call(
        &mut self,
        id: Id,
        call: Call<'_>,
        folder: &mut RunFolder,
        answer: impl FnMut(Question) -> Result<Reply, Halt>,
    ) -> Result<Vec<Request>, Halt> {
        let Call::Tensors(_) = call else {
            return self.loaded[id].call(call, &mut self.input, folder, answer);
        };
        // A collection comes in the midst of another event, whose metrics later plugins still need.
        let metrics = std::mem::take(&mut self.input.metrics);
        let requests = self.loaded[id].call(call, &mut self.input, folder, answer);
        self.input.metrics = metrics;
        requests
    }

    pub fn add_metric(
        &mut self,
        id: Id,
        hook: Hook,
        (name, value): (&str, f64),
        reporter: &Reporter,
    ) -> Result {
        check_metric(name, hook, &self.input).map_err(Error::Usage)?;
        self.input.metrics.push(name, value);
        self.added.push((name.into(), value));
        // A log or a tracker that runs before a metric is added would leave it out without a word.
        if !self.has_warned_of_order
            && let Some(earlier) = self.loaded[..id].iter().find(|it| keeps_metrics(it))
        {
            self.has_warned_of_order = true;
            let (earlier, adder) = (earlier.info().name(), self.loaded[id].info().name());
            reporter.warn(&format!(
                "plugin `{earlier}` does not see `{name}`, which `{adder}` adds after it; list \
                 `{adder}` first"
            ));
        }
        Ok(())
    }

    /// What a metric that is added in a hook takes up: in the run's own record of evaluations, and
    /// in each standard plugin that stores it. A custom plugin pays for its own copy.
    pub fn bytes_for_metric(&self, name: &str, hook: Hook) -> u64 {
        let copies = match hook {
            Hook::IterationEnd => self.count_storing(|it| it.every(Hook::IterationEnd) > 0),
            _ => 1 + self.loaded.iter().filter(|it| keeps_metrics(it)).count() as u64,
        };
        copies * (ENTRY_BYTES + name.len() as u64)
    }

    /// What a picture or a text takes up in the standard plugins that store it.
    pub fn bytes_for_media(&self, name: &Name, media: &Media) -> u64 {
        let copies = self.count_storing(|it| it.declared.events.contains(media.event_name()));
        copies * (ENTRY_BYTES + (name.as_str().len() + media.size()) as u64)
    }

    /// Has a picture or a text announced once the event at hand is over.
    pub fn show(&mut self, name: &Name, media: &Media) -> Result {
        media.check(&self.input).map_err(Error::Usage)?;
        self.announcements.push(media.event(name));
        Ok(())
    }

    /// Has a plugin's request for a checkpoint announced once the event at hand is over.
    pub fn announce_checkpoint(&mut self) {
        if self.subscriptions.wants_event(CHECKPOINT_EVENT)
            && !self.announcements.iter().any(|(name, _)| name == CHECKPOINT_EVENT)
        {
            self.announcements.push((CHECKPOINT_EVENT.into(), Map::new().into()));
        }
    }

    /// The metrics that plugins have added since the last call.
    #[inline]
    pub fn take_added(&mut self) -> Option<Vec<(String, f64)>> {
        (!self.added.is_empty()).then(|| std::mem::take(&mut self.added))
    }

    /// The events that plugins' requests have brought about since the last call.
    #[inline]
    pub fn take_announcements(&mut self) -> Option<Vec<(String, Value)>> {
        (!self.announcements.is_empty()).then(|| std::mem::take(&mut self.announcements))
    }

    /// `None` if the plugin is disabled.
    pub fn snapshot(&mut self, id: Id, folder: &mut RunFolder) -> Result<Option<Map>, Halt> {
        self.loaded[id].snapshot(&mut self.input, folder)
    }

    /// See [`LoadedPlugin::look_ahead`].
    pub fn look_ahead(
        &mut self,
        id: Id,
        hook: Hook,
        on_disk: impl IntoIterator<Item = (Limit, u64)>,
        folder: &mut RunFolder,
    ) -> Result<(), Halt> {
        self.loaded[id].look_ahead(hook, on_disk, &mut self.input, folder)
    }

    /// Disables a plugin that has failed, if its config says so. Otherwise returns its error.
    pub fn disable(&mut self, id: Id, error: Error, folder: &mut RunFolder) -> Result {
        // The host's own error may be about the operator's files, and is not for the plugin's log.
        if matches!(error, Error::Plugin { .. }) {
            self.loaded[id].log_failure(&error.to_string(), folder, self.input.position);
        }
        if !self.loaded[id].is_disabled_by(&error) {
            return Err(error);
        }
        self.switch_off(id, error.to_string(), Audit::of_error(&error), folder)
    }

    /// Disables a plugin that the policy no longer allows, whatever its `on_error` says.
    pub fn revoke(&mut self, id: Id, why: String, folder: &mut RunFolder) -> Result {
        self.loaded[id].log_failure(&why, folder, self.input.position);
        let plugin = Some(self.loaded[id].info().name().into());
        self.switch_off(id, why.clone(), Audit::Failure { plugin, hook: None, error: why }, folder)
    }

    fn switch_off(&mut self, id: Id, why: String, line: Audit, folder: &mut RunFolder) -> Result {
        folder.audit(self.input.position, line)?;
        let warning = format!("{why}; training goes on without it");
        folder.reporter.about(self.loaded[id].info().name(), Level::Warning, &warning);
        folder.note_summary_stale();
        self.loaded[id].disable(why);
        self.count_subscriptions();
        Ok(())
    }

    /// Takes the plugins of a new config. Those that `is_new` denies go on as they are. Returns
    /// those that the config no longer has.
    pub fn replace(&mut self, next: Self, is_new: impl Fn(Id) -> bool) -> Vec<LoadedPlugin> {
        let mut old = std::mem::take(&mut self.loaded);
        for (id, new) in next.loaded.into_iter().enumerate() {
            let at = old.iter().position(|old| old.info().name() == new.info().name());
            self.loaded.push(match at.map(|at| old.remove(at)) {
                Some(earlier) if is_new(id) => new.succeed(earlier),
                Some(earlier) => earlier,
                None => new,
            });
        }
        old
    }

    /// The state that these plugins had at a checkpoint.
    pub fn states_at(&self, checkpoint: Option<&Checkpoint>) -> States {
        let mut states = checkpoint.map(|checkpoint| checkpoint.states.clone()).unwrap_or_default();
        states.retain(|name, _| self.infos().any(|plugin| plugin.name() == name));
        states
    }

    fn count_storing(&self, wants_it: impl Fn(&Profile) -> bool) -> u64 {
        let active = self.loaded.iter().filter_map(LoadedPlugin::active);
        active.filter(|it| stores(it) && wants_it(it)).count() as u64
    }

    fn count_subscriptions(&mut self) {
        let active = self.loaded.iter().filter_map(LoadedPlugin::active);
        self.subscriptions = Subscriptions::of(active, self.leaders);
    }
}

/// Whether a plugin is a standard one that writes metrics to a file or a tracker.
fn keeps_metrics(plugin: &LoadedPlugin) -> bool {
    plugin.active().is_some_and(|profile| {
        stores(profile)
            && (profile.every(Hook::EvaluationEnd) > 0 || profile.every(Hook::EpochEnd) > 0)
    })
}

fn stores(plugin: &Profile) -> bool {
    plugin.is_standard() && (plugin.has(Grant::Files) || plugin.has(Grant::Tracker))
}

/// A standard plugin knows which of its values a new setting outdates. Any other gets them all back,
/// such as a `best` that belongs to another `monitor`.
fn warn_of_kept_state(info: &PluginInfo, state: &Map, reporter: &Reporter) {
    let is_custom = info.profile.file.is_some() || info.profile.pulled.is_some();
    let own = state.keys().filter(|name| !name.starts_with("__"));
    let mut names = Vec::from_iter(own.take(6).map(|name| format!("`{name:.60}`")));
    if !is_custom || names.is_empty() {
        return;
    }
    if let Some(sixth) = names.get_mut(5) {
        *sixth = "...".into();
    }
    let warning = format!(
        "plugin `{}` has other code or settings than at the checkpoint, and goes on with the state \
         that it saved there ({}); if that no longer fits, use a new folder",
        info.name(),
        printable(&names.join(", "))
    );
    reporter.about(info.name(), Level::Warning, &warning);
}
