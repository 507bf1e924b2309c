//! Messages over a stream. Each is its length in eight bytes, and then its postcard encoding.

use std::io::{self, BufReader, Read, Write};

use postcard::de_flavors::{Flavor, Slice};
use serde::{Deserialize, Serialize};

const HEADER_BYTES: usize = 8;

/// What a tag, a number or a length counts for against a budget. It takes one byte in a message
/// and dozens once it is decoded, so a message's length alone does not bound the reader's memory.
const ITEM_BYTES: u64 = 16;

/// A buffer that has grown past this is not kept for the next message.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PipeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a message is too large")]
    TooLarge,
    #[error("a message cannot be read")]
    Garbled,
}

pub struct Pipe<S> {
    stream: BufReader<S>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl<S: Read + Write> Pipe<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: BufReader::new(stream), incoming: Vec::new(), outgoing: Vec::new() }
    }

    pub fn stream(&mut self) -> &mut S {
        self.stream.get_mut()
    }

    /// Adds a message to those that the next [`Self::flush`] sends, all in one system call.
    pub fn put(&mut self, message: &(impl Serialize + ?Sized)) {
        let start = self.outgoing.len();
        self.outgoing.extend([0; HEADER_BYTES]);
        postcard::serialize_with_flavor(message, Append(&mut self.outgoing))
            .expect("every message is plain data of a known length");
        let len = (self.outgoing.len() - start - HEADER_BYTES) as u64;
        self.outgoing[start..][..HEADER_BYTES].copy_from_slice(&len.to_le_bytes());
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let sent = self.stream.get_mut().write_all(&self.outgoing);
        empty(&mut self.outgoing);
        sent
    }

    /// Sends bytes as they are, without the copy that encoding them would take.
    pub fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.outgoing.extend((bytes.len() as u64).to_le_bytes());
        self.flush()?;
        self.stream.get_mut().write_all(bytes)
    }

    pub fn take_raw(&mut self, budget: u64) -> Result<Vec<u8>, PipeError> {
        self.receive(budget)?;
        Ok(std::mem::take(&mut self.incoming))
    }

    /// The next message, and what it has used of `budget`.
    pub fn take<T: for<'a> Deserialize<'a>>(&mut self, budget: u64) -> Result<(T, u64), PipeError> {
        self.receive(budget)?;
        let message = decode(&self.incoming, budget);
        empty(&mut self.incoming);
        message
    }

    fn receive(&mut self, budget: u64) -> Result<(), PipeError> {
        let mut header = [0; HEADER_BYTES];
        self.stream.read_exact(&mut header)?;
        let len = u64::from_le_bytes(header);
        if len > budget {
            return Err(PipeError::TooLarge);
        }
        self.incoming.clear();
        self.incoming.try_reserve_exact(len as usize).map_err(|_| PipeError::TooLarge)?;
        if self.stream.by_ref().take(len).read_to_end(&mut self.incoming)? as u64 != len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(())
    }
}

fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    if buffer.capacity() > KEPT_BYTES {
        *buffer = Vec::new();
    }
}

fn decode<T: for<'a> Deserialize<'a>>(bytes: &[u8], budget: u64) -> Result<(T, u64), PipeError> {
    let metered = Metered { bytes: Slice::new(bytes), used: 0, budget };
    let mut decoder = postcard::Deserializer::from_flavor(metered);
    let message = T::deserialize(&mut decoder);
    match (message, decoder.finalize()) {
        (_, Ok((_, used))) if used > budget => Err(PipeError::TooLarge),
        (Ok(message), Ok(([], used))) => Ok((message, used)),
        _ => Err(PipeError::Garbled),
    }
}

struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// A message's bytes, which give out once decoding them has used up a budget.
struct Metered<'a> {
    bytes: Slice<'a>,
    used: u64,
    budget: u64,
}

impl Metered<'_> {
    fn charge(&mut self, bytes: u64) -> postcard::Result<()> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.budget {
            Err(postcard::Error::DeserializeUnexpectedEnd)
        } else {
            Ok(())
        }
    }
}

impl<'a> Flavor<'a> for Metered<'a> {
    type Remainder = (&'a [u8], u64);
    type Source = &'a [u8];

    fn pop(&mut self) -> postcard::Result<u8> {
        let byte = self.bytes.pop()?;
        // The top bit is clear only in the last byte of a number.
        self.charge(if byte < 0x80 { ITEM_BYTES } else { 0 })?;
        Ok(byte)
    }

    fn size_hint(&self) -> Option<usize> {
        self.bytes.size_hint()
    }

    fn try_take_n(&mut self, count: usize) -> postcard::Result<&'a [u8]> {
        let bytes = self.bytes.try_take_n(count)?;
        self.charge(count as u64)?;
        Ok(bytes)
    }

    fn finalize(self) -> postcard::Result<Self::Remainder> {
        Ok((self.bytes.finalize()?, self.used))
    }
}

#[cfg(test)]
mod tests {
    use super::{PipeError, decode};
    use callbox_core::{Map, Value};

    fn cross(value: &Value, budget: u64) -> Result<Value, PipeError> {
        decode(&postcard::to_allocvec(value).unwrap(), budget).map(|(value, _)| value)
    }

    #[test]
    fn a_value_crosses_bit_for_bit_and_costs_no_more_than_it_does_in_a_guest() {
        let mut items = vec![i64::MIN.into(), u64::MAX.into(), true.into(), Value::Null];
        items.extend([-0.0, 5e-324, f64::NEG_INFINITY, -f64::NAN].map(Value::Float));
        items.push(Map::from([("$bytes".into(), Value::Bytes(vec![0; 999]))]).into());
        items.push(Value::List(items.clone()));
        for value in items {
            assert_eq!(cross(&value, value.footprint() as u64).unwrap(), value);
        }
    }

    #[test]
    fn a_short_message_cannot_become_a_large_value() {
        let nulls = Value::List(vec![Value::Null; 1000]);
        assert!(matches!(cross(&nulls, 2000), Err(PipeError::TooLarge)));
    }

    #[test]
    fn nesting_is_bounded() {
        let deepest = (0..Value::MAX_DEPTH).fold(Value::Null, |inner, _| Value::List(vec![inner]));
        assert_eq!(cross(&deepest, u64::MAX).unwrap(), deepest);
        let one_level = &postcard::to_allocvec(&deepest).unwrap()[..2];
        let endless = decode::<Value>(&one_level.repeat(1_000_000), u64::MAX);
        assert!(matches!(endless, Err(PipeError::Garbled)));
    }
}
