//! Values in binary, as CBOR (RFC 8949). Lengths are definite, and floats have 64 bits.
//!
//! An encoding is a list of pieces, to be read one after another. A long byte string is a piece of
//! its own, so neither encoding nor decoding copies it. Pieces are cut nowhere else.

use bytes::{Buf, Bytes};

use crate::{Map, Value};

/// A shorter byte string is copied, so that it keeps no large buffer alive.
const LONG_BYTES: usize = 4096;

const UNSIGNED: u8 = 0;
const NEGATIVE: u8 = 1;
const BYTES: u8 = 2;
const TEXT: u8 = 3;
const LIST: u8 = 4;
const MAP: u8 = 5;
const TAG: u8 = 6;
const FALSE: u8 = 0xF4;
const TRUE: u8 = 0xF5;
const NULL: u8 = 0xF6;
const UNDEFINED: u8 = 0xF7;
const FLOAT: u8 = 0xFB;

#[derive(Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// That includes nesting deeper than a value may.
    Malformed,
    TooLarge,
}

pub fn encode(value: &Value) -> Vec<Bytes> {
    let mut writer = Writer::default();
    writer.value(value);
    writer.end_piece();
    writer.pieces
}

/// Gives up once the value's [`Value::footprint`] is past `room`.
pub fn decode(pieces: Vec<Bytes>, room: u64) -> Result<Value, Unreadable> {
    let mut reader = Reader::new(pieces, room);
    let value = reader.value(Value::MAX_DEPTH)?;
    let is_all = reader.piece.is_empty() && reader.later.len() == 0;
    if is_all { Ok(value) } else { Err(Unreadable::Malformed) }
}

#[derive(Default)]
struct Writer {
    pieces: Vec<Bytes>,
    piece: Vec<u8>,
}

impl Writer {
    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.piece.push(NULL),
            Value::Bool(flag) => self.piece.push(if *flag { TRUE } else { FALSE }),
            Value::Int(number @ ..0) => self.head(NEGATIVE, !*number as u64),
            Value::Int(number) => self.head(UNSIGNED, *number as u64),
            Value::Unsigned(number) => self.head(UNSIGNED, *number),
            Value::Float(number) => {
                self.piece.push(FLOAT);
                self.piece.extend(number.to_be_bytes());
            }
            Value::Text(text) => self.string(TEXT, text.as_bytes()),
            Value::Bytes(bytes) if bytes.len() < LONG_BYTES => self.string(BYTES, bytes),
            Value::Bytes(bytes) => {
                self.head(BYTES, bytes.len() as u64);
                self.end_piece();
                self.pieces.push(bytes.clone());
            }
            Value::List(items) => {
                self.head(LIST, items.len() as u64);
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(entries) => {
                self.head(MAP, entries.len() as u64);
                for (key, value) in entries {
                    self.string(TEXT, key.as_bytes());
                    self.value(value);
                }
            }
        }
    }

    fn string(&mut self, kind: u8, bytes: &[u8]) {
        self.head(kind, bytes.len() as u64);
        self.piece.extend_from_slice(bytes);
    }

    fn head(&mut self, kind: u8, number: u64) {
        let (code, len) = match number {
            0..24 => (number as u8, 0),
            24..=0xFF => (24, 1),
            0x100..=0xFFFF => (25, 2),
            0x1_0000..=0xFFFF_FFFF => (26, 4),
            _ => (27, 8),
        };
        self.piece.push(kind << 5 | code);
        self.piece.extend_from_slice(&number.to_be_bytes()[8 - len..]);
    }

    fn end_piece(&mut self) {
        if !self.piece.is_empty() {
            self.pieces.push(std::mem::take(&mut self.piece).into());
        }
    }
}

/// What comes next in an encoding.
pub(crate) enum Item {
    Scalar(Value),
    List(u64),
    Map(u64),
    Tag(u64),
    Undefined,
}

/// Trusts nothing: no room is reserved for a count, which may be made up.
pub(crate) struct Reader {
    piece: Bytes,
    later: std::vec::IntoIter<Bytes>,
    room: u64,
}

impl Reader {
    pub fn new(pieces: Vec<Bytes>, room: u64) -> Self {
        Self { piece: Bytes::new(), later: pieces.into_iter(), room }
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    pub fn item(&mut self) -> Result<Item, Unreadable> {
        self.charge(32)?;
        let first = self.expect(1)?.get_u8();
        let number = match first & 31 {
            small @ 0..24 => small.into(),
            code @ 24..28 => {
                let len = 1 << (code - 24);
                self.expect(len)?.get_uint(len)
            }
            _ => return Err(Unreadable::Malformed),
        };
        let scalar = match (first >> 5, first) {
            (UNSIGNED, _) => number.into(),
            (NEGATIVE, _) => Value::Int(!i64::try_from(number).or(Err(Unreadable::Malformed))?),
            (BYTES, _) => Value::Bytes(match self.string(number)? {
                short if short.len() < LONG_BYTES => Bytes::copy_from_slice(&short),
                long => long,
            }),
            (TEXT, _) => {
                str::from_utf8(&self.string(number)?).or(Err(Unreadable::Malformed))?.into()
            }
            (LIST, _) => return Ok(Item::List(number)),
            (MAP, _) => return Ok(Item::Map(number)),
            (TAG, _) => return Ok(Item::Tag(number)),
            (_, UNDEFINED) => return Ok(Item::Undefined),
            (_, FALSE | TRUE) => Value::Bool(first == TRUE),
            (_, NULL) => Value::Null,
            (_, FLOAT) => Value::Float(f64::from_bits(number)),
            _ => return Err(Unreadable::Malformed),
        };
        Ok(Item::Scalar(scalar))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Unreadable> {
        match (self.item()?, depth.checked_sub(1)) {
            (Item::Scalar(value), _) => Ok(value),
            (Item::List(count), Some(depth)) => {
                (0..count).map(|_| self.value(depth)).collect::<Result<_, _>>().map(Value::List)
            }
            (Item::Map(count), Some(depth)) => {
                let entry = |_| match self.item()? {
                    Item::Scalar(Value::Text(key)) => Ok((key, self.value(depth)?)),
                    _ => Err(Unreadable::Malformed),
                };
                (0..count).map(entry).collect::<Result<Map, _>>().map(Value::Map)
            }
            _ => Err(Unreadable::Malformed),
        }
    }

    fn string(&mut self, len: u64) -> Result<Bytes, Unreadable> {
        let len = usize::try_from(len).or(Err(Unreadable::Malformed))?;
        let string = self.expect(len)?.split_to(len);
        self.charge(len as u64).map(|()| string)
    }

    /// The piece that has the next `len` bytes.
    fn expect(&mut self, len: usize) -> Result<&mut Bytes, Unreadable> {
        if self.piece.is_empty() && len > 0 {
            self.piece = self.later.next().unwrap_or_default();
        }
        if self.piece.len() < len { Err(Unreadable::Malformed) } else { Ok(&mut self.piece) }
    }

    pub fn charge(&mut self, bytes: u64) -> Result<(), Unreadable> {
        self.room = self.room.checked_sub(bytes).ok_or(Unreadable::TooLarge)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Bytes, Map, Unreadable, Value, decode, encode};

    fn read(bytes: &[u8]) -> Result<Value, Unreadable> {
        decode(vec![Bytes::copy_from_slice(bytes)], 1 << 20)
    }

    #[test]
    fn a_value_comes_back_bit_for_bit_and_long_bytes_are_not_copied() {
        let long = Bytes::from(vec![7; 70_000]);
        let mut items = vec![u64::MAX.into(), true.into(), Value::Null, "é".into(), "".into()];
        items.extend([i64::MIN, -25, -24, 23, 24, 255, 256, 1 << 16, 1 << 32].map(Value::Int));
        items.extend([-0.0, 5e-324, -f64::NAN].map(Value::Float));
        items.extend([Bytes::new(), long.clone(), long.slice(..9)].map(Value::Bytes));
        let value = Value::Map(Map::from([("all".into(), Value::List(items))]));

        let (pieces, size) = (encode(&value), value.footprint() as u64);
        assert_eq!(pieces[1].as_ptr(), long.as_ptr());
        assert_eq!(read(&pieces.concat()).as_ref(), Ok(&value));
        assert_eq!(decode(pieces.clone(), size - 1), Err(Unreadable::TooLarge));
        assert_eq!(decode(pieces, size), Ok(value));
    }

    #[test]
    fn it_is_what_other_readers_of_cbor_expect() {
        let value =
            Value::Map(Map::from([("a".into(), Value::List(vec![(-500).into(), 1.5.into()]))]));
        assert_eq!(encode(&value).concat(), b"\xa1\x61a\x82\x39\x01\xf3\xfb\x3f\xf8\0\0\0\0\0\0");
    }

    #[test]
    fn what_is_cut_short_made_up_or_endless_is_refused() {
        let huge_list = b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff";
        let others: [&[u8]; 7] =
            [b"", b"\x62a", b"\x61\xff", b"\x01\x01", b"\xa1\x01\x01", b"\xf7", huge_list];
        for bytes in others.into_iter().chain([&[0x81; 1000][..]]) {
            assert_eq!(read(bytes), Err(Unreadable::Malformed), "{bytes:x?}");
        }
    }
}
