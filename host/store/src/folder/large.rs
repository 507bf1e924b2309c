//! The large values of the plugins' state, which are kept in binary beside the JSON that has the rest.
//!
//! The file is a line that gives its format, and then each value as CBOR. In the JSON,
//! `{"__large__": {"offset": 17, "bytes": 70000}}` says where a value is.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use callbox_core::pool::Pool;
use callbox_core::{IoContext, Map, Result, Value, cbor, packed};

use super::States;
use crate::storage::{BulkFile, Slot, Sum};

const HEADER: &[u8] = b"callbox values 1\n";
const TAG: &str = "__large__";
/// A value is large if its footprint is more than this.
const SMALL_BYTES: usize = 64 << 10;
/// How much of a plugin's state is shown to those who only look at a run.
pub const SHOWN_BYTES: u64 = 16 << 20;
/// This keeps a plugin from having a few bytes unpacked into all the job's memory.
const MOST_UNPACKED_BYTES: u64 = 2 << 30;

/// Writes the large values to a free slot, if there are any. Returns what is left for the JSON,
/// and the sum of any file.
pub fn write(states: &States, slot: &Slot) -> Result<(States, Option<Sum>)> {
    let (mut pieces, mut offset) = (Vec::new(), HEADER.len() as u64);
    let small = each_value(states, |value| {
        // A value that only looks like a reference goes there too, so that all in the JSON are real.
        if value.footprint() <= SMALL_BYTES && value.get(TAG).is_none() {
            return value.clone();
        }
        let encoded = cbor::encode(value);
        let len = encoded.iter().map(|piece| piece.len() as u64).sum::<u64>();
        pieces.extend(encoded);
        offset += len;
        let place =
            Map::from([("offset".into(), (offset - len).into()), ("bytes".into(), len.into())]);
        Map::from([(TAG.into(), place.into())]).into()
    });
    if pieces.is_empty() {
        return Ok((small, None));
    }
    let mut file = BufWriter::new(BulkFile::new(slot.open_to_append()?));
    let mut all = [HEADER].into_iter().chain(pieces.iter().map(|piece| &piece[..]));
    let written = all.try_for_each(|piece| file.write_all(piece));
    written.and_then(|()| file.flush()).to("write", &slot.path)?;
    Ok((small, Some(file.get_ref().sum())))
}

/// Puts the large values in the places of the references to them.
pub fn load(states: &mut States, path: &Path) -> Result {
    for value in states.values_mut().flat_map(Map::values_mut) {
        if let Some(place) = place(value) {
            *value = read(path, place).to("read", path)?;
        }
    }
    Ok(())
}

/// Loads and unpacks those that fit in what is shown. The others stay references, and so does one
/// that cannot be read, since a live run may have pruned its checkpoint by now.
pub fn load_shown(states: &mut States, path: &Path) {
    for state in states.values_mut() {
        let mut room = SHOWN_BYTES;
        for value in state.values_mut() {
            let Some(place @ (_, len)) = place(value).filter(|&(_, len)| len <= room) else {
                continue;
            };
            let (Ok(mut loaded), mut left) = (read(path, place), room) else { continue };
            let is_unpacked = packed::unpack(&mut loaded, &mut left);
            // One that proves too large has taken its time all the same.
            room = left.min(room - len);
            if is_unpacked {
                *value = loaded;
            }
        }
    }
}

/// Gives Python's long containers the form that short ones have.
pub fn unpack(states: &mut States) {
    let mut room = MOST_UNPACKED_BYTES;
    for value in states.values_mut().flat_map(Map::values_mut) {
        packed::unpack(value, &mut room);
    }
}

fn read(path: &Path, (offset, len): (u64, u64)) -> io::Result<Value> {
    let (mut file, mut header) = (File::open(path)?, [0; HEADER.len()]);
    file.read_exact(&mut header)?;
    if header != HEADER {
        return Err(invalid("it is not of a format that this callbox knows"));
    }
    if offset.saturating_add(len) > file.metadata()?.len() {
        return Err(invalid("it ends too soon"));
    }
    let encoded = Pool::default().reserve([len as usize].into_iter());
    let mut encoded = encoded.ok_or(ErrorKind::OutOfMemory)?;
    encoded.spaces().try_for_each(|space| file.read_exact_at(space, offset))?;
    cbor::decode(encoded.freeze(), u64::MAX).map_err(|_| invalid("a value is malformed"))
}

fn invalid(problem: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, problem)
}

fn each_value(states: &States, mut change: impl FnMut(&Value) -> Value) -> States {
    let mut changed =
        |state: &Map| state.iter().map(|(name, it)| (name.clone(), change(it))).collect();
    states.iter().map(|(plugin, state)| (plugin.clone(), changed(state))).collect()
}

/// The offset and the length that a reference gives.
fn place(value: &Value) -> Option<(u64, u64)> {
    let field = |name| match *value.get(TAG)?.get(name)? {
        Value::Int(number) => u64::try_from(number).ok(),
        _ => None,
    };
    field("offset").zip(field("bytes"))
}
