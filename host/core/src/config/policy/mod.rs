//! The operator's own plugins, and ceilings that a run's config can only narrow.

mod layer;
mod roots;

use std::path::Path;

use layer::{Isolate, Layer, Tier};

use super::table::parse_toml;
use super::{Grant, Grants, Limit, Limits, OnError, PluginConfig, Table};
use crate::paths::real_path;
use crate::registry::Signers;
use crate::{Error, IoContext, Result, found};

const SYSTEM_POLICY: &str = "/etc/callbox/policy.toml";

/// What plugins may be given on this machine. `docs/reference/policy.md` lists the keys.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// Something is allowed only if every layer allows it.
    layers: Vec<Layer>,
}

impl Policy {
    /// Reads a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let layer = Table::read_file(path.as_ref(), |table| {
            // A file that a failed copy left empty must not lift every restriction.
            if table.keys().is_empty() {
                return Err("the policy is empty; give it a key, or remove the file".into());
            }
            Layer::read(table)
        })?;
        let name = format!("the policy {}", path.as_ref().display());
        Ok(Self { layers: vec![Layer { name, file: Some(real_path(path.as_ref())?), ..layer }] })
    }

    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self> {
        let keys = parse_toml(text).map_err(Error::Config)?;
        Ok(Self { layers: vec![Table::read_map(keys, Layer::read)?] })
    }

    /// The machine's policy, those in `CALLBOX_POLICY`, and the embedder's.
    #[doc(hidden)]
    pub fn in_force(embedder: Option<&Self>) -> Result<Self> {
        let system = Path::new(SYSTEM_POLICY);
        // One that exists but cannot be read is an error, never an open door.
        let system =
            found(system.symlink_metadata()).to("read", system)?.map(|_| system.to_owned());
        let listed = std::env::var_os("CALLBOX_POLICY").unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        let mut policy = embedder.cloned().unwrap_or_default();
        for path in system.into_iter().chain(listed) {
            // A file that is named twice must not add its plugins twice.
            let file = Some(real_path(&path)?);
            policy.layers.retain(|layer| layer.file != file);
            policy.layers.extend(Self::from_file(path)?.layers);
        }
        Ok(policy)
    }

    /// Whether there is no policy at all.
    #[doc(hidden)]
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// The plugins that join every run.
    pub(super) fn plugins(&self) -> impl Iterator<Item = PluginConfig> {
        self.layers.iter().flat_map(|layer| {
            let marked = |plugin| PluginConfig { policy: Some(layer.name.clone()), ..plugin };
            layer.plugins.iter().cloned().map(marked)
        })
    }

    /// A default above a ceiling is lowered to it. A config that asks for more is refused.
    #[doc(hidden)]
    pub fn limits(
        &self,
        plugin: &PluginConfig,
        is_standard: bool,
        defaults: &[(Limit, u64)],
    ) -> Result<Limits, String> {
        let (mut limits, asked) = (Limits::default(), &plugin.sandbox.limits);
        defaults.iter().chain(asked).for_each(|&(limit, value)| limits.set(limit, value));
        for (tier, name) in self.tiers(plugin, is_standard) {
            for &(limit, ceiling) in &tier.ceilings {
                if asked.iter().any(|&(other, value)| other == limit && value > ceiling) {
                    let (key, ceiling) = (limit.key(), limit.show(ceiling));
                    return Err(format!(
                        "`sandbox.{key}` is above {ceiling}, the most that {name} allows"
                    ));
                }
                limits.set(limit, limits[limit].min(ceiling));
            }
        }
        Ok(limits)
    }

    /// Whether a plugin is to run in a process of its own. By default all but the standard ones do,
    /// on Linux. A config that opts out against a policy is refused.
    #[doc(hidden)]
    pub fn isolates(&self, plugin: &PluginConfig, is_standard: bool) -> Result<bool, String> {
        let insists = |layer: &&Layer| {
            layer.isolate.is_some_and(|which| which == Isolate::All || !is_standard)
        };
        match (self.layers.iter().find(insists), plugin.sandbox.isolate) {
            (Some(layer), Some(false)) => {
                Err(format!("`sandbox.isolate` is false, but {} isolates this plugin", layer.name))
            }
            (Some(_), _) => Ok(true),
            (None, asked) => Ok(asked.unwrap_or(!is_standard && cfg!(target_os = "linux"))),
        }
    }

    /// What follows when a plugin fails. A config that differs from a policy is refused.
    #[doc(hidden)]
    pub fn on_error(&self, plugin: &PluginConfig, is_standard: bool) -> Result<OnError, String> {
        let mut chosen = plugin.sandbox.on_error;
        for (tier, name) in self.tiers(plugin, is_standard) {
            if let Some(wanted) = tier.on_error
                && *chosen.get_or_insert(wanted) != wanted
            {
                let wanted = wanted.name();
                return Err(format!("`sandbox.on_error` must be \"{wanted}\", as {name} says"));
            }
        }
        Ok(chosen.unwrap_or(OnError::Fail))
    }

    /// The name of a policy that withholds a grant from a plugin.
    #[doc(hidden)]
    pub fn withholder(
        &self,
        grant: Grant,
        plugin: &PluginConfig,
        is_standard: bool,
    ) -> Option<String> {
        let mut tiers = self.tiers(plugin, is_standard);
        tiers.find(|(tier, _)| !tier.grants.contains(grant)).map(|(_, name)| name)
    }

    /// The most that a plugin may be granted.
    #[doc(hidden)]
    pub fn grants(&self, plugin: &PluginConfig, is_standard: bool) -> Grants {
        let tiers = self.tiers(plugin, is_standard);
        tiers.fold(Grants::all(), |grants, (tier, _)| grants & tier.grants)
    }

    #[doc(hidden)]
    pub fn check_digest(&self, digest: &str, is_standard: bool) -> Result<(), String> {
        let admits = |allowed: &String| allowed == digest || (is_standard && allowed == "standard");
        let refuses = |layer: &&Layer| {
            layer.digests.as_ref().is_some_and(|digests| !digests.iter().any(admits))
        };
        match self.layers.iter().find(refuses) {
            Some(layer) => {
                Err(format!("its digest {digest} is not among the `digests` of {}", layer.name))
            }
            None => Ok(()),
        }
    }

    /// The keys of each layer that wants plugins from registries signed.
    #[doc(hidden)]
    pub fn signers(&self) -> Vec<Signers<'_>> {
        let keys = self.layers.iter().filter_map(|layer| Some((layer, layer.signers.as_ref()?)));
        keys.map(|(layer, keys)| Signers { policy: &layer.name, keys }).collect()
    }

    fn tiers(
        &self,
        plugin: &PluginConfig,
        is_standard: bool,
    ) -> impl Iterator<Item = (&Tier, String)> {
        self.layers.iter().flat_map(move |layer| layer.tiers(plugin, is_standard))
    }
}

#[cfg(test)]
mod tests {
    use super::{Grant, Limit, OnError, PluginConfig, Policy};
    use crate::Config;

    const TIERS: &str = "limits.timeout = '9s'
        plugins.own.use = 'own.py'
        custom = { grants = ['stop'], on_error = 'disable', limits.timeout = '2s' }";

    fn plugin(sandbox: &str) -> PluginConfig {
        let config = format!("plugins.p = {{ use = 'p.py', sandbox = {{ {sandbox} }} }}");
        Config::from_toml(&config).unwrap().plugins.remove(0)
    }

    fn terms(policy: &Policy, plugin: &PluginConfig, is_standard: bool) -> (u64, bool, OnError) {
        (
            policy.limits(plugin, is_standard, &[]).unwrap()[Limit::Timeout],
            policy.grants(plugin, is_standard).contains(Grant::Files),
            policy.on_error(plugin, is_standard).unwrap(),
        )
    }

    #[test]
    fn the_custom_tier_spares_the_standard_plugins_and_its_own_policys() {
        let policy = Policy::from_toml(TIERS).unwrap();
        let (own, strangers) = (policy.plugins().next().unwrap(), (2000, false, OnError::Disable));
        assert_eq!(terms(&policy, &plugin(""), false), strangers);
        assert_eq!(terms(&policy, &plugin(""), true), (9000, true, OnError::Fail));
        assert_eq!(terms(&policy, &own, false), (9000, true, OnError::Fail));
        let anothers = PluginConfig { policy: Some("another policy".into()), ..own };
        assert_eq!(terms(&policy, &anothers, false), strangers);
    }

    #[test]
    fn a_config_that_asks_for_other_terms_is_refused() {
        let policy = Policy::from_toml(TIERS).unwrap();
        assert_eq!(
            policy.limits(&plugin("timeout = '3s'"), false, &[]).unwrap_err(),
            "`sandbox.timeout` is above 2s, the most that `[custom]` in the program's policy allows"
        );
        let error = policy.on_error(&plugin("on_error = 'fail'"), false).unwrap_err();
        assert!(error.contains("must be \"disable\""), "{error}");
    }
}
