//! A config's plugins, started and given their folders, before anything is written.

use std::path::{Path, PathBuf};

use super::Plugin;
use crate::config::{Grant, Place, PluginConfig};
use crate::remote::{Remotes, default_work_dir};
use crate::sandbox::cache_location;
use crate::storage::{Folder, HOST_DIR, real_path};
use crate::{Config, Error, Options, Policy, Result};

/// A rank's own folder is this and its number. No plugin's name has a dot.
pub const RANK_PREFIX: &str = "rank.";

pub struct Cast {
    /// Where the config says that the run is.
    pub place: Place,
    /// Rank 0's local run folder.
    pub root: PathBuf,
    /// This rank's.
    pub dir: PathBuf,
    pub remotes: Remotes,
    pub plugins: Vec<Plugin>,
}

impl Cast {
    pub fn assemble(config: &Config, options: &Options) -> Result<Self> {
        let Some(place) = &config.dir else {
            return Err(Error::Config("`dir` is missing; set it to the run's folder".into()));
        };
        let policy = Policy::in_force(options.policy.as_ref())?;
        let root = match (place, &config.work_dir) {
            (Place::Local(dir), _) | (_, Some(dir)) => usable_folder(dir, &policy)?,
            (Place::Remote(url), None) => usable_folder(&default_work_dir(url)?, &policy)?,
        };
        let (rank, ranks) = options.place();
        let own = format!("{RANK_PREFIX}{rank}");
        let dir = if rank == 0 { root.clone() } else { root.join(&own) };
        let remotes = Remotes { run: place.url().cloned(), outputs: Vec::new() };
        let place = if place.url().is_some() { place.clone() } else { Place::Local(root.clone()) };
        policy.check_output(&place)?;
        let mut cast = Self { place, root, dir, remotes, plugins: Vec::new() };

        for plugin in config.plugins.iter().filter(|each| rank == 0 || each.sandbox.every_rank) {
            let is_spread = plugin.sandbox.every_rank && ranks > 1;
            let folder = match &plugin.output_dir {
                Some(Place::Local(dir)) if is_spread => dir.join(&own),
                Some(Place::Local(dir)) => dir.clone(),
                _ if is_spread => cast.root.join(&own).join(&plugin.name),
                _ => cast.root.join(&plugin.name),
            };
            let folder = Folder::new(usable_folder(&folder, &policy)?);
            cast.plugins.push(Plugin::start(plugin, folder, &policy, options)?);
            cast.add_remote(plugin, is_spread.then_some(ranks), &policy)?;
        }
        cast.check_folders()?;
        cast.check_ranks()?;
        Ok(cast)
    }

    /// Notes an `output_dir` that is a URL. `ranks` is given if each has a folder.
    fn add_remote(&mut self, plugin: &PluginConfig, ranks: Option<u32>, policy: &Policy) -> Result {
        let Some(place @ Place::Remote(url)) = &plugin.output_dir else { return Ok(()) };
        policy.check_output(place)?;
        let Remotes { run, outputs } = &mut self.remotes;
        let mut others = run.iter().chain(outputs.iter().map(|(_, url)| url));
        if let Some(other) = others.find(|other| other.is_within(url) || url.is_within(other)) {
            return Err(Error::Config(format!(
                "plugin `{}`: its `output_dir` overlaps {other}; give it one of its own",
                plugin.name
            )));
        }
        let ranked = (0..ranks.unwrap_or(0)).map(|rank| format!("{RANK_PREFIX}{rank}"));
        outputs.extend(ranked.map(|rank| (format!("{rank}/{}", plugin.name), url.join(&rank))));
        outputs.extend(ranks.is_none().then(|| (plugin.name.clone(), url.clone())));
        Ok(())
    }

    /// What acts on the whole run is for rank 0 alone.
    fn check_ranks(&self) -> Result {
        for plugin in self.plugins.iter().filter(|plugin| plugin.every_rank) {
            let shared =
                [Grant::Checkpoints, Grant::Models, Grant::Hyperparameters, Grant::Tracker];
            let has = |&grant: &Grant| plugin.guest.iter().any(|guest| guest.context().has(grant));
            if let Some(grant) = shared.into_iter().find(has) {
                return Err(Error::Config(format!(
                    "plugin `{}` has the `{grant}` grant, so it cannot run on every rank",
                    plugin.name
                )));
            }
        }
        Ok(())
    }

    /// How many checkpoints to keep, if any plugin turned them on.
    pub fn keep(&self) -> Option<usize> {
        self.plugins
            .iter()
            .filter_map(|plugin| plugin.guest.as_ref()?.context().manifest.keep)
            .max()
    }

    /// No plugin may reach what belongs to another, to the host, or to the user's program.
    fn check_folders(&self) -> Result {
        let mut taken = vec![(self.root.join(HOST_DIR), "the host's own files".to_owned())];
        taken.extend(
            cache_location()
                .and_then(|cache| real_path(&cache).ok())
                .map(|cache| (cache, "the cache".into())),
        );
        let mut code: Vec<_> =
            std::env::current_dir().into_iter().map(|dir| (dir, "the working directory")).collect();
        for file in self.plugins.iter().filter_map(|plugin| plugin.file.as_ref()) {
            code.push((real_path(file)?, "a plugin's code"));
        }

        for plugin in &self.plugins {
            let has = |grant| plugin.guest.as_ref().is_some_and(|guest| guest.context().has(grant));
            if !has(Grant::Files) && !has(Grant::Models) {
                continue;
            }
            let folder = plugin.outputs.folder.path();
            let refuse = |problem: String| {
                let (name, folder) = (&plugin.name, folder.display());
                Err(Error::Config(format!(
                    "plugin `{name}`: its folder {folder} {problem}; give it an `output_dir` of its own"
                )))
            };
            if let Some((_, owner)) = taken
                .iter()
                .find(|(other, _)| other.starts_with(folder) || folder.starts_with(other))
            {
                return refuse(format!("overlaps {owner}"));
            }
            if let Some((_, what)) =
                code.iter().find(|(path, _)| has(Grant::Files) && path.starts_with(folder))
            {
                return refuse(format!("holds {what}, and it can write files"));
            }
            taken.push((folder.into(), format!("the folder of plugin `{}`", plugin.name)));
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
