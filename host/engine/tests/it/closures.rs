//! Backends whose plugins are closures, and which have no tracker or bucket.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use callbox_core::config::{Grants, PluginConfig, Url};
use callbox_core::plugin::view::View;
use callbox_core::plugin::{
    Answerer, Call, Declaration, Input, Loader, Output, Plugin, Profile, Request, Tracker,
    TrackerPlace, Trackers,
};
use callbox_core::{Communicator, Config, Halt, Hook, Map, Options, Policy, Result, Trainer};
use callbox_engine::{Attempt, Backends};
use callbox_store::bucket::{Buckets, Connection, Remotes};
use callbox_store::folder::Layout;
use serde_json::json;

/// What a closure is given for one hook.
pub struct Moment<'a> {
    pub call: Call<'a>,
    pub input: &'a Input,
    /// It is saved in each checkpoint.
    pub state: &'a mut Map,
    requests: &'a mut Vec<Request>,
}

impl Moment<'_> {
    pub fn ask(&mut self, request: Request) {
        self.requests.push(request);
    }

    pub fn metric(&self, name: &str) -> Option<f64> {
        self.input.metrics.get(name)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.state.get(name)?.as_f64()
    }

    pub fn remember(&mut self, name: &str, number: f64) {
        self.state.insert(name.into(), number.into());
    }
}

type Body = dyn Fn(&mut Moment<'_>) -> Result<(), Halt> + Send + Sync;

/// A plugin with every grant.
#[derive(Clone)]
pub struct Closure {
    pub declared: Declaration,
    pub is_on_every_rank: bool,
    body: Arc<Body>,
}

impl Closure {
    pub fn on(hooks: &[Hook], body: impl Fn(&mut Moment<'_>) + Send + Sync + 'static) -> Self {
        Self::fallible(hooks, move |now| {
            body(now);
            Ok(())
        })
    }

    pub fn fallible(
        hooks: &[Hook],
        body: impl Fn(&mut Moment<'_>) -> Result<(), Halt> + Send + Sync + 'static,
    ) -> Self {
        let mut declared = Declaration { granted: Grants::all(), ..Declaration::default() };
        hooks.iter().for_each(|&hook| declared.every[hook as usize] = 1);
        Self { declared, is_on_every_rank: false, body: Arc::new(body) }
    }

    pub fn every(mut self, hook: Hook, count: u64) -> Self {
        self.declared.every[hook as usize] = count;
        self
    }
}

/// A run folder, and its plugins in the order of a config.
pub struct Launch {
    pub dir: PathBuf,
    pub plugins: Vec<(&'static str, Closure)>,
    pub options: Options,
    pub sync_every: u64,
    pub grace: Duration,
}

impl Launch {
    pub fn new(dir: &Path, plugins: Vec<(&'static str, Closure)>) -> Self {
        let mut options = Options::default();
        options.report = Arc::new(|_, _| {});
        Self { dir: dir.into(), plugins, options, sync_every: 1, grace: Duration::from_secs(20) }
    }

    pub fn open(self, trainer: &mut dyn Trainer) -> Result<Attempt> {
        let entry = |(name, closure): &(&str, Closure)| {
            let sandbox = json!({ "every_rank": closure.is_on_every_rank });
            format!("{name:?}: {}", json!({ "use": name, "sandbox": sandbox }))
        };
        // The text is put together by hand, since the order of the plugins matters.
        let plugins = self.plugins.iter().map(entry).collect::<Vec<_>>().join(", ");
        let mut config = Config::from_json(&format!(
            r#"{{"dir": {:?}, "sync_every": {}, "plugins": {{{plugins}}}}}"#,
            self.dir, self.sync_every
        ))?;
        config.grace = self.grace;
        let closures = Arc::new(Closures(self.plugins.into_iter().collect()));
        let backends =
            Backends { loader: closures, trackers: Arc::new(Absent), buckets: Arc::new(Absent) };
        let mut attempt = Attempt::choose(config, self.options, backends, trainer)?;
        attempt.load(trainer)?;
        Ok(attempt)
    }
}

struct Closures(BTreeMap<&'static str, Closure>);

impl Loader for Closures {
    fn start(
        &self,
        config: &PluginConfig,
        _: Option<Box<dyn View>>,
        _: &Policy,
        _: &Options,
    ) -> Result<(Profile, Box<dyn Plugin>)> {
        let Closure { declared, body, .. } = self.0[config.name.as_str()].clone();
        let instance = Instance { body, state: Map::default(), output: Output::default() };
        Ok((Profile { declared, ..Profile::default() }, Box::new(instance)))
    }

    fn cache(&self) -> Option<PathBuf> {
        None
    }
}

struct Instance {
    body: Arc<Body>,
    state: Map,
    output: Output,
}

impl Plugin for Instance {
    fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        _: &mut dyn Answerer,
    ) -> Result<(), Halt> {
        let (state, requests) = (&mut self.state, &mut self.output.requests);
        (self.body)(&mut Moment { call, input, state, requests })
    }

    fn snapshot(&mut self, _: &mut Box<Input>) -> Result<Map, Halt> {
        Ok(self.state.clone())
    }

    fn restore(&mut self, state: Map) -> Result<(), Halt> {
        self.state = state;
        Ok(())
    }

    fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    fn shorten_timeout(&mut self, _: Duration) {}

    fn usage(&self) -> (Duration, u64) {
        (Duration::ZERO, 0)
    }
}

struct Absent;

impl Trackers for Absent {
    fn check(&self, _: &PluginConfig, _: &Policy, _: &Options) -> Result<Option<PathBuf>, String> {
        Ok(None)
    }

    fn open(&self, _: &PluginConfig, _: TrackerPlace<'_>, _: &Options) -> Result<Box<dyn Tracker>> {
        unreachable!("no closure calls a tracker")
    }
}

impl Buckets for Absent {
    fn work_dir(&self, _: &Url) -> Result<PathBuf> {
        unreachable!("every run is in a folder")
    }

    fn connect(&self, _: &Remotes, _: &Layout, _: bool) -> Result<Box<dyn Connection>> {
        unreachable!("every run is in a folder")
    }

    fn help_fetch(&self, _: &Url, _: &Communicator, _: fn() -> bool) -> Result {
        unreachable!("every run is in a folder")
    }

    fn help_upload(&self, _: &Url, _: &Path, _: u32) -> Result<Box<dyn Send>> {
        unreachable!("every run is in a folder")
    }
}
