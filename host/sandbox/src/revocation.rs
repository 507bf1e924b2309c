//! Whether a policy still allows a plugin that was started under an earlier one.

use callbox_core::config::PluginConfig;
use callbox_core::plugin::Profile;
use callbox_core::{Halt, Options, Policy};

use crate::Sandbox;
use crate::access::Access;

pub fn check(
    sandbox: &Sandbox,
    config: &PluginConfig,
    profile: &Profile,
    policy: &Policy,
    options: &Options,
) -> Result<(), Halt> {
    check_code(sandbox, profile, policy, options)?;
    // A policy's own plugin keeps the terms that it was launched on. Otherwise lowering a ceiling
    // could switch off a budget.
    if config.policy.is_some() { Ok(()) } else { check_terms(config, profile, policy) }
}

fn check_code(
    sandbox: &Sandbox,
    profile: &Profile,
    policy: &Policy,
    options: &Options,
) -> Result<(), Halt> {
    policy.check_digest(&profile.digest, profile.is_standard()).map_err(Halt::fault)?;
    let mut code = profile.reads.iter().filter(|read| matches!(read.kind, "code" | "package"));
    code.try_for_each(|read| policy.check_code(&read.path)).map_err(Halt::fault)?;
    let Some(pulled) = &profile.pulled else { return Ok(()) };
    policy.check_registry(&pulled.reference.to_string()).map_err(Halt::fault)?;
    sandbox.registries.verify(pulled, &policy.signers(), options)
}

/// Fails if the policy would refuse to start the plugin. A custom plugin also fails if it would now
/// be given less than it has. A standard one is trusted with that until it can be started again.
fn check_terms(config: &PluginConfig, profile: &Profile, policy: &Policy) -> Result<(), Halt> {
    let is_standard = profile.is_standard();
    let mut inputs = profile.reads.iter().filter(|read| read.kind == "input" && !read.is_refused);
    inputs.try_for_each(|read| policy.check_input(&read.path)).map_err(Halt::fault)?;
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
