//! Messages over a stream. Each is its length in eight bytes, and then its postcard encoding.
//!
//! The long byte strings of its values are attachments. If there are any, a list of their lengths
//! comes first, as a message whose header is marked, and their contents come last.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};

use callbox_core::bytes::{Bytes, attached};
use callbox_core::pool::Pool;
use postcard::de_flavors::{Flavor, Slice};
use serde::{Deserialize, Serialize};

use super::window::Window;

const LISTS_ATTACHMENTS: u64 = 1 << 63;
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
    stream: Duplex<S>,
    /// Without one, attachments go through the stream.
    window: Option<Window>,
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
    /// The attachments of outgoing messages, each set with where its message ends.
    attachments: Vec<(usize, VecDeque<Bytes>)>,
    /// The memory for the attachments of incoming messages.
    pool: Pool,
}

impl<S: Read + Write> Pipe<S> {
    pub fn new(stream: S) -> Self {
        let (incoming, outgoing, attachments, pool) = Default::default();
        Self {
            stream: Duplex(BufReader::new(stream)),
            window: None,
            incoming,
            outgoing,
            attachments,
            pool,
        }
    }

    pub fn stream(&mut self) -> &mut S {
        self.stream.0.get_mut()
    }

    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Both ends must do this between the same two messages.
    pub fn use_window(&mut self, window: Option<Window>) {
        self.window = window;
    }

    /// Adds a message to those that the next [`Self::flush`] sends. Unless they have attachments,
    /// that takes one system call.
    pub fn put(&mut self, message: &(impl Serialize + ?Sized)) {
        let (start, mut attachments) = (self.outgoing.len(), VecDeque::new());
        attached::with(&mut attachments, || frame(message, 0, &mut self.outgoing));
        if !attachments.is_empty() {
            let (lengths, mut list) = (Vec::from_iter(attachments.iter().map(Bytes::len)), vec![]);
            frame(&lengths, LISTS_ATTACHMENTS, &mut list);
            self.outgoing.splice(start..start, list);
            self.attachments.push((self.outgoing.len(), attachments));
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let sent = self.send_outgoing();
        empty(&mut self.outgoing);
        sent
    }

    fn send_outgoing(&mut self) -> io::Result<()> {
        let mut start = 0;
        for (end, attachments) in self.attachments.drain(..) {
            self.stream.write_all(&self.outgoing[std::mem::replace(&mut start, end)..end])?;
            let mut strings = attachments.iter().map(|bytes| &bytes[..]);
            match &mut self.window {
                Some(window) => window.send(strings, &mut self.stream)?,
                None => strings.try_for_each(|string| self.stream.write_all(string))?,
            }
        }
        self.stream.write_all(&self.outgoing[start..])
    }

    /// Sends bytes as they are, without the copy that encoding them would take.
    pub fn send_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.outgoing.extend((bytes.len() as u64).to_le_bytes());
        self.flush()?;
        self.stream.write_all(bytes)
    }

    pub fn take_raw(&mut self, budget: u64) -> Result<Vec<u8>, PipeError> {
        let len = self.header()?;
        self.receive(len, budget)?;
        Ok(std::mem::take(&mut self.incoming))
    }

    /// The next message, and what it has used of `budget`.
    pub fn take<T: for<'a> Deserialize<'a>>(&mut self, budget: u64) -> Result<(T, u64), PipeError> {
        let (mut len, mut lengths) = (self.header()?, Vec::<usize>::new());
        if len & LISTS_ATTACHMENTS != 0 {
            self.receive(len ^ LISTS_ATTACHMENTS, budget)?;
            (lengths, len) = (decode(&self.incoming, budget)?.0, self.header()?);
        }
        let beside = lengths.iter().fold(0, |total: u64, &len| total.saturating_add(len as u64));
        let budget = budget.checked_sub(beside).ok_or(PipeError::TooLarge)?;
        self.receive(len, budget)?;
        let mut attachments = self.receive_attachments(&lengths)?;
        let decoded = attached::with(&mut attachments, || decode(&self.incoming, budget));
        empty(&mut self.incoming);
        let (message, used) = decoded?;
        if attachments.is_empty() { Ok((message, used + beside)) } else { Err(PipeError::Garbled) }
    }

    fn header(&mut self) -> io::Result<u64> {
        let mut header = [0; HEADER_BYTES];
        self.stream.read_exact(&mut header).map(|()| u64::from_le_bytes(header))
    }

    fn receive(&mut self, len: u64, budget: u64) -> Result<(), PipeError> {
        if len > budget {
            return Err(PipeError::TooLarge);
        }
        self.incoming.clear();
        self.incoming.try_reserve_exact(len as usize).map_err(|_| PipeError::TooLarge)?;
        if self.stream.0.by_ref().take(len).read_to_end(&mut self.incoming)? as u64 != len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(())
    }

    fn receive_attachments(&mut self, lengths: &[usize]) -> Result<VecDeque<Bytes>, PipeError> {
        if lengths.is_empty() {
            return Ok(VecDeque::new());
        }
        let mut strings = self.pool.reserve(lengths.iter().copied()).ok_or(PipeError::TooLarge)?;
        match &mut self.window {
            Some(window) => window.receive(strings.spaces(), &mut self.stream)?,
            None => strings.spaces().try_for_each(|space| self.stream.read_exact(space))?,
        }
        Ok(strings.freeze().into())
    }
}

/// A stream whose reads are buffered.
struct Duplex<S>(BufReader<S>);

impl<S: Read> Read for Duplex<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<S: Write> Write for Duplex<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().flush()
    }
}

/// Adds a message, whose header has its length and any `mark`.
fn frame(message: &(impl Serialize + ?Sized), mark: u64, to: &mut Vec<u8>) {
    let start = to.len();
    to.extend([0; HEADER_BYTES]);
    postcard::serialize_with_flavor(message, Append(to))
        .expect("every message is plain data of a known length");
    let len = (to.len() - start - HEADER_BYTES) as u64;
    to[start..][..HEADER_BYTES].copy_from_slice(&(len | mark).to_le_bytes());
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
    use std::os::unix::net::UnixStream;

    use super::{Pipe, PipeError, Window, decode};
    use callbox_core::{Map, Value};

    fn cross(value: &Value, budget: u64) -> Result<Value, PipeError> {
        decode(&postcard::to_allocvec(value).unwrap(), budget).map(|(value, _)| value)
    }

    #[test]
    fn a_value_crosses_bit_for_bit_and_costs_no_more_than_it_does_in_a_guest() {
        let mut items = vec![i64::MIN.into(), u64::MAX.into(), true.into(), Value::Null];
        items.extend([-0.0, 5e-324, f64::NEG_INFINITY, -f64::NAN].map(Value::Float));
        items.push(Map::from([("$bytes".into(), Value::Bytes(vec![0; 999].into()))]).into());
        items.push(Value::List(items.clone()));
        for value in items {
            assert_eq!(cross(&value, value.footprint() as u64).unwrap(), value);
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn long_bytes_cross_beside_their_message_and_count_against_its_budget() {
        use std::os::fd::AsRawFd;

        let string = |len| Value::Bytes((0..len).map(|at: u32| (at % 251) as u8).collect());
        let value = Value::List([0, 5, 40_001, 5_300_000, 0].map(string).into());
        let size = value.footprint() as u64;
        for has_window in [true, false] {
            let (near, far) = UnixStream::pair().unwrap();
            let (mut sender, mut receiver) = (Pipe::new(near), Pipe::new(far));
            let (window, file) = Window::create().unwrap();
            sender.use_window(Some(window).filter(|_| has_window));
            let window = Window::open(std::process::id(), file.as_raw_fd()).unwrap();
            receiver.use_window(Some(window).filter(|_| has_window));
            [&value, &true.into(), &value, &value].iter().for_each(|each| sender.put(each));
            let sending = std::thread::spawn(move || sender.flush());
            for expected in [&value, &true.into(), &value] {
                assert!(receiver.take::<Value>(size).unwrap().0 == *expected);
            }
            assert!(matches!(receiver.take::<Value>(5_000_000), Err(PipeError::TooLarge)));
            drop(receiver);
            assert!(sending.join().unwrap().is_err());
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
