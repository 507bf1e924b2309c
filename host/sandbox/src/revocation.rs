//! Whether a policy still allows a plugin that was started under an earlier one.

use callbox_core::config::PluginConfig;
use callbox_core::plugin::Profile;
use callbox_core::{Halt, Options, Policy};

use crate::Sandbox;
use crate::access::Access;

/// Fails if the policy would refuse to start the plugin. A custom plugin also fails if it would now
/// be given less than it has. A standard one is trusted with that until it can be started again.
pub fn check(
    sandbox: &Sandbox,
    config: &PluginConfig,
    profile: &Profile,
    policy: &Policy,
    options: &Options,
) -> Result<(), Halt> {
    let is_standard = profile.is_standard();
    policy.check_digest(&profile.digest, is_standard).map_err(Halt::fault)?;
    if let Some(pulled) = &profile.pulled {
        sandbox.registries.verify(pulled, &policy.signers(), options)?;
    }
    let limits = policy.limits(config, is_standard, &[]).map_err(Halt::fault)?;
    let must_be_isolated = policy.isolates(config, is_standard).map_err(Halt::fault)?;
    let mut access = Access::new(config, is_standard, policy);
    access.needed = profile.declared.needed;
    access.check().map_err(Halt::fault)?;
    if is_standard {
        return Ok(());
    }

    let excess = if let Some(grant) = (profile.declared.granted - access.granted()).iter().next() {
        format!("it has the `{grant}` grant")
    } else if let Some(limit) = profile.limits.first_above(&limits) {
        format!("its `{}` limit is {}", limit.key(), limit.show(profile.limits[limit]))
    } else if must_be_isolated && !profile.is_isolated {
        "it is not isolated".into()
    } else {
        return Ok(());
    };
    Err(Halt::fault(format!("{excess}, and it could not be started again")))
}
