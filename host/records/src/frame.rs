//! A frame is a length, its checksum, the payload and its checksum, all little-endian.

use callbox_core::data::{Frames, Splice};
use crc_fast::{CrcAlgorithm, Digest};

pub const HEADER_BYTES: usize = 12;
pub const FOOTER_BYTES: usize = 4;

/// glibc copies more than this with `rep movsb`, which crawls on AMD when the two ends are a few
/// bytes apart within a page, as a header puts them.
const COPY_BYTES: usize = 2 << 10;

/// Up to this length, which takes in every header, `crc32c` is as fast as `crc-fast`.
const SHORT_BYTES: usize = 64;

pub fn checksum(bytes: &[u8]) -> [u8; 4] {
    if bytes.len() <= SHORT_BYTES {
        return mask(crc32c::crc32c(bytes));
    }
    mask(crc_fast::crc32_iscsi(bytes))
}

fn mask(crc: u32) -> [u8; 4] {
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The length in a header, if its checksum is right.
pub fn parse_header(header: &[u8]) -> Option<u64> {
    let (len, rest) = header.split_first_chunk()?;
    rest.starts_with(&checksum(len)).then(|| u64::from_le_bytes(*len))
}

/// Frames each payload in `buffer`. `None` unless the lengths and the splices add up.
pub fn frame(
    mut buffer: Vec<u8>,
    payloads: &[u8],
    lengths: &[u32],
    splices: Vec<Splice>,
) -> Option<Frames> {
    buffer.clear();
    buffer.reserve(payloads.len() + lengths.len() * (HEADER_BYTES + FOOTER_BYTES));
    let mut frames = Frames::new(buffer);
    let (mut splices, mut at) = (splices.into_iter().peekable(), 0);
    for &len in lengths {
        let header = u64::from(len).to_le_bytes();
        frames.own.extend_from_slice(&header);
        frames.own.extend_from_slice(&checksum(&header));
        let (mut left, mut digest) = (len as usize, None);
        while let Some((place, data)) = splices.next_if(|(place, _)| *place < at + left) {
            let before = payloads.get(at..place)?;
            (at, left) = (place, left.checked_sub(before.len() + data.len())?);
            let digest = digest.get_or_insert_with(|| Digest::new(CrcAlgorithm::Crc32Iscsi));
            digest.update(before);
            digest.update(&data);
            copy(&mut frames.own, before);
            frames.splices.push((frames.own.len(), data));
        }
        let rest = payloads.get(at..at + left)?;
        at += left;
        copy(&mut frames.own, rest);
        frames.own.extend_from_slice(&match &mut digest {
            None => checksum(rest),
            Some(digest) => {
                digest.update(rest);
                mask(digest.finalize() as u32)
            }
        });
    }
    (at == payloads.len() && splices.next().is_none()).then_some(frames)
}

/// As [`frame`] without splices, but it leaves the checksums to [`add_checksums`].
pub fn lay_out(mut buffer: Vec<u8>, mut payloads: &[u8], lengths: &[u32]) -> Option<Frames> {
    buffer.clear();
    buffer.reserve(payloads.len() + lengths.len() * (HEADER_BYTES + FOOTER_BYTES));
    for &len in lengths {
        buffer.extend_from_slice(&u128::from(len).to_le_bytes()[..HEADER_BYTES]);
        copy(&mut buffer, payloads.split_off(..len as usize)?);
        buffer.extend_from_slice(&[0; FOOTER_BYTES]);
    }
    payloads.is_empty().then(|| Frames { lacks_checksums: true, ..Frames::new(buffer) })
}

/// Completes the frames, if they came from [`lay_out`].
pub fn add_checksums(frames: &mut Frames) {
    if !std::mem::take(&mut frames.lacks_checksums) {
        return;
    }
    let mut rest = &mut frames.own[..];
    while let Some((len, after)) = rest.split_first_chunk_mut::<8>() {
        let (sum, after) = after.split_at_mut(HEADER_BYTES - len.len());
        let (payload, after) = after.split_at_mut(u64::from_le_bytes(*len) as usize);
        let (footer, after) = after.split_at_mut(FOOTER_BYTES);
        sum.copy_from_slice(&checksum(len));
        footer.copy_from_slice(&checksum(payload));
        rest = after;
    }
}

fn copy(buffer: &mut Vec<u8>, bytes: &[u8]) {
    bytes.chunks(COPY_BYTES).for_each(|piece| buffer.extend_from_slice(piece));
}

#[cfg(test)]
mod tests {
    use super::{add_checksums, checksum, frame, lay_out, mask};

    fn framed(payloads: &str, lengths: &[u32], splices: &[(usize, &str)]) -> Option<Vec<u8>> {
        let splices = splices.iter().map(|&(at, data)| (at, data.to_owned().into())).collect();
        Some(frame(Vec::new(), payloads.as_bytes(), lengths, splices)?.pieces().concat())
    }

    #[test]
    fn long_checksums_agree_with_the_crc32c_crate() {
        let bytes: Vec<_> = (0..200_000_u32).map(|n| (n.wrapping_mul(n) >> 7) as u8).collect();
        for len in (0..2_000).chain([65_537, 199_000]) {
            let piece = &bytes[len % 64..][..len];
            assert_eq!(checksum(piece), mask(crc32c::crc32c(piece)), "{len}");
        }
    }

    #[test]
    fn splices_give_the_same_frames() {
        let plain = framed("abcdef", &[3, 0, 3], &[]);
        assert!(plain.is_some());
        assert_eq!(framed("bf", &[3, 0, 3], &[(0, "a"), (1, "c"), (1, "de")]), plain);
    }

    #[test]
    fn checksums_that_are_added_later_give_the_same_frames() {
        let mut frames = lay_out(Vec::new(), b"abcdef", &[3, 0, 3]).unwrap();
        add_checksums(&mut frames);
        assert_eq!(Some(frames.own), framed("abcdef", &[3, 0, 3], &[]));
        assert!([1, 3].iter().all(|&len| lay_out(Vec::new(), b"ab", &[len]).is_none()));
    }

    #[test]
    fn a_misplaced_splice_is_refused() {
        assert_eq!(framed("ab", &[4], &[(1, "x"), (0, "y")]), None, "out of order");
        assert_eq!(framed("ab", &[2, 2], &[(1, "xy")]), None, "across two records");
        assert_eq!(framed("ab", &[9], &[(3, "x")]), None, "past the payloads");
        assert_eq!(framed("ab", &[2], &[(2, "x")]), None, "after the last record");
    }
}
