//! TFRecord frames that a plugin has asked to have written.

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zlib,
}

/// Bytes of a column, and the offset in some other bytes at which they belong.
pub type Splice = (usize, Bytes);

/// Records in their frames. Long values stay in the buffers that they came from.
pub struct Frames {
    pub own: Vec<u8>,
    pub splices: Vec<Splice>,
    /// Whether the checksums are still zeros, as [`crate::plugin::Output::defers_checksums`] allows.
    pub lacks_checksums: bool,
}

impl Frames {
    /// Whole frames, all in one buffer.
    pub fn new(own: Vec<u8>) -> Self {
        Self { own, splices: Vec::new(), lacks_checksums: false }
    }

    /// The memory that it keeps in use.
    pub fn footprint(&self) -> usize {
        let splices = self.splices.iter().map(|(_, data)| size_of::<Splice>() + data.len());
        self.own.len() + splices.sum::<usize>()
    }

    /// All the bytes, in order.
    pub fn pieces(&self) -> Vec<&[u8]> {
        let (mut pieces, mut at) = (Vec::new(), 0);
        for (place, data) in &self.splices {
            pieces.extend([&self.own[at..*place], data]);
            at = *place;
        }
        pieces.push(&self.own[at..]);
        pieces
    }
}

/// Another process cannot share the buffers, so the splices are put in their places.
impl Serialize for Frames {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.pieces()[..] {
            [whole] => serializer.serialize_bytes(whole),
            pieces => serializer.serialize_bytes(&pieces.concat()),
        }
    }
}

impl<'de> Deserialize<'de> for Frames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::bytes::deserialize(deserializer).map(Self::new)
    }
}
