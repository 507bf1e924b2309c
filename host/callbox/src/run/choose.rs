//! Finds the newest checkpoint that is whole on every rank.

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, Checkpoints};
use crate::group::Peers;
use crate::{Map, Options, Position, Result};

/// What every rank needs to know of rank 0's checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub number: u64,
    pub ranks: u32,
    pub position: Position,
    pub overrides: Map,
}

#[derive(Default, Serialize, Deserialize)]
enum Word {
    #[default]
    Listening,
    Check(Origin),
    Resume(Option<Origin>),
}

impl Origin {
    fn of(Checkpoint { number, manifest, .. }: &Checkpoint) -> Self {
        let (ranks, position) = (manifest.ranks, manifest.position);
        Self { number: *number, ranks, position, overrides: manifest.overrides.clone() }
    }
}

/// Changes nothing. Another rank is left without a part if the number of ranks has changed.
pub fn choose(
    checkpoints: &mut Checkpoints,
    peers: &Peers,
    options: &Options,
) -> Result<Option<Origin>> {
    let mut word = peers.lead(|| {
        checkpoints.find_whole(options, |checkpoint| {
            peers.lead(|| Ok(Word::Check(Origin::of(checkpoint))))?;
            Ok(peers.share(Ok(None))?.into_iter().flatten().next())
        })?;
        Ok(Word::Resume(checkpoints.newest.as_ref().map(Origin::of)))
    })?;
    while let Word::Check(Origin { number, ranks, .. }) = word {
        checkpoints.newest = None;
        peers.share(if ranks == peers.ranks { checkpoints.take_part(number) } else { Ok(None) })?;
        word = peers.lead(|| Ok(Word::Listening))?;
    }
    let origin = if let Word::Resume(origin) = word { origin } else { None };
    checkpoints.last = origin.as_ref().map_or(0, |origin| origin.number);
    Ok(origin)
}
