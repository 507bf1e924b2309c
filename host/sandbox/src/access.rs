//! Which grants a plugin has, and what to tell it about the rest.

use callbox_core::Policy;
use callbox_core::config::{DEFAULT_GRANTS, Grant, Grants, PluginConfig};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    /// What the config and the policy would let it have.
    available: Grants,
    /// What it has declared that it needs.
    pub needed: Grants,
    /// A standard plugin gets what it declares or its config names, and nothing more.
    is_standard: bool,
    named_by_config: Grants,
    denied_by_config: Grants,
    /// For each grant in turn, the name of a policy that withholds it.
    withholders: Vec<Option<String>>,
}

impl Access {
    pub fn new(config: &PluginConfig, is_standard: bool, policy: &Policy) -> Self {
        let sandbox = &config.sandbox;
        let offered = if is_standard { Grants::all() } else { DEFAULT_GRANTS | sandbox.grant };
        Self {
            available: (offered - sandbox.deny) & policy.grants(config, is_standard),
            needed: Grants::default(),
            is_standard,
            named_by_config: sandbox.grant,
            denied_by_config: sandbox.deny,
            withholders: Grants::all()
                .iter()
                .map(|grant| policy.withholder(grant, config, is_standard))
                .collect(),
        }
    }

    /// Whether it could come to have a grant, whatever it declares.
    pub fn could_have(&self, grant: Grant) -> bool {
        self.available.contains(grant)
    }

    pub fn granted(&self) -> Grants {
        let wanted = self.needed | self.named_by_config;
        if self.is_standard { self.available & wanted } else { self.available }
    }

    /// The grants that the plugin needs or that its config gives it, and that it cannot have.
    pub fn missing(&self) -> Grants {
        (self.needed | self.named_by_config) - self.available
    }

    /// Refuses to go on without a grant that the plugin needs or that its config gives it. The
    /// error names all that are missing, so that one edit of the config is enough.
    pub fn check(&self) -> Result<(), String> {
        let is_forbidden = |&grant: &Grant| {
            self.withholders[grant as usize].is_some() || self.denied_by_config.contains(grant)
        };
        let (forbidden, to_add): (Vec<_>, Vec<_>) = self.missing().iter().partition(is_forbidden);
        let mut problems = Vec::from_iter(forbidden.into_iter().map(|grant| self.denial(grant)));
        match to_add[..] {
            [] => {}
            [grant] => problems.push(self.denial(grant)),
            _ => {
                let names = Vec::from_iter(to_add.iter().map(|grant| format!("\"{grant}\"")));
                let (count, names) = (names.len(), names.join(", "));
                problems.push(format!(
                    "it needs {count} more grants, so add {names} to `sandbox.grant`"
                ));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(problems.join("; ")) }
    }

    pub fn denial(&self, grant: Grant) -> String {
        let remedy = match &self.withholders[grant as usize] {
            Some(policy) => format!("which is not among the `grants` of {policy}"),
            None if self.denied_by_config.contains(grant) => {
                "so take it out of `sandbox.deny`".into()
            }
            None => format!("so add \"{grant}\" to `sandbox.grant`"),
        };
        format!("it needs the `{grant}` grant, {remedy}")
    }
}
