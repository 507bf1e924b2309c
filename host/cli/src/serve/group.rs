//! The client's own means of reaching the other ranks, as the host's group.

use std::sync::Arc;

use callbox::{Group, TrainerError};
use serde::Deserialize;

use super::wire::{Wire, failed};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    rank: u32,
    ranks: u32,
}

pub struct ClientGroup {
    pub place: Place,
    pub wire: Arc<Wire>,
}

impl Group for ClientGroup {
    fn rank(&self) -> u32 {
        self.place.rank
    }

    fn ranks(&self) -> u32 {
        self.place.ranks
    }

    fn all_gather(&self, message: &[u8]) -> Result<Vec<Vec<u8>>, TrainerError> {
        let answer =
            self.wire.request("all_gather", &[("message", str::from_utf8(message)?.into())])?;
        let messages: Vec<String> = serde_json::from_value(answer.json)
            .map_err(|_| failed("its answer must be a list of texts"))?;
        Ok(messages.into_iter().map(String::into_bytes).collect())
    }
}
