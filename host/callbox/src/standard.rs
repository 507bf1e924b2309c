//! The code that ships inside the host: the plugins of `plugins/standard`, and the sources of the
//! Python interpreter.

use callbox_core::config::Limit;
use std::sync::Arc;

use bytesize::GIB;
use callbox_engine::Backends;
use callbox_sandbox::{Sandbox, Standard};

use crate::registry::OciRegistries;
use crate::remote::ObjectStores;
use crate::tracker::JournalTrackers;

macro_rules! standard {
    ($name:literal $(, $limit:ident = $value:expr)*) => {
        Standard {
            name: $name,
            component: include_bytes!(concat!("../components/", $name, ".wasm")),
            limits: &[$((Limit::$limit, $value)),*],
        }
    };
}

pub static SANDBOX: Sandbox = Sandbox {
    standard: STANDARD,
    interpreter: include!(concat!(env!("OUT_DIR"), "/interpreter_sources.rs")),
    registries: &OciRegistries,
};

static STANDARD: &[Standard] = &[
    standard!("backup"),
    standard!("early-stop"),
    standard!("export", Requests = 1_000_000, Timeout = 60_000),
    standard!(
        "tfrecord",
        Memory = 4 * GIB,
        Disk = u64::MAX,
        Files = u64::MAX,
        Requests = 1_000_000,
        Timeout = 60_000
    ),
    standard!("plateau"),
    standard!("best-model"),
    standard!("latest-model"),
    standard!("log", Memory = 4 * GIB, Disk = u64::MAX, Timeout = 60_000),
    standard!("guard"),
    standard!("debug", Memory = 4 * GIB, Timeout = 60_000),
    standard!("tensorboard", Memory = 4 * GIB, Disk = u64::MAX, Timeout = 60_000),
    standard!("wandb", Disk = u64::MAX),
    standard!("mlflow", Disk = u64::MAX),
];

/// What the engine runs plugins in, delivers their calls with, and reaches object stores by.
pub fn backends() -> Backends {
    Backends {
        loader: Arc::new(SANDBOX),
        trackers: Arc::new(JournalTrackers),
        buckets: Arc::new(ObjectStores),
    }
}
