//! What a launch was given. None of it changes during training.

use std::sync::Arc;

use callbox_core::plugin::{Loader, Trackers};
use callbox_core::{Communicator, Config, Options, Reporter};
use callbox_store::bucket::Buckets;
use callbox_store::folder::Identity;

/// The engine's way to what it does not know itself: sandboxes, trackers and object stores.
#[derive(Clone)]
pub struct Backends {
    pub loader: Arc<dyn Loader>,
    pub trackers: Arc<dyn Trackers>,
    pub buckets: Arc<dyn Buckets>,
}

pub struct Setup {
    pub config: Config,
    pub options: Options,
    pub backends: Backends,
    pub group: Communicator,
    pub reporter: Reporter,
    pub identity: Identity,
    pub has_model: bool,
    /// The run's folder or URL.
    pub location: String,
}

impl Setup {
    pub fn is_visit(&self) -> bool {
        self.options.visit.is_some()
    }

    /// What messages call an epoch.
    pub fn epoch_word(&self) -> &'static str {
        if self.options.boosting { "round" } else { "epoch" }
    }
}
