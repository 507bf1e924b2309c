//! A config's plugins, started and given their folders, before anything is written.

use std::path::{Path, PathBuf};

use callbox_core::config::{Grant, Place, PluginConfig};
use callbox_core::paths::{check_writable, real_path};
use callbox_core::plugin::{FileRead, Profile};
use callbox_core::{Config, Error, Options, Policy, Result};
use callbox_store::bucket::Remotes;
use callbox_store::checkpoint::{Backups, Checkpoint};
use callbox_store::folder::{Layout, Manifest, neighbours};
use callbox_store::storage::Folder;

use crate::pins::Pins;
use crate::plugin::LoadedPlugin;
use crate::plugin_info::PluginInfo;
use crate::retention;
use crate::revocation::objection;
use crate::setup::Backends;

/// Does every check that opening a run would do on its config, and writes nothing. Returns each
/// plugin's name and what it has declared.
pub fn check(
    config: &Config,
    options: &Options,
    backends: &Backends,
) -> Result<Vec<(String, Profile)>> {
    let config = config.clone().with_plugins_of(&Policy::in_force(options.policy.as_ref())?)?;
    let plan = RunPlan::new(&config, &Pins::default(), &[], options, backends)?;
    Ok(plan.infos().map(|plugin| (plugin.name().into(), plugin.profile.clone())).collect())
}

pub struct RunPlan {
    /// Where the config says that the run is.
    pub place: Place,
    /// This rank's local run folder.
    pub layout: Layout,
    /// Where rank 0's is, as this rank sees it.
    pub leaders_layout: Layout,
    pub remotes: Remotes,
    pub plugins: Vec<LoadedPlugin>,
    backups: Option<Backups>,
}

/// Where a run is, which is known before any plugin starts.
pub struct RunPlace {
    place: Place,
    /// Rank 0's local run folder.
    root: Layout,
}

impl RunPlace {
    pub fn of(config: &Config, policy: &Policy, backends: &Backends) -> Result<Self> {
        let Some(place) = &config.dir else {
            return Err(Error::Config("`dir` is missing; set it to the run's folder".into()));
        };
        let root = Layout::new(match (place, &config.work_dir) {
            (Place::Local(dir), _) | (_, Some(dir)) => usable_folder(dir, policy)?,
            (Place::Remote(url), None) => usable_folder(&backends.buckets.work_dir(url)?, policy)?,
        });
        check_writable(root.dir())?;
        let place =
            if place.url().is_some() { place.clone() } else { Place::Local(root.dir().into()) };
        policy.check_output(&place)?;
        Ok(Self { place, root })
    }

    /// That of the newest checkpoint, here or in the object store.
    pub fn newest_manifest(&self, backends: &Backends) -> Result<Option<Manifest>> {
        newest_manifest(&self.remotes(), &self.root, backends)
    }

    fn remotes(&self) -> Remotes {
        Remotes { run: self.place.url().cloned(), outputs: Vec::new() }
    }
}

pub fn newest_manifest(
    remotes: &Remotes,
    layout: &Layout,
    backends: &Backends,
) -> Result<Option<Manifest>> {
    let connect = || backends.buckets.connect(remotes, layout, false);
    let remote = remotes.run.is_some().then(connect).transpose()?;
    match remote.map_or(Ok(None), |it| it.newer_copy())? {
        Some((_, manifest)) => Ok(manifest),
        None => Checkpoint::newest_manifest(layout),
    }
}

impl RunPlan {
    /// `running` are the plugins of the live run, if this is a reload. One of them that the policy
    /// no longer allows does not fail the plan: it keeps its place, until the reload stops it.
    pub fn new(
        config: &Config,
        pins: &Pins,
        running: &[LoadedPlugin],
        options: &Options,
        backends: &Backends,
    ) -> Result<Self> {
        let policy = Policy::in_force(options.policy.as_ref())?;
        let run = RunPlace::of(config, &policy, backends)?;
        let (mut remotes, RunPlace { place, root }) = (run.remotes(), run);
        let (rank, ranks) = options.rank_and_ranks();

        let (own, mut plugins) = (Layout::rank_name(rank), Vec::new());
        for plugin in config.plugins.iter().filter(|each| rank == 0 || each.sandbox.every_rank) {
            let is_spread = plugin.sandbox.every_rank && ranks > 1;
            let folder = match &plugin.output_dir {
                Some(Place::Local(dir)) if is_spread => dir.join(&own),
                Some(Place::Local(dir)) => dir.clone(),
                _ if is_spread => root.dir().join(&own).join(&plugin.name),
                _ => root.plugin(&plugin.name),
            };
            let mut load = || {
                let folder = Folder::new(usable_folder(&folder, &policy)?);
                let loaded = start(&pins.apply(plugin), folder, &policy, options, backends)?;
                add_remote(&mut remotes, plugin, is_spread.then_some(ranks), &policy)?;
                Ok(loaded)
            };
            let namesake = running.iter().find(|other| other.info().name() == plugin.name);
            plugins.push(match (load(), namesake) {
                (Err(error), Some(old))
                    if !matches!(error, Error::Interrupted)
                        && objection(old.info(), &policy, options, backends)?.is_some() =>
                {
                    old.placeholder()
                }
                (started, _) => started?,
            });
        }
        let infos = Vec::from_iter(plugins.iter().map(|plugin| &**plugin.info()));
        let plan = Self {
            backups: retention::backups(&infos, !policy.is_empty(), &options.reporter()),
            place,
            layout: root.of_rank(rank),
            leaders_layout: root.clone(),
            remotes,
            plugins,
        };
        plan.check_folders(&root, backends.loader.cache())?;
        plan.check_ranks()?;
        Ok(plan)
    }

    pub fn infos(&self) -> impl Iterator<Item = &PluginInfo> + Clone {
        self.plugins.iter().map(|plugin| &**plugin.info())
    }

    /// How to make and keep checkpoints, if any plugin turned them on.
    pub fn backups(&self) -> Option<Backups> {
        self.backups.clone()
    }

    pub fn check_needs_no_trainer(&self) -> Result {
        for plugin in self.infos() {
            let is_needed = |&grant: &Grant| plugin.profile.declared.needed.contains(grant);
            if let Some(grant) = [Grant::Models, Grant::Hyperparameters].into_iter().find(is_needed)
            {
                let name = plugin.name();
                return Err(Error::Config(format!(
                    "plugin `{name}` works with {grant}, so the run needs a trainer"
                )));
            }
        }
        Ok(())
    }

    /// What acts on the whole run is for rank 0 alone.
    fn check_ranks(&self) -> Result {
        for plugin in self.infos().filter(|plugin| plugin.config.sandbox.every_rank) {
            let shared =
                [Grant::Checkpoints, Grant::Models, Grant::Hyperparameters, Grant::Tracker];
            if let Some(grant) = shared.into_iter().find(|&grant| plugin.has(grant)) {
                return Err(Error::Config(format!(
                    "plugin `{}` has the `{grant}` grant, so it cannot run on every rank",
                    plugin.name()
                )));
            }
        }
        Ok(())
    }

    /// No plugin may reach what belongs to another, to the host, or to the user's program.
    fn check_folders(&self, root: &Layout, cache: Option<PathBuf>) -> Result {
        let mut taken = vec![(root.host(), "the host's own files".to_owned())];
        if let Some(cache) = cache.and_then(|cache| real_path(&cache).ok()) {
            taken.push((cache, "the cache".into()));
        }
        let mut code: Vec<_> =
            std::env::current_dir().into_iter().map(|dir| (dir, "the working directory")).collect();
        for plugin in self.infos() {
            let Some(file) = plugin.profile.file.as_deref().map(real_path).transpose()? else {
                continue;
            };
            let folders = self.infos().map(|plugin| plugin.folder.path());
            if let Some(inside) =
                [root.dir()].into_iter().chain(folders).find(|dir| dir.starts_with(&file))
            {
                return Err(Error::Config(format!(
                    "{} is inside the package of plugin `{}`, whose digest it would change; use a \
                     folder outside it",
                    inside.display(),
                    plugin.name()
                )));
            }
            code.push((file, "a plugin's code"));
        }

        for plugin in self.infos().filter(|plugin| plugin.can_write()) {
            let folder = plugin.folder.path();
            let refuse = |problem: String| {
                let (name, folder) = (plugin.name(), folder.display());
                Err(Error::Config(format!(
                    "plugin `{name}`: its folder {folder} {problem}; give it an `output_dir` of its own"
                )))
            };
            let overlaps =
                |(other, _): &&(PathBuf, _)| other.starts_with(folder) || folder.starts_with(other);
            if let Some((_, owner)) = taken.iter().find(overlaps) {
                return refuse(format!("overlaps {owner}"));
            }
            if let Some((_, what)) =
                code.iter().find(|(path, _)| plugin.has(Grant::Files) && path.starts_with(folder))
            {
                return refuse(format!("holds {what}, and it can write files"));
            }
            if let Some(run) = neighbours::run_around(root, folder) {
                return refuse(format!("lies inside another run, {}", run.display()));
            }
            // A standard plugin touches only the files that it names itself.
            let is_stranger = !plugin.profile.is_standard() && plugin.config.output_dir.is_some();
            if let Some(run) = is_stranger.then(|| neighbours::run_inside(folder)).flatten() {
                return refuse(format!("holds another run, {}", run.display()));
            }
            if check_writable(folder).is_err() {
                return refuse("cannot be written to by this user".into());
            }
            taken.push((folder.into(), format!("the folder of plugin `{}`", plugin.name())));
        }
        Ok(())
    }
}

fn usable_folder(path: &Path, policy: &Policy) -> Result<PathBuf> {
    let real = real_path(path)?;
    if real.to_str().is_none() {
        return Err(Error::Config(format!(
            "the path {} is not UTF-8; use another folder",
            real.display()
        )));
    }
    if real.exists() && !real.is_dir() {
        return Err(Error::Config(format!(
            "{} is a file, where a folder is needed",
            path.display()
        )));
    }
    policy.check_output(&Place::Local(real.clone()))?;
    Ok(real)
}

/// Starts one plugin, on the terms that its config and the policy give it.
fn start(
    config: &PluginConfig,
    folder: Folder,
    policy: &Policy,
    options: &Options,
    backends: &Backends,
) -> Result<LoadedPlugin> {
    let refuse = |problem| Error::Config(format!("plugin `{}`: {problem}", config.name));
    let view = Box::new(folder.clone());
    let (mut profile, instance) = backends.loader.start(config, Some(view), policy, options)?;
    let on_error = policy.on_error(config, profile.is_standard()).map_err(refuse)?;
    if profile.has(Grant::Tracker) {
        let key = backends.trackers.check(config, policy, options).map_err(refuse)?;
        profile.reads.extend(key.map(|path| FileRead::new("key", path)));
    }
    let (config, functions) = (config.clone(), config.functions());
    Ok(LoadedPlugin::new(PluginInfo { config, profile, on_error, folder, functions }, instance))
}

/// Notes an `output_dir` that is a URL. `ranks` is given if each has a folder.
fn add_remote(
    remotes: &mut Remotes,
    plugin: &PluginConfig,
    ranks: Option<u32>,
    policy: &Policy,
) -> Result {
    let Some(place @ Place::Remote(url)) = &plugin.output_dir else { return Ok(()) };
    policy.check_output(place)?;
    let Remotes { run, outputs } = remotes;
    let mut others = run.iter().chain(outputs.iter().map(|(_, url)| url));
    if let Some(other) = others.find(|other| other.is_within(url) || url.is_within(other)) {
        return Err(Error::Config(format!(
            "plugin `{}`: its `output_dir` overlaps {other}; give it one of its own",
            plugin.name
        )));
    }
    let ranked = (0..ranks.unwrap_or(0)).map(Layout::rank_name);
    outputs.extend(ranked.map(|rank| (format!("{rank}/{}", plugin.name), url.join(&rank))));
    outputs.extend(ranks.is_none().then(|| (plugin.name.clone(), url.clone())));
    Ok(())
}
