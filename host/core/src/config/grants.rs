//! What a plugin may be allowed to do.

use std::fmt;
use std::str::FromStr;

use enumset::{EnumSet, EnumSetType, enum_set};

use crate::text::{printable, suggest};

/// Declares each grant once, with its name in a config.
macro_rules! grants {
    ($($grant:ident = $name:literal,)*) => {
        #[derive(Debug, EnumSetType)]
        pub enum Grant {
            $($grant,)*
        }

        /// In the order of the enum.
        const NAMES: [(Grant, &str); [$($name),*].len()] = [$((Grant::$grant, $name),)*];
    };
}

grants! {
    Stop = "stop",
    Files = "files",
    Checkpoints = "checkpoints",
    Models = "models",
    Hyperparameters = "hyperparameters",
    Data = "data",
    Tracker = "tracker",
    Inputs = "inputs",
    Samples = "samples",
    Metrics = "metrics",
    Predict = "predict",
    Weights = "weights",
    Calls = "calls",
    Compute = "compute",
    Attributes = "attributes",
}

impl FromStr for Grant {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let grant = NAMES.iter().find(|(_, name)| *name == word).map(|(grant, _)| *grant);
        grant.ok_or_else(|| {
            format!(
                "there is no grant `{}`; {}",
                printable(word),
                suggest(word, NAMES.map(|(_, name)| name))
            )
        })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

pub type Grants = EnumSet<Grant>;

/// What a plugin has unless its config or a policy says otherwise.
pub const DEFAULT_GRANTS: Grants = enum_set!(Grant::Stop | Grant::Files);

/// The one check of a grant, which a guest's host functions, an isolated plugin's parent and the
/// engine all make. Any one of `allowing` will do. If `granted` has none, this names the first.
pub fn missing_grant(granted: Grants, allowing: &[Grant]) -> Option<Grant> {
    let is_allowed = allowing.iter().any(|&grant| granted.contains(grant));
    allowing.first().copied().filter(|_| !is_allowed)
}

pub fn grant_names(grants: Grants) -> Vec<String> {
    grants.iter().map(|grant| grant.to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::{DEFAULT_GRANTS, Grant, missing_grant};

    #[test]
    fn any_one_grant_will_do_and_the_first_is_named() {
        assert_eq!(missing_grant(DEFAULT_GRANTS, &[]), None);
        assert_eq!(missing_grant(DEFAULT_GRANTS, &[Grant::Models, Grant::Stop]), None);
        assert_eq!(
            missing_grant(DEFAULT_GRANTS, &[Grant::Data, Grant::Weights]),
            Some(Grant::Data)
        );
    }
}
