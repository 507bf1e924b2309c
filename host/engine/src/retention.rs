//! How many checkpoints a run keeps, given what its plugins want and what the operator allows.

use callbox_core::config::Limit;
use callbox_core::{Level, Reporter};
use callbox_store::checkpoint::Backups;

use crate::plugin_info::PluginInfo;

/// How to make and keep checkpoints, if any plugin turned them on. A plugin that wants more than it
/// may have is warned about, and gets the most that it may.
pub fn backups(plugins: &[&PluginInfo], has_policy: bool, reporter: &Reporter) -> Option<Backups> {
    let declared = || plugins.iter().map(|plugin| &plugin.profile.declared);
    declared().find_map(|declared| declared.keep)?;
    let limit = |plugin: &PluginInfo| {
        usize::try_from(plugin.profile.limits[Limit::Checkpoints]).unwrap_or(usize::MAX).max(1)
    };
    let is_operators =
        |plugin: &PluginInfo| plugin.profile.is_standard() || plugin.config.policy.is_some();
    let operators = plugins.iter().filter(|plugin| has_policy && is_operators(plugin));
    let operators = operators.filter_map(|it| Some(it.profile.declared.keep?.min(limit(it)))).max();

    let mut backups = Backups {
        interval: declared().filter_map(|declared| declared.checkpoint_interval).min(),
        background: declared().map(|declared| declared.background).max()?,
        ..Backups::default()
    };
    for plugin in plugins {
        let ceiling = operators.filter(|_| !is_operators(plugin)).unwrap_or(usize::MAX);
        let (most, wanted) = (ceiling.min(limit(plugin)), &plugin.profile.declared);
        backups.keep = backups.keep.max(wanted.keep.unwrap_or(0).min(most));
        // There is no end to the checkpoints that are kept for good.
        if most == usize::MAX {
            backups.keep_every.extend(wanted.keep_every);
        } else if wanted.keep > Some(most) || wanted.keep_every.is_some() {
            let name = plugin.name();
            let warning = format!("[{name}] it wants more checkpoints than the {most} it may keep");
            reporter.about(name, Level::Warning, &warning);
        }
    }
    Some(backups)
}
