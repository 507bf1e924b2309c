//! The `tfrecord` plugin's schema parsers, built natively so that the fuzzer sees their coverage.

#[path = "../../../../plugins/standard/tfrecord/src/schema/binary.rs"]
pub mod binary;
#[path = "../../../../plugins/standard/tfrecord/src/schema/text.rs"]
pub mod text;

// What they take from their own module.
const TYPE_NAMES: [&str; 3] = ["TYPE_UNKNOWN", "BYTES", "INT"];
#[derive(Default)]
pub struct FeatureType(#[allow(dead_code)] u64);
