//! What a plugin may be allowed to do.

use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};
use std::str::FromStr;

use crate::model::text::{printable, suggest};

/// Declares each grant once, with its name in a config.
macro_rules! grants {
    ($($grant:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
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

/// A set of grants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Grants(u16);

impl Grants {
    pub const ALL: Self = Self((1 << NAMES.len()) - 1);
    pub const DEFAULT: Self = Self(1 << Grant::Stop as u16 | 1 << Grant::Files as u16);

    pub fn has(self, grant: Grant) -> bool {
        self.0 >> grant as u16 & 1 == 1
    }

    pub fn add(&mut self, grant: Grant) {
        self.0 |= 1 << grant as u16;
    }

    pub fn iter(self) -> impl Iterator<Item = Grant> {
        NAMES.into_iter().map(|(grant, _)| grant).filter(move |&grant| self.has(grant))
    }

    pub fn names(self) -> Vec<String> {
        self.iter().map(|grant| grant.to_string()).collect()
    }
}

impl FromIterator<Grant> for Grants {
    fn from_iter<I: IntoIterator<Item = Grant>>(grants: I) -> Self {
        Self(grants.into_iter().fold(0, |bits, grant| bits | 1 << grant as u16))
    }
}

impl BitOr for Grants {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Grants {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Grants {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
