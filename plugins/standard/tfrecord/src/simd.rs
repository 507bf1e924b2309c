//! Varints four at a time, for values that take up to four bytes, as token ids do.
//!
//! It exists only in Wasm, so its tests are in `tests/python/test_tfrecord.py`.

use std::arch::wasm32::*;

/// Writes 16 values and returns their length. `None` if there are fewer, or one is too large.
#[inline(always)]
pub fn short_varints(out: &mut [u8], values: &[i64]) -> Option<usize> {
    let (out, values) = (out.first_chunk_mut::<64>()?, values.first_chunk::<16>()?);
    let pairs: [_; 8] = std::array::from_fn(|at| i64x2(values[2 * at], values[2 * at + 1]));
    if v128_any_true(u64x2_shr(pairs.into_iter().reduce(|a, b| v128_or(a, b))?, 28)) {
        return None;
    }
    let mut len = 0;
    for [low, high] in pairs.as_chunks().0 {
        let (bytes, count) = encode(i32x4_shuffle::<0, 2, 4, 6>(*low, *high));
        let halves = [u64x2_extract_lane::<0>(bytes), u64x2_extract_lane::<1>(bytes)];
        out[len..][..16].copy_from_slice(halves.map(u64::to_le_bytes).as_flattened());
        len += count;
    }
    Some(len)
}

/// Four varints end to end, and their length.
#[inline(always)]
fn encode(mut bits: v128) -> (v128, usize) {
    // Adding a value's upper bits to it moves them up by one, which frees the top of each byte.
    for below in [0x7f, 0x7fff, 0x7f_ffff] {
        bits = i32x4_add(bits, v128_andnot(bits, u32x4_splat(below)));
    }
    let later = v128_or(u32x4_shr(bits, 8), v128_or(u32x4_shr(bits, 16), u32x4_shr(bits, 24)));
    let goes_on = u8x16_ne(later, u8x16_splat(0));
    bits = v128_or(bits, v128_and(goes_on, u8x16_splat(0x80)));
    let mask = u8x16_bitmask(goes_on);
    let [low, high] = SQUEEZES[index(mask)];
    (u8x16_swizzle(bits, u64x2(low, high)), 4 + mask.count_ones() as usize)
}

/// Each value's four bits of the mask are 0, 1, 3 or 7, which two bits can tell apart.
const fn index(mask: u16) -> usize {
    let codes = (mask ^ mask >> 2) & 0x3333;
    (codes | codes >> 6) as u8 as usize
}

/// For each combination of four lengths, the places of the bytes that are in use.
static SQUEEZES: [[u64; 2]; 256] = {
    let (mut table, mut lengths) = ([[0; 2]; 256], 0);
    while lengths < 256 {
        let (mut places, mut count, mut mask, mut place) = (0_u128, 0, 0, 0);
        while place < 16 {
            let last = lengths >> (place / 4 * 2) & 3;
            if place % 4 <= last {
                places |= (place as u128) << (8 * count);
                count += 1;
            }
            mask |= ((place % 4 < last) as u16) << place;
            place += 1;
        }
        table[index(mask)] = [places as u64, (places >> 64) as u64];
        lengths += 1;
    }
    table
};
