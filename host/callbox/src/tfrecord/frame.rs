//! A frame is a length, its checksum, the payload and its checksum, all little-endian.

pub const HEADER_BYTES: usize = 12;
pub const FOOTER_BYTES: usize = 4;

/// glibc copies more than this with `rep movsb`, which crawls on AMD when the two ends are a few
/// bytes apart within a page, as a header puts them.
const COPY_BYTES: usize = 2 << 10;

pub fn checksum(bytes: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The length in a header, if its checksum is right.
pub fn parse_header(header: &[u8]) -> Option<u64> {
    let (len, rest) = header.split_first_chunk()?;
    rest.starts_with(&checksum(len)).then(|| u64::from_le_bytes(*len))
}

/// Appends a frame for each payload. `None` unless the lengths add up.
pub fn frame_all(out: &mut Vec<u8>, mut payloads: &[u8], lengths: &[u32]) -> Option<()> {
    out.reserve(payloads.len() + lengths.len() * (HEADER_BYTES + FOOTER_BYTES));
    for &len in lengths {
        let payload = payloads.split_off(..len as usize)?;
        let len = u64::from(len).to_le_bytes();
        out.extend_from_slice(&len);
        out.extend_from_slice(&checksum(&len));
        payload.chunks(COPY_BYTES).for_each(|piece| out.extend_from_slice(piece));
        out.extend_from_slice(&checksum(payload));
    }
    payloads.is_empty().then_some(())
}
