//! Finds the running plugins that the policy has stopped allowing.

use callbox_core::config::Place;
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
    let PluginInfo { config, profile, .. } = plugin;
    let place = config.output_dir.as_ref().map(|place| match place.url() {
        Some(_) => place.clone(),
        None => Place::Local(plugin.folder.path().into()),
    });
    let checked = backends.loader.check_running(config, profile, policy, options);
    match checked.and_then(|()| Ok(place.iter().try_for_each(|it| policy.check_output(it))?)) {
        Ok(()) => Ok(None),
        Err(Halt::Host(Error::Interrupted)) => Err(Error::Interrupted),
        Err(why) => {
            Ok(Some(format!("the policy no longer allows plugin `{}`: {why}", config.name)))
        }
    }
}
