//! A plugin's calls to its experiment tracker.

use serde_json::json;

use super::{Host, Plugin};
use crate::config::{Limit, resolve};
use crate::error::Halt;
use crate::tracker::{Attempt, Tracker};
use crate::{Error, Position, Result, Value};

impl Host {
    pub(super) fn track(
        &mut self,
        plugin: &mut Plugin,
        call: &str,
        values: &Value,
    ) -> Result<(), Halt> {
        self.disk.lease.check()?;
        let tracker = match &mut plugin.tracker {
            Some(tracker) => tracker,
            closed => closed.insert(self.open_tracker(&plugin.name)?),
        };
        let Position { epoch, step, .. } = self.position;
        let line = json!({ "call": call, "epoch": epoch, "step": step, "values": values });
        tracker.append(line, |bytes| plugin.limits.check(Limit::Disk, bytes))
    }

    /// Where the calls go, and with whose key, comes from the config and never from the plugin.
    fn open_tracker(&self, name: &str) -> Result<Tracker> {
        let config = self.config.plugins.iter().find(|plugin| plugin.name == name);
        let key_path = config.and_then(|config| match config.settings.get("key_path")? {
            Value::Text(path) => Some(resolve(&config.base, path)),
            _ => None,
        });
        let attempt = Attempt {
            destination: config.and_then(|config| config.sandbox.tracker),
            key_path: key_path.transpose().map_err(Error::Config)?,
            hyperparameters: &self.options.hyperparameters,
            continues: self.disk.journal.is_some(),
        };
        Tracker::open(&self.dir, name, attempt, &self.options)
    }
}
