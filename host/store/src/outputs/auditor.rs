//! Writes one plugin's lines of the audit log, within a budget so that it cannot fill the disk.

use std::collections::BTreeSet;

use bytesize::{KIB, MIB};
use callbox_core::config::{Limit, Limits};
use callbox_core::plugin::Request;
use callbox_core::{Position, Result};

use crate::folder::{Audit, RunFolder};

pub struct Auditor {
    plugin: String,
    /// The bytes that its requests and models may still take in this attempt.
    room: u64,
    /// The routine requests that have been listed.
    routines: BTreeSet<String>,
}

impl Auditor {
    pub fn new(plugin: &str, limits: &Limits) -> Self {
        let room = (limits[Limit::Disk] / 8).clamp(64 * KIB, 32 * MIB);
        Self { plugin: plugin.into(), room, routines: BTreeSet::new() }
    }

    pub fn request(&mut self, run: &mut RunFolder, at: Position, request: &Request) -> Result {
        if request.is_routine() {
            return self.routine(run, at, request.to_string());
        }
        let event = Audit::Request { plugin: self.plugin.clone(), request: request.to_string() };
        self.note(run, at, event)
    }

    /// Lists something that may come at every step, the first time only.
    pub fn routine(&mut self, run: &mut RunFolder, at: Position, request: String) -> Result {
        if self.room == 0 || self.routines.contains(&request) {
            return Ok(());
        }
        self.routines.insert(request.clone());
        self.note(run, at, Audit::Request { plugin: self.plugin.clone(), request })
    }

    /// Going past the budget ends the listing. It does not fail the plugin.
    pub fn note(&mut self, run: &mut RunFolder, at: Position, event: Audit) -> Result {
        if self.room == 0 {
            return Ok(());
        }
        self.room = self.room.saturating_sub(run.audit(at, event)?);
        if self.room == 0 {
            let request = "more than are listed".into();
            run.audit(at, Audit::Request { plugin: self.plugin.clone(), request })?;
        }
        Ok(())
    }
}
