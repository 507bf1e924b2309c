//! The fixed bounds on what a plugin hands over. A guest's host functions enforce them, and the
//! parent of an isolated plugin does so again.

/// A longer line is cut here, and counts as several.
pub const LINE_BYTES: usize = 4096;
/// Lines that each call may log whatever the rate, so that a fast loop alone never fails.
pub const FREE_LINES: u64 = 10;
/// How many seconds' worth of lines may come at once.
pub const BURST_SECONDS: u64 = 10;

/// Of a reason to stop.
pub const MAX_REASON_BYTES: usize = 1024;
/// Of the name of a hyperparameter or a collection.
pub const MAX_NAME_BYTES: usize = 256;
/// Each watched hyperparameter is read from the trainer before every hook, outside the plugin's time.
pub const MAX_WATCHED: usize = 256;
/// The trainer computes each collection that a hook asks for outside the plugin's time.
pub const MAX_COLLECTIONS: usize = 16;
/// The collections that tell of single examples, and so need the `samples` grant.
pub const SAMPLE_COLLECTIONS: [&str; 3] = ["predictions", "labels", "full_shap"];
