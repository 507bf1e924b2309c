//! For `#[serde(with)]`: an Arrow buffer as its bytes, which only this machine will read.

use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use serde::{Deserialize, Deserializer, Serializer};

pub trait Flat: From<Buffer> {
    fn bytes(&self) -> &[u8];
}

impl Flat for Buffer {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl<T: ArrowNativeType> Flat for ScalarBuffer<T> {
    fn bytes(&self) -> &[u8] {
        self.inner()
    }
}

pub fn serialize<S: Serializer>(buffer: &impl Flat, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(buffer.bytes())
}

/// The copy is aligned for any type of number.
pub fn deserialize<'de, D: Deserializer<'de>, T: Flat>(deserializer: D) -> Result<T, D::Error> {
    <&[u8]>::deserialize(deserializer).map(|bytes| Buffer::from_slice_ref(bytes).into())
}
