//! One policy file, as it was read.

use std::path::PathBuf;

use super::roots::CodeRoot;
use crate::config::plugin::parse_digest;
use crate::config::{Grant, Grants, Limit, OnError, Place, PluginConfig, Table, resolve};

/// A list that is `None` was left out, and allows everything.
#[derive(Debug, Clone)]
pub struct Layer {
    /// What to call it in a message.
    pub name: String,
    /// Its file, with links resolved.
    pub file: Option<PathBuf>,
    /// What holds for every plugin.
    pub all: Tier,
    /// What holds besides for all but the standard plugins and this policy's own.
    pub custom: Tier,
    pub plugins: Vec<PluginConfig>,
    pub output_roots: Option<Vec<Place>>,
    pub code_roots: Option<Vec<CodeRoot>>,
    pub input_roots: Option<Vec<PathBuf>>,
    pub trackers: Option<Vec<String>>,
    pub digests: Option<Vec<String>>,
    pub signers: Option<Vec<PathBuf>>,
    pub isolate: Option<Isolate>,
}

/// The most that a class of plugins may have.
#[derive(Debug, Clone)]
pub struct Tier {
    pub ceilings: Vec<(Limit, u64)>,
    pub grants: Grants,
    pub on_error: Option<OnError>,
}

/// Which plugins must each run in a process of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolate {
    All,
    /// All but the standard plugins.
    Custom,
}

impl Layer {
    pub fn read(table: &mut Table) -> Result<Self, String> {
        let base = table.base.clone();
        let digest =
            |text: &str| if text == "standard" { Ok(text.into()) } else { parse_digest(text) };
        let custom = |table: &mut Table| {
            Ok(Tier { on_error: table.choice("on_error", &OnError::ALL)?, ..Tier::read(table)? })
        };
        let server = |text: &str| Ok(text.trim().trim_end_matches('/').to_owned());
        let mut plugins = Vec::new();
        PluginConfig::read_all(table, &mut plugins)?;
        Ok(Self {
            name: "the program's policy".into(),
            file: None,
            all: Tier::read(table)?,
            custom: table.table("custom")?.read_all(custom)?,
            plugins,
            output_roots: table.list("output_roots", |root| Place::parse(&base, root))?,
            code_roots: table.list("code_roots", |root| CodeRoot::parse(&base, root))?,
            input_roots: table.list("input_roots", |root| resolve(&base, root))?,
            trackers: table.list("trackers", server)?,
            digests: table.list("digests", digest)?,
            signers: table.list("signers", |key| resolve(&base, key))?,
            isolate: table
                .choice("isolate", &[("all", Isolate::All), ("custom", Isolate::Custom)])?,
        })
    }

    /// The tiers that hold for a plugin, each with what to call it in a message.
    pub fn tiers(&self, plugin: &PluginConfig, is_standard: bool) -> Vec<(&Tier, String)> {
        let mut tiers = vec![(&self.all, self.name.clone())];
        if !is_standard && plugin.policy.as_ref() != Some(&self.name) {
            tiers.push((&self.custom, format!("`[custom]` in {}", self.name)));
        }
        tiers
    }
}

impl Tier {
    fn read(table: &mut Table) -> Result<Self, String> {
        Ok(Self {
            ceilings: table.table("limits")?.read_all(Limit::read_all)?,
            grants: table
                .list("grants", str::parse::<Grant>)?
                .map_or(Grants::all(), Grants::from_iter),
            on_error: None,
        })
    }
}
