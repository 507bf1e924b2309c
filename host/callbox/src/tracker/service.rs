//! The services that a tracker's journal can be delivered to.

use std::collections::BTreeMap;
use std::path::PathBuf;

use callbox_core::Value;
use callbox_core::config::{Destination, PluginConfig};

/// Environment variables, by name.
pub type Variables = BTreeMap<&'static str, String>;

/// A program that delivers a journal through a service's Python SDK.
/// `destinations/callbox_journal.py` gives what it reads and writes.
pub struct Service {
    pub program: &'static str,
    /// The variables to record, so that a later delivery goes to the same place. Never a secret.
    recorded: &'static [&'static str],
    /// The variable that names the server.
    address_variable: &'static str,
    /// A setting of the config that takes the place of that variable.
    pub address_setting: Option<&'static str>,
    /// Where the calls go if neither is given.
    default_address: &'static str,
    /// What the service's own settings files say, as the variables that would say the same.
    pub implied: fn() -> Variables,
}

static WANDB: Service = Service {
    program: include_str!("../../destinations/to_wandb.py"),
    recorded: &["WANDB_PROJECT", "WANDB_ENTITY", "WANDB_RUN_GROUP", "WANDB_MODE", "WANDB_BASE_URL"],
    address_variable: "WANDB_BASE_URL",
    address_setting: None,
    default_address: "https://api.wandb.ai",
    implied: wandb_settings,
};

static MLFLOW: Service = Service {
    program: include_str!("../../destinations/to_mlflow.py"),
    recorded: &[
        "MLFLOW_TRACKING_URI",
        "MLFLOW_EXPERIMENT_NAME",
        "MLFLOW_EXPERIMENT_ID",
        "MLFLOW_WORKSPACE",
    ],
    address_variable: "MLFLOW_TRACKING_URI",
    address_setting: Some("tracking_uri"),
    default_address: "MLflow's store in the working directory",
    implied: Variables::new,
};

impl Service {
    pub fn at(destination: Destination) -> &'static Self {
        match destination {
            Destination::Wandb => &WANDB,
            Destination::Mlflow => &MLFLOW,
        }
    }

    /// Where a plugin's calls go.
    pub fn server(&self, config: &PluginConfig) -> String {
        let named = self.variables(config).remove(self.address_variable);
        named.unwrap_or_else(|| self.default_address.into())
    }

    /// What the journal is to remember of this process's environment, given a plugin's settings.
    pub fn variables(&self, config: &PluginConfig) -> Variables {
        let mut variables = (self.implied)();
        variables.extend(self.recorded.iter().filter_map(|&name| Some((name, variable(name)?))));
        if let Some(key) = self.address_setting
            && let Some(Value::Text(address)) = config.trusted_setting(key)
        {
            variables.insert(self.address_variable, address.into());
        }
        variables.values_mut().for_each(|value| *value = without_credentials(value));
        variables
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A URL can hold a secret before its host or in its query.
fn without_credentials(value: &str) -> String {
    let Some((scheme, rest)) = value.split_once("://") else { return value.into() };
    let authority = rest.split('/').next().unwrap_or_default();
    let rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    format!("{scheme}://{}", rest.split('?').next().unwrap_or_default())
}

/// `wandb offline`, `wandb disabled` and `wandb login --host` write settings files. The host reads
/// them as the attempt begins, since they may say something else by the time of the delivery.
fn wandb_settings() -> Variables {
    let home = || Some(std::env::home_dir()?.join(".config/wandb"));
    let mut folders = Vec::from_iter(variable("WANDB_CONFIG_DIR").map(PathBuf::from).or_else(home));
    for root in [Some(".".into()), variable("WANDB_DIR")].into_iter().flatten() {
        folders.extend(["wandb", ".wandb"].map(|name| PathBuf::from(&root).join(name)));
    }
    let mut variables = Variables::new();
    // A later file overrides an earlier one, and a variable overrides them all.
    for folder in folders {
        let text = std::fs::read_to_string(folder.join("settings")).unwrap_or_default();
        variables.extend(text.lines().filter_map(wandb_setting));
    }
    let is_true = |flag: String| ["1", "true", "yes", "on"].contains(&&*flag.to_lowercase());
    if variable("WANDB_DISABLED").is_some_and(is_true) {
        variables.insert("WANDB_MODE", "disabled".into());
    }
    variables.retain(|name, _| variable(name).is_none());
    variables
}

fn wandb_setting(line: &str) -> Option<(&'static str, String)> {
    let (key, value) = line.split_once(['=', ':'])?;
    let name = match key.trim().to_lowercase().as_str() {
        "mode" => "WANDB_MODE",
        "base_url" => "WANDB_BASE_URL",
        "project" => "WANDB_PROJECT",
        "entity" => "WANDB_ENTITY",
        _ => return None,
    };
    Some((name, value.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::{wandb_setting, without_credentials};

    #[test]
    fn a_url_is_recorded_without_its_secrets() {
        for (given, recorded) in [
            ("https://me:p@ss@host:80/a@b?token=x", "https://host:80/a@b"),
            ("sqlite:///runs/a@1.db", "sqlite:///runs/a@1.db"),
            ("who?", "who?"),
        ] {
            assert_eq!(without_credentials(given), recorded);
        }
    }

    #[test]
    fn only_harmless_wandb_settings_are_read() {
        let lines = ["[default]", "Mode: offline\r", "# mode = online", "api_key = 1234"];
        let read: Vec<_> = lines.into_iter().filter_map(wandb_setting).collect();
        assert_eq!(read, [("WANDB_MODE", "offline".to_owned())]);
    }
}
