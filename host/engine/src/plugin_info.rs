//! What is known of one of a run's plugins.

use callbox_core::config::{Grant, OnError, PluginConfig};
use callbox_core::plugin::Profile;
use callbox_store::storage::Folder;

/// What stays the same about a plugin while it runs.
pub struct PluginInfo {
    pub config: PluginConfig,
    pub profile: Profile,
    pub on_error: OnError,
    pub folder: Folder,
    /// The functions of the training script that its config hands it.
    pub functions: Vec<String>,
}

impl PluginInfo {
    pub fn name(&self) -> &str {
        &self.config.name
    }

    #[inline]
    pub fn has(&self, grant: Grant) -> bool {
        self.profile.has(grant)
    }

    /// Whether it can put anything in its folder.
    pub fn can_write(&self) -> bool {
        self.has(Grant::Files) || self.has(Grant::Models)
    }

    /// Whether it can change the trainer through a handle, which is no request.
    #[inline]
    pub fn can_change_in_place(&self) -> bool {
        let changing = Grant::Weights | Grant::Attributes | Grant::Hyperparameters;
        !self.profile.is_standard() && !self.profile.declared.granted.is_disjoint(changing)
    }

    /// Whether it can change what the trainer computes.
    pub fn can_steer(&self) -> bool {
        let steering = [
            Grant::Hyperparameters,
            Grant::Models,
            Grant::Weights,
            Grant::Calls,
            Grant::Attributes,
        ];
        steering.into_iter().any(|grant| self.has(grant))
    }
}
