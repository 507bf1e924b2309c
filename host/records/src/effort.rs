//! How much compression some bytes are worth.
//!
//! Deflate spends most of its time looking for repeats, and is slowest where there are none, as in
//! images, embeddings and token ids. Estimating what it would save takes a small part of that time.

/// A step is left out if it looks like saving less than this share of the result.
const LEAST_SAVING: f64 = 0.035;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Effort {
    /// Copy the bytes as they are.
    Store,
    /// Give common bytes shorter codes.
    Huffman,
    /// Also replace repeats.
    Full,
}

impl Effort {
    pub fn for_bytes(bytes: &[u8]) -> Self {
        let len = bytes.len() as f64;
        let Some(repeats) = repeats(bytes, (LEAST_SAVING * len) as usize) else {
            return Self::Full;
        };
        let (repeats, coded) = (repeats as f64, coded_len(bytes));
        if repeats > LEAST_SAVING * coded {
            Self::Full
        } else if len - coded + repeats > LEAST_SAVING / 2.0 * len {
            Self::Huffman
        } else {
            Self::Store
        }
    }
}

/// How many bytes start a run of four that was seen lately, which is about how many a search for
/// repeats would save. `None` as soon as there are more than `most`.
fn repeats(bytes: &[u8], most: usize) -> Option<usize> {
    let (mut seen, mut count) = (vec![0_u32; 1 << 15], 0);
    for window in bytes.windows(8).step_by(4) {
        let eight = u64::from_le_bytes(*window.first_chunk()?);
        let runs = [0, 8, 16, 24].map(|shift| (eight >> shift) as u32);
        let slots = runs.map(|run| (run.wrapping_mul(0x9e37_79b1) >> 17) as usize);
        // Looking all four up before any is stored lets the CPU overlap them.
        count += runs.iter().zip(slots).filter(|&(&run, slot)| seen[slot] == run).count();
        runs.into_iter().zip(slots).for_each(|(run, slot)| seen[slot] = run);
        if count > most {
            return None;
        }
    }
    Some(count)
}

/// About how many bytes Huffman codes would take: the entropy.
fn coded_len(bytes: &[u8]) -> f64 {
    // Deflate chooses new codes about this often.
    const PIECE_BYTES: usize = 16 << 10;
    let bits = |piece: &[u8]| -> f64 {
        let mut counts = [0_u32; 256];
        for &eight in piece.as_chunks::<8>().0 {
            let eight = u64::from_le_bytes(eight);
            (0..8).for_each(|byte| counts[usize::from((eight >> (8 * byte)) as u8)] += 1);
        }
        let counts = counts.into_iter().filter(|&count| count > 0).map(f64::from);
        counts.map(|count| count * (piece.len() as f64 / count).log2()).sum()
    };
    bytes.chunks(PIECE_BYTES).map(bits).sum::<f64>() / 8.0
}

#[cfg(test)]
mod tests {
    use super::Effort;

    fn noise(len: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(0);
        (0..len).map(|_| random.u8(..)).collect()
    }

    #[test]
    fn noise_is_stored() {
        assert_eq!(Effort::for_bytes(&noise(1 << 17)), Effort::Store);
    }

    #[test]
    fn uneven_bytes_get_codes() {
        let mut bytes = noise(1 << 17);
        bytes.iter_mut().step_by(4).for_each(|byte| *byte &= 0x0f);
        assert_eq!(Effort::for_bytes(&bytes), Effort::Huffman);
    }

    #[test]
    fn noise_that_repeats_is_searched() {
        for period in [1, 1_000, 4_096, 32_000] {
            let bytes = noise(period).repeat(130_000 / period);
            assert_eq!(Effort::for_bytes(&bytes), Effort::Full, "{period}");
        }
    }
}
