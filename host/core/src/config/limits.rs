//! How much a plugin may use.

use std::ops::Index;
use std::time::Duration;

use bytesize::{ByteSize, GIB, MIB};

use super::Table;
use crate::Failure;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Timeout,
    Memory,
    Disk,
    Files,
    Handles,
    State,
    ValueSize,
    Requests,
    Questions,
    ComputeTime,
    ComputeMemory,
    LogRate,
    ComponentSize,
    FunctionSize,
    Functions,
    CompileTimeout,
    CompileMemory,
    ModelBytes,
    CheckpointBytes,
    Checkpoints,
    TotalTime,
}

#[derive(Clone, Copy)]
enum Unit {
    Milliseconds,
    Bytes,
    Count,
}

/// Each limit with its key, unit and default, in the order of the enum.
const TABLE: [(Limit, &str, Unit, u64); 21] = [
    (Limit::Timeout, "timeout", Unit::Milliseconds, 10_000),
    (Limit::Memory, "memory", Unit::Bytes, 3 * GIB),
    (Limit::Disk, "disk", Unit::Bytes, 100 * GIB),
    (Limit::Files, "files", Unit::Count, 10_000_000),
    (Limit::Handles, "handles", Unit::Count, 128),
    // A resume needs room for the state twice.
    (Limit::State, "state", Unit::Bytes, 1536 * MIB),
    (Limit::ValueSize, "value_size", Unit::Bytes, 64 * MIB),
    (Limit::Requests, "requests", Unit::Count, 10_000),
    (Limit::Questions, "questions", Unit::Count, 1_000),
    (Limit::ComputeTime, "compute_time", Unit::Milliseconds, 3_600_000),
    (Limit::ComputeMemory, "compute_memory", Unit::Bytes, 8 * GIB),
    (Limit::LogRate, "log_rate", Unit::Count, 1_000),
    (Limit::ComponentSize, "component_size", Unit::Bytes, 64 * MIB),
    (Limit::FunctionSize, "function_size", Unit::Bytes, MIB),
    (Limit::Functions, "functions", Unit::Count, 100_000),
    (Limit::CompileTimeout, "compile_timeout", Unit::Milliseconds, 600_000),
    (Limit::CompileMemory, "compile_memory", Unit::Bytes, 4 * GIB),
    (Limit::ModelBytes, "model_bytes", Unit::Bytes, u64::MAX),
    (Limit::CheckpointBytes, "checkpoint_bytes", Unit::Bytes, u64::MAX),
    (Limit::Checkpoints, "checkpoints", Unit::Count, u64::MAX),
    (Limit::TotalTime, "total_time", Unit::Milliseconds, u64::MAX),
];

impl Limit {
    pub fn with_key(key: &str) -> Option<Self> {
        TABLE.iter().find(|(_, other, ..)| *other == key).map(|(limit, ..)| *limit)
    }

    pub fn key(self) -> &'static str {
        TABLE[self as usize].1
    }

    pub fn show(self, value: u64) -> String {
        match TABLE[self as usize].2 {
            Unit::Milliseconds => {
                humantime::format_duration(Duration::from_millis(value)).to_string()
            }
            Unit::Bytes => ByteSize(value).to_string(),
            Unit::Count => value.to_string(),
        }
    }

    /// Takes the limits that a table sets.
    pub(super) fn read_all(table: &mut Table) -> Result<Vec<(Self, u64)>, String> {
        let mut limits = Vec::new();
        for (limit, key, unit, _) in TABLE {
            let value = match unit {
                Unit::Milliseconds => table.duration(key)?.map(|time| time.as_millis() as u64),
                Unit::Bytes => table.size(key)?,
                Unit::Count => table.count(key)?,
            };
            limits.extend(value.map(|value| (limit, value)));
        }
        Ok(limits)
    }
}

/// A value for every limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Limits([u64; TABLE.len()]);

impl Default for Limits {
    fn default() -> Self {
        Self(TABLE.map(|(.., default)| default))
    }
}

impl Index<Limit> for Limits {
    type Output = u64;

    fn index(&self, limit: Limit) -> &u64 {
        &self.0[limit as usize]
    }
}

impl Limits {
    pub fn set(&mut self, limit: Limit, value: u64) {
        self.0[limit as usize] = value;
    }

    /// A limit that is higher here than in `other`.
    pub fn first_above(&self, other: &Self) -> Option<Limit> {
        TABLE.iter().map(|&(limit, ..)| limit).find(|&limit| self[limit] > other[limit])
    }

    pub fn check(&self, limit: Limit, amount: u64) -> Result<(), Failure> {
        if amount > self[limit] { Err(self.exceeded(limit)) } else { Ok(()) }
    }

    #[cold]
    pub fn exceeded(&self, limit: Limit) -> Failure {
        Failure::Limit { limit: limit.key(), value: limit.show(self[limit]) }
    }
}
