//! Bytes in binary messages.
//!
//! For `#[serde(with)]`, this module writes a `Vec<u8>` as one run of bytes. Serde would take them
//! one at a time.

use std::cell::RefCell;
use std::collections::VecDeque;

pub use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serializer};

pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(Vec::from)
}

/// Lets the long byte strings of values travel beside a message, and not be copied into it and out
/// again. An empty string in the message stands for the next attachment.
pub mod attached {
    use serde::de::Error as _;

    use super::{Bytes, Deserialize, Deserializer, RefCell, Serializer, VecDeque};

    const SHORTEST: usize = 32 << 10;

    thread_local!(static ATTACHMENTS: RefCell<Option<VecDeque<Bytes>>> = const { RefCell::new(None) });

    /// Runs `work`, which encodes or decodes a message. Encoding adds to the attachments, and
    /// decoding takes from them.
    pub fn with<T>(attachments: &mut VecDeque<Bytes>, work: impl FnOnce() -> T) -> T {
        ATTACHMENTS.set(Some(std::mem::take(attachments)));
        let result = work();
        *attachments = ATTACHMENTS.take().unwrap_or_default();
        result
    }

    pub(crate) fn serialize<S: Serializer>(bytes: &Bytes, to: S) -> Result<S::Ok, S::Error> {
        let is_attached = ATTACHMENTS.with_borrow_mut(|attachments| {
            let is_due = bytes.is_empty() || bytes.len() >= SHORTEST;
            attachments
                .as_mut()
                .filter(|_| is_due)
                .map(|all| all.push_back(bytes.clone()))
                .is_some()
        });
        to.serialize_bytes(if is_attached { &[] } else { bytes })
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        let inline = <&[u8]>::deserialize(from)?;
        ATTACHMENTS.with_borrow_mut(|attachments| match attachments {
            Some(all) if inline.is_empty() => {
                all.pop_front().ok_or_else(|| D::Error::custom("an attachment is missing"))
            }
            _ => Ok(Bytes::copy_from_slice(inline)),
        })
    }
}
