//! The hyperparameters that plugins have set, and the weights that they have frozen or unfrozen.

use callbox_core::{Error, Map, Result, Trainer, TrainerResult, Value, secrets};

/// Each is written into every checkpoint.
const MAX_OVERRIDES: usize = 256;

/// The entry that says which weights train. As one of the overrides, it reaches every rank on the
/// same step and survives a resume.
const TRAINABLE: &str = "$trainable";

#[derive(Default)]
pub struct Overrides(Map);

impl Overrides {
    /// Refuses a new name once there are too many, counting those that are about to be set.
    pub fn check_room(&self, name: &str, pending: &Map) -> Result {
        if name == TRAINABLE {
            return Err(Error::Usage("that name belongs to the host".into()));
        }
        let new = pending.keys().filter(|name| !self.0.contains_key(*name)).count();
        let is_known = self.0.contains_key(name) || pending.contains_key(name);
        if !is_known && self.0.len() + new >= MAX_OVERRIDES {
            return Err(Error::Usage(format!(
                "at most {MAX_OVERRIDES} hyperparameters can be set"
            )));
        }
        Ok(())
    }

    /// The change that freezes or unfreezes some weights, on top of those that are pending.
    pub fn with_trainable(&self, names: &[String], is_trainable: bool, pending: &Map) -> Map {
        let mut all = match pending.get(TRAINABLE).or(self.0.get(TRAINABLE)) {
            Some(Value::Map(earlier)) => earlier.clone(),
            _ => Map::new(),
        };
        all.extend(names.iter().map(|name| (name.clone(), is_trainable.into())));
        Map::from([(TRAINABLE.into(), all.into())])
    }

    pub fn apply(&mut self, changes: &Map, trainer: &mut dyn Trainer) -> Result {
        for (name, value) in changes {
            match value {
                Value::Map(weights) if name == TRAINABLE => {
                    trainer.set_trainable(weights).required("set_trainable")?;
                }
                _ => trainer.set(name, value).required("set")?,
            }
            self.0.insert(name.clone(), value.clone());
        }
        Ok(())
    }

    /// Freezes and unfreezes weights as a checkpoint's overrides say, before its optimizer is loaded.
    pub fn prepare_load(stored: &Map, trainer: &mut dyn Trainer) -> Result {
        match stored.get(TRAINABLE) {
            Some(Value::Map(weights)) => trainer.set_trainable(weights).required("set_trainable"),
            _ => Ok(()),
        }
    }

    /// Puts the values that a hook is to see in `view`, with those that are about to be set.
    pub fn read(
        &self,
        watched: &[String],
        pending: &Map,
        trainer: &mut dyn Trainer,
        view: &mut Map,
    ) -> Result {
        let show = |entries: &Map, view: &mut Map| {
            let shown = entries.iter().filter(|(name, _)| *name != TRAINABLE);
            view.extend(shown.map(|(name, value)| (name.clone(), value.clone())));
        };
        show(&self.0, view);
        for name in watched {
            let value = trainer.get(name).optional("get")?;
            if let Some(value) = value.and_then(|value| secrets::without_secrets(name, value)) {
                view.insert(name.clone(), value);
            }
        }
        show(pending, view);
        Ok(())
    }

    /// Their values now, since a schedule may have moved one since a plugin set it.
    pub fn record(&mut self, trainer: &mut dyn Trainer) -> Result<Map> {
        for (name, value) in self.0.iter_mut().filter(|(name, _)| *name != TRAINABLE) {
            if let Some(current) = trainer.get(name).optional("get")? {
                *value = current;
            }
        }
        Ok(self.0.clone())
    }
}
