//! Finds the running plugins that the policy has stopped allowing.

use callbox_core::config::{Grant, Place};
use callbox_core::{Error, Halt, Options, Policy, Result};

use crate::plugin_info::PluginInfo;
use crate::setup::Backends;

/// Why a running plugin has to stop, if it has to.
pub fn objection(
    plugin: &PluginInfo,
    policy: &Policy,
    options: &Options,
    backends: &Backends,
) -> Result<Option<String>> {
    match check(plugin, policy, options, backends) {
        Ok(()) => Ok(None),
        Err(Halt::Host(Error::Interrupted)) => Err(Error::Interrupted),
        Err(why) => {
            Ok(Some(format!("the policy no longer allows plugin `{}`: {why}", plugin.name())))
        }
    }
}

/// The loader checks the plugin's code and sandbox, and this adds what the run gives it.
fn check(
    plugin: &PluginInfo,
    policy: &Policy,
    options: &Options,
    backends: &Backends,
) -> Result<(), Halt> {
    let PluginInfo { config, profile, folder, .. } = plugin;
    backends.loader.check_running(config, profile, policy, options)?;
    if config.policy.is_some() {
        return Ok(());
    }
    policy.on_error(config, profile.is_standard()).map_err(Halt::fault)?;
    if plugin.has(Grant::Tracker) {
        backends.trackers.check(config, policy, options).map_err(Halt::fault)?;
    }
    match &config.output_dir {
        Some(Place::Local(_)) => policy.check_output(&Place::Local(folder.path().into()))?,
        Some(url) => policy.check_output(url)?,
        None => {}
    }
    Ok(())
}
