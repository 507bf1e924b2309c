//! The audit log: what was loaded, granted, denied and asked for, and which limits were hit.

use std::path::Path;

use serde_json::{Value as Json, json};

use super::Plugin;
use crate::history::audit_path;
use crate::request::Request;
use crate::storage::JsonLines;
use crate::{Error, Failure, Position, Result};

/// A plugin's requests in one attempt are listed up to here, so that it cannot fill the disk.
const MAX_REQUESTS: u64 = 100_000;

pub struct Audit(JsonLines);

impl Audit {
    pub fn open(run_dir: &Path) -> Result<Self> {
        JsonLines::open(&audit_path(run_dir)).map(Self)
    }

    pub fn note(
        &mut self,
        event: &str,
        Position { epoch, step, .. }: Position,
        details: Json,
    ) -> Result {
        let mut fields = json!({ "event": event, "epoch": epoch, "step": step });
        if let (Some(fields), Json::Object(details)) = (fields.as_object_mut(), details) {
            fields.extend(details);
        }
        self.0.append(&JsonLines::line(fields))
    }

    pub fn loaded(&mut self, plugin: &Plugin, position: Position) -> Result {
        let grants = plugin.guest.as_ref().map(|guest| guest.context().granted().names());
        let Plugin { name, source, digest, .. } = plugin;
        self.note(
            "load",
            position,
            json!({ "plugin": name, "use": source, "sha256": digest, "grants": grants }),
        )
    }

    pub fn requested(
        &mut self,
        plugin: &mut Plugin,
        request: &Request,
        position: Position,
    ) -> Result {
        if plugin.audited > MAX_REQUESTS
            || (request.is_routine() && !plugin.audited_routines.insert(request.to_string()))
        {
            return Ok(());
        }
        plugin.audited += 1;
        let request = if plugin.audited > MAX_REQUESTS {
            "more than are listed".into()
        } else {
            request.to_string()
        };
        self.note("request", position, json!({ "plugin": plugin.name, "request": request }))
    }

    pub fn failed(&mut self, error: &Error, position: Position) -> Result {
        match error {
            Error::Plugin { plugin, hook, failure: Failure::Limit { limit, value } } => self.note(
                "limit",
                position,
                json!({ "plugin": plugin, "hook": hook, "limit": limit, "value": value }),
            ),
            Error::Plugin { plugin, hook, failure } => self.note(
                "failure",
                position,
                json!({ "plugin": plugin, "hook": hook, "error": failure.to_string() }),
            ),
            error => self.note("failure", position, json!({ "error": error.to_string() })),
        }
    }
}
