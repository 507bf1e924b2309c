//! A config's plugins, started and given their folders, before anything is written.

use std::path::{Path, PathBuf};

use super::member::Member;
use crate::checkpoint::Backups;
use crate::config::{Grant, Place, PluginConfig};
use crate::folder::Layout;
use crate::plugin::cache_location;
use crate::remote::{Remotes, default_work_dir};
use crate::storage::{Folder, check_writable, real_path};
use crate::{Config, Error, Options, Policy, Result};

pub struct RunPlan {
    /// Where the config says that the run is.
    pub place: Place,
    /// This rank's local run folder.
    pub layout: Layout,
    pub remotes: Remotes,
    pub members: Vec<Member>,
}

impl RunPlan {
    pub fn new(config: &Config, options: &Options) -> Result<Self> {
        let Some(place) = &config.dir else {
            return Err(Error::Config("`dir` is missing; set it to the run's folder".into()));
        };
        let policy = Policy::in_force(options.policy.as_ref())?;
        let root = Layout::new(match (place, &config.work_dir) {
            (Place::Local(dir), _) | (_, Some(dir)) => usable_folder(dir, &policy)?,
            (Place::Remote(url), None) => usable_folder(&default_work_dir(url)?, &policy)?,
        });
        check_writable(root.dir())?;
        let (rank, ranks) = options.rank_and_ranks();
        let remotes = Remotes { run: place.url().cloned(), outputs: Vec::new() };
        let place =
            if place.url().is_some() { place.clone() } else { Place::Local(root.dir().into()) };
        policy.check_output(&place)?;
        let mut plan = Self { place, layout: root.of_rank(rank), remotes, members: Vec::new() };

        let own = Layout::rank_name(rank);
        for plugin in config.plugins.iter().filter(|each| rank == 0 || each.sandbox.every_rank) {
            let is_spread = plugin.sandbox.every_rank && ranks > 1;
            let folder = match &plugin.output_dir {
                Some(Place::Local(dir)) if is_spread => dir.join(&own),
                Some(Place::Local(dir)) => dir.clone(),
                _ if is_spread => root.dir().join(&own).join(&plugin.name),
                _ => root.plugin(&plugin.name),
            };
            let folder = Folder::new(usable_folder(&folder, &policy)?);
            plan.members.push(Member::start(plugin, folder, &policy, options)?);
            plan.add_remote(plugin, is_spread.then_some(ranks), &policy)?;
        }
        plan.check_folders(&root)?;
        plan.check_ranks()?;
        Ok(plan)
    }

    /// How to make and keep checkpoints, if any plugin turned them on.
    pub fn backups(&self) -> Option<Backups> {
        let all =
            self.members.iter().filter_map(|member| Some(&member.instance.as_ref()?.declared));
        Some(Backups {
            keep: all.clone().filter_map(|declared| declared.keep).max()?,
            keep_every: all.clone().filter_map(|declared| declared.keep_every).collect(),
            in_background: all.clone().any(|declared| declared.writes_in_background),
        })
    }

    pub fn check_needs_no_trainer(&self) -> Result {
        for member in &self.members {
            let is_needed = |&grant: &Grant| {
                member.instance.iter().any(|instance| instance.declared.needed.has(grant))
            };
            if let Some(grant) = [Grant::Models, Grant::Hyperparameters].into_iter().find(is_needed)
            {
                let name = &member.name;
                return Err(Error::Config(format!(
                    "plugin `{name}` works with {grant}, so the run needs a trainer"
                )));
            }
        }
        Ok(())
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
        let ranked = (0..ranks.unwrap_or(0)).map(Layout::rank_name);
        outputs.extend(ranked.map(|rank| (format!("{rank}/{}", plugin.name), url.join(&rank))));
        outputs.extend(ranks.is_none().then(|| (plugin.name.clone(), url.clone())));
        Ok(())
    }

    /// What acts on the whole run is for rank 0 alone.
    fn check_ranks(&self) -> Result {
        for member in self.members.iter().filter(|member| member.every_rank) {
            let shared =
                [Grant::Checkpoints, Grant::Models, Grant::Hyperparameters, Grant::Tracker];
            if let Some(grant) = shared.into_iter().find(|&grant| member.has(grant)) {
                return Err(Error::Config(format!(
                    "plugin `{}` has the `{grant}` grant, so it cannot run on every rank",
                    member.name
                )));
            }
        }
        Ok(())
    }

    /// No plugin may reach what belongs to another, to the host, or to the user's program.
    fn check_folders(&self, root: &Layout) -> Result {
        let mut taken = vec![(root.host(), "the host's own files".to_owned())];
        if let Some(cache) = cache_location().and_then(|cache| real_path(&cache).ok()) {
            taken.push((cache, "the cache".into()));
        }
        let mut code: Vec<_> =
            std::env::current_dir().into_iter().map(|dir| (dir, "the working directory")).collect();
        for member in &self.members {
            let Some(file) = member.source.file().map(real_path).transpose()? else { continue };
            let folders = self.members.iter().map(|member| member.folder().path());
            if let Some(inside) =
                [root.dir()].into_iter().chain(folders).find(|dir| dir.starts_with(&file))
            {
                return Err(Error::Config(format!(
                    "{} is inside the package of plugin `{}`, whose digest it would change; use a \
                     folder outside it",
                    inside.display(),
                    member.name
                )));
            }
            code.push((file, "a plugin's code"));
        }

        for member in self.members.iter().filter(|member| member.can_write()) {
            let folder = member.folder().path();
            let refuse = |problem: String| {
                let (name, folder) = (&member.name, folder.display());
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
                code.iter().find(|(path, _)| member.has(Grant::Files) && path.starts_with(folder))
            {
                return refuse(format!("holds {what}, and it can write files"));
            }
            if check_writable(folder).is_err() {
                return refuse("cannot be written to by this user".into());
            }
            taken.push((folder.into(), format!("the folder of plugin `{}`", member.name)));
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
