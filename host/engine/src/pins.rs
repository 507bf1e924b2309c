//! Which digest each tag in a config stands for. A run keeps the digest that it first pulled, so
//! moving a tag never changes the code of a run that is under way.

use std::collections::BTreeMap;

use callbox_core::config::{PluginConfig, Resume};
use callbox_core::registry::is_digest;
use callbox_core::{Config, Options, Policy, Result};
use serde::{Deserialize, Serialize};

use crate::plan::RunPlace;
use crate::plugin::LoadedPlugin;
use crate::setup::Backends;

/// Rank 0 works these out, so that every rank runs the same code.
#[derive(Default, Serialize, Deserialize)]
pub struct Pins {
    /// By the `use` that names the tag.
    digests: BTreeMap<String, String>,
    /// Whether any comes from a checkpoint.
    pub are_recorded: bool,
}

impl Pins {
    /// Those of the newest checkpoint, unless `resume` is never, and today's for the other tags.
    pub fn for_launch(
        config: &Config,
        resume: Resume,
        options: &Options,
        backends: &Backends,
    ) -> Result<Self> {
        let mut pins = Self::default();
        if !config.plugins.iter().any(names_a_tag) {
            return Ok(pins);
        }
        let policy = Policy::in_force(options.policy.as_ref())?;
        let place = RunPlace::of(config, &policy, backends)?;
        let manifest = (resume != Resume::Never).then(|| place.newest_manifest(backends));
        for (_, record) in manifest.transpose()?.into_iter().flatten().flat_map(|it| it.plugins) {
            if let Some((source, digest)) =
                record.source.zip(record.digest.filter(|it| is_digest(it)))
            {
                // The plugins that have left the config come last, and may have an older digest.
                pins.digests.entry(source).or_insert(digest);
            }
        }
        for plugin in config.plugins.iter().filter(|plugin| names_a_tag(plugin)) {
            if let Some(digest) = pins.digests.get(&plugin.source) {
                let name = &plugin.name;
                options
                    .reporter()
                    .progress(&format!("plugin `{name}` stays at this run's {digest}"));
                pins.are_recorded = true;
            }
        }
        pins.resolve_the_rest(config, &policy, options, backends)
    }

    /// Those of the running plugins, and today's for the other tags.
    pub fn for_reload(
        config: &Config,
        running: &[LoadedPlugin],
        options: &Options,
        backends: &Backends,
    ) -> Result<Self> {
        let pin = |plugin: &LoadedPlugin| {
            let info = plugin.info();
            Some((info.config.source.clone(), info.profile.manifest_digest()?.to_owned()))
        };
        let pins = Self { digests: running.iter().filter_map(pin).collect(), are_recorded: false };
        let policy = Policy::in_force(options.policy.as_ref())?;
        pins.resolve_the_rest(config, &policy, options, backends)
    }

    /// The plugin's config, with the digest that its tag stands for.
    pub fn apply(&self, plugin: &PluginConfig) -> PluginConfig {
        let mut plugin = plugin.clone();
        if let Some(reference) = &mut plugin.reference {
            let pinned = self.digests.get(&plugin.source).cloned();
            reference.digest = reference.digest.take().or(pinned);
        }
        plugin
    }

    fn resolve_the_rest(
        mut self,
        config: &Config,
        policy: &Policy,
        options: &Options,
        backends: &Backends,
    ) -> Result<Self> {
        for plugin in &config.plugins {
            if names_a_tag(&self.apply(plugin))
                && let Some(digest) = backends.loader.resolve(plugin, policy, options)?
            {
                self.digests.insert(plugin.source.clone(), digest);
            }
        }
        Ok(self)
    }
}

fn names_a_tag(plugin: &PluginConfig) -> bool {
    plugin.reference.as_ref().is_some_and(|reference| reference.digest.is_none())
}
