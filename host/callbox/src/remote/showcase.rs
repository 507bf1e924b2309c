//! Outputs as plain objects under their own names, for readers that know nothing of callbox.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::snapshot::{Digests, Snapshot};
use super::store::Store;
use crate::sandbox::sha256;
use crate::storage::{FORMAT, Name, parse_versioned, to_json};
use crate::{Error, Result};

const RECORD: &str = ".callbox/published.json";

/// What callbox has put there, which is all that it will ever delete.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    format: u32,
    run: Option<String>,
    /// The digest of each object, or nothing while it is changing.
    objects: BTreeMap<String, Option<String>>,
}

pub struct Showcase {
    store: Store,
    /// What it shows of the run folder: a subfolder with its final slash, or all.
    prefix: String,
    record: Record,
}

impl Showcase {
    /// If `run` is given, another run's outputs there are an error.
    pub fn open(store: Store, prefix: String, run: Option<String>) -> Result<Self> {
        // Unlike reading, this tells a missing bucket from an empty one.
        store.list(".callbox")?;
        let place = format!("{}/{RECORD}", store.url);
        let record =
            parse_versioned::<Record>(&store.get(RECORD)?.unwrap_or_default(), place.as_ref())?;
        if record.as_ref().is_some_and(|record| record.run != run) {
            return Err(Error::Resume(format!(
                "{} holds the outputs of another run; use another URL, or delete {place}",
                store.url
            )));
        }
        let record = Record { format: FORMAT, run, ..record.unwrap_or_default() };
        store.put(RECORD, to_json(&record))?;
        Ok(Self { store, prefix, record })
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Leaves out the subfolders that are shown `elsewhere`.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        digests: &Digests,
        elsewhere: &[String],
    ) -> Result {
        let mut wanted = BTreeMap::new();
        for (path, (_, stamp)) in &snapshot.files {
            let is_elsewhere =
                |other: &String| other.len() > self.prefix.len() && path.starts_with(other);
            if let Some(name) = path.strip_prefix(&self.prefix)
                && !name.split('/').any(Name::is_reserved)
                && !elsewhere.iter().any(is_elsewhere)
            {
                wanted.insert(name.to_owned(), Some(sha256(digests[stamp].concat().as_bytes())));
            }
        }
        let objects = &mut self.record.objects;
        let mut changed: Vec<_> = wanted.keys().chain(objects.keys()).cloned().collect();
        changed.retain(|name| wanted.get(name) != objects.get(name));
        // A model's top file, which servers look for, comes after its variables. Deleting is last.
        changed.sort_by_key(|name| {
            (!wanted.contains_key(name), Reverse(name.matches('/').count()), name.clone())
        });
        changed.dedup();
        if changed.is_empty() {
            return Ok(());
        }

        objects.extend(changed.iter().map(|name| (name.clone(), None)));
        self.store.put(RECORD, to_json(&self.record))?;
        for name in changed {
            if let Some(digest) = wanted.remove(&name) {
                let path = format!("{}{name}", self.prefix);
                self.store.upload(
                    &name,
                    snapshot.chunk(&path, 0)?.0,
                    snapshot.files[&path].1.len,
                )?;
                self.record.objects.insert(name, digest);
            } else {
                self.store.delete(&name)?;
                self.record.objects.remove(&name);
            }
        }
        self.store.put(RECORD, to_json(&self.record))
    }
}
