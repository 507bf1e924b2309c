//! Memory for a plugin's long byte strings, such as its weights and its state.
//!
//! The kernel takes longer to hand out new pages than a copy takes to fill them, and forty times
//! as long in a virtual machine that has given them back to its host. A plugin hands over about
//! the same amount each time, so a large block is kept for the next time.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

/// Enough for any array.
const ALIGNMENT: usize = 16;
const HUGE_PAGE: usize = 2 << 20;
/// The allocator already uses shorter blocks again.
const SHORTEST_KEPT: usize = 2 * HUGE_PAGE;
/// A kept block serves a length down to this part of its own.
const MOST_WASTE: usize = 4;

type Spares = Mutex<Vec<Vec<u8>>>;

/// Its spare blocks are freed with its last clone, and the kernel may take their pages before that.
#[derive(Clone, Default)]
pub struct Pool(Arc<Spares>);

/// Room for some byte strings, in one block that lasts as long as any of them.
pub struct Strings {
    block: Block,
    places: Vec<Range<usize>>,
}

struct Block {
    memory: Vec<u8>,
    home: Weak<Spares>,
}

impl Pool {
    /// `None` if there is not that much memory.
    pub fn reserve(&self, lengths: impl Iterator<Item = usize> + Clone) -> Option<Strings> {
        let padded = |len: usize| len.next_multiple_of(ALIGNMENT);
        let total = lengths.clone().map(padded).sum::<usize>() + ALIGNMENT;
        let memory = self.take_spare(total).or_else(|| allocate(total))?;
        let mut next = memory.as_ptr().align_offset(ALIGNMENT);
        let place = |len| {
            let start = next;
            next += padded(len);
            start..start + len
        };
        let places = lengths.map(place).collect();
        Some(Strings { block: Block { memory, home: Arc::downgrade(&self.0) }, places })
    }

    fn take_spare(&self, len: usize) -> Option<Vec<u8>> {
        let mut spares = self.0.try_lock().ok().filter(|_| len >= SHORTEST_KEPT)?;
        spares.sort_by_key(Vec::len);
        let too_short = spares.partition_point(|spare| spare.len() < len);
        if spares.get(too_short).is_some_and(|spare| spare.len() / MOST_WASTE <= len) {
            return Some(spares.remove(too_short));
        }
        // The plugin's values have probably outgrown these.
        spares.drain(..too_short);
        None
    }
}

impl Strings {
    /// The caller must fill each, since it may hold what the plugin handed over before.
    pub fn spaces(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let (mut rest, mut passed) = (&mut self.block.memory[..], 0);
        self.places.iter().filter_map(move |place| {
            let skipped = place.start - passed;
            let space = rest.split_off_mut(..place.end - passed)?;
            passed = place.end;
            Some(&mut space[skipped..])
        })
    }

    pub fn freeze(self) -> Vec<Bytes> {
        let all = Bytes::from_owner(self.block);
        self.places.into_iter().map(|place| all.slice(place)).collect()
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.memory
    }
}

impl Drop for Block {
    /// It never waits for the lock, which a fork may have copied while another thread held it.
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade().filter(|_| self.memory.len() >= SHORTEST_KEPT)
            && let Ok(mut spares) = home.try_lock()
        {
            advise(&mut self.memory, libc::MADV_FREE);
            spares.push(std::mem::take(&mut self.memory));
        }
    }
}

fn allocate(len: usize) -> Option<Vec<u8>> {
    // A history is a little longer at each checkpoint, and pages cost nothing until they are used.
    let slack = if len >= SHORTEST_KEPT { len / 8 } else { 0 };
    #[cfg_attr(not(target_os = "linux"), expect(unused_mut))]
    let mut memory = bytemuck::try_zeroed_vec(len.checked_add(slack)?).ok()?;
    #[cfg(target_os = "linux")]
    advise(&mut memory, libc::MADV_HUGEPAGE);
    Some(memory)
}

/// Gives the kernel advice about the whole huge pages in some memory.
fn advise(memory: &mut [u8], advice: libc::c_int) {
    let skipped = memory.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = memory.get_mut(skipped..).filter(|rest| rest.len() >= HUGE_PAGE) {
        let len = aligned.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the pages are ours. At most they become zeros, and only until they are next
        // written, which is before they are next read.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), len, advice) };
    }
}

#[cfg(test)]
mod tests {
    use super::{Bytes, Pool};

    const MIB: usize = 1 << 20;

    fn filled(pool: &Pool, lengths: &[usize]) -> Vec<Bytes> {
        let mut strings = pool.reserve(lengths.iter().copied()).unwrap();
        strings.spaces().zip(1..).for_each(|(space, number)| space.fill(number));
        strings.freeze()
    }

    fn spare_mebibytes(pool: &Pool) -> Vec<usize> {
        pool.0.lock().unwrap().iter().map(|spare| spare.len() / MIB).collect()
    }

    #[test]
    fn strings_are_aligned_and_apart() {
        let strings = filled(&Pool::default(), &[3, 0, 17, 1]);
        assert_eq!(strings, [vec![1; 3], vec![], vec![3; 17], vec![4]]);
        assert!([0, 2, 3].iter().all(|&at| strings[at].as_ptr().addr().is_multiple_of(16)));
    }

    #[test]
    fn a_block_is_used_again_only_once_its_last_string_has_gone() {
        let pool = Pool::default();
        let kept = filled(&pool, &[8 * MIB, 5]).remove(1);
        let second = filled(&pool, &[8 * MIB])[0].as_ptr();
        let grown = filled(&pool, &[8 * MIB + 99_999]).remove(0);
        assert_eq!((grown.as_ptr(), &kept[..]), (second, &[2; 5][..]));
        assert!(grown == vec![1; 8 * MIB + 99_999]);
    }

    #[test]
    fn blocks_that_are_outgrown_go_and_a_long_one_is_left_for_long_strings() {
        let pool = Pool::default();
        for (mebibytes, spares) in [(8, &[9][..]), (32, &[36]), (1, &[36]), (8, &[36, 9])] {
            drop(pool.reserve([mebibytes * MIB].into_iter()));
            assert_eq!(spare_mebibytes(&pool), spares);
        }
    }
}
