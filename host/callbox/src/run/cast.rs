//! A config's plugins, started and given their folders, before anything is written.

use std::path::{Path, PathBuf};

use super::Plugin;
use crate::config::Grant;
use crate::sandbox::cache_location;
use crate::storage::{Folder, HOST_DIR, real_path};
use crate::{Config, Error, Options, Policy, Result};

pub struct Cast {
    pub dir: PathBuf,
    pub plugins: Vec<Plugin>,
}

impl Cast {
    pub fn assemble(config: &Config, options: &Options) -> Result<Self> {
        let Some(dir) = &config.dir else {
            return Err(Error::Config("`dir` is missing; set it to the run's folder".into()));
        };
        let policy = Policy::in_force(options.policy.as_ref())?;
        let dir = usable_folder(dir, &policy)?;
        let mut plugins = Vec::new();
        for plugin in &config.plugins {
            let folder = plugin.output_dir.clone().unwrap_or_else(|| dir.join(&plugin.name));
            plugins.push(Plugin::start(
                plugin,
                Folder::new(usable_folder(&folder, &policy)?),
                &policy,
                options,
            )?);
        }
        let cast = Self { dir, plugins };
        cast.check_folders()?;
        Ok(cast)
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
        let mut taken = vec![(self.dir.join(HOST_DIR), "the host's own files".to_owned())];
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
    policy.check_output(&real)?;
    Ok(real)
}
