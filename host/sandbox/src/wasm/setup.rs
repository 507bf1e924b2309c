//! What a guest is started with. It is plain data, so the guest may be in another process.

use callbox_core::config::{Grant, Limits, PluginConfig};
use callbox_core::{Map, Options, Policy};
use serde::{Deserialize, Serialize};

use super::script::Script;
use super::time_zone::{self, Period};
use crate::access::Access;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub name: String,
    pub settings: Map,
    pub limits: Limits,
    pub access: Access,
    pub facts: Facts,
    pub hyperparameters: Map,
    pub script: Option<Script>,
}

/// What stays the same from call to call.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub boosting: bool,
    pub framework: Option<String>,
    pub declares_directions: bool,
    pub resumed: bool,
    pub rank: u32,
    pub ranks: u32,
    /// Only a script is told the time zone.
    pub time_zone: Vec<Period>,
}

impl Setup {
    pub fn new(
        config: &PluginConfig,
        is_standard: bool,
        limits: Limits,
        script: Option<Script>,
        policy: &Policy,
        options: &Options,
    ) -> Self {
        let access = Access::new(config, is_standard, policy);
        // A plugin's process is never sent what the plugin may not read.
        let hyperparameters = if access.could_have(Grant::Hyperparameters) {
            options.hyperparameters.clone()
        } else {
            Map::new()
        };
        let (rank, ranks) = options.rank_and_ranks();
        let facts = Facts {
            boosting: options.boosting,
            framework: options.framework.clone(),
            declares_directions: options.declares_directions,
            resumed: false,
            rank,
            ranks,
            time_zone: script.as_ref().map(|_| time_zone::periods()).unwrap_or_default(),
        };
        let (name, settings) = (config.name.clone(), config.settings.clone());
        Self { name, settings, limits, access, facts, hyperparameters, script }
    }
}
