//! Whether a checkpoint goes to the background, when the config leaves that to the host.

use callbox_core::process::{host_name, spare_memory};
use callbox_core::{Communicator, Result};
use serde::{Deserialize, Serialize};

/// A state up to this size is written so soon that a second thread gains little.
const SMALL_BYTES: u64 = 16_000_000;
/// The first copy may take one part in this many of the spare memory.
const MARGIN: u64 = 3;

/// What one rank knows of the checkpoint that is about to be taken.
#[derive(Clone, Copy)]
pub struct Prospect {
    /// The size of its part.
    pub bytes: u64,
    /// Whether the ranks share the writing of the state evenly, whoever's folder it ends up in.
    pub is_sharded: bool,
    /// Whether the last checkpoint went to the background.
    pub has_copied: bool,
}

#[derive(Serialize, Deserialize)]
struct Machine {
    name: String,
    spare: Option<u64>,
}

/// Whether the state is large, and a copy of it fits on every machine. Every rank must call it at
/// once, and all get the same answer.
pub fn pays(prospect: Result<Prospect>, group: &Communicator) -> Result<bool> {
    let mut own = None;
    let mut sizes = group.all_gather("size", prospect.map(|it| own.insert(it).bytes))?;
    let total: u64 = sizes.iter().sum();
    let Some(own) = own.filter(|_| total > SMALL_BYTES) else { return Ok(false) };
    if own.is_sharded {
        sizes.fill(total / u64::from(group.count));
    }
    let machine = Machine { name: host_name(), spare: spare_memory() };
    Ok(fits(&sizes, &group.all_gather("memory", Ok(machine))?, own.has_copied))
}

/// Both lists go by rank. A trainer may keep its last copy for the next, which then counts as used
/// memory, so the margin is asked for only before the first.
fn fits(sizes: &[u64], machines: &[Machine], has_copied: bool) -> bool {
    let margin = if has_copied { 1 } else { MARGIN };
    let mut needs = std::collections::BTreeMap::<_, u64>::new();
    for (size, machine) in sizes.iter().zip(machines) {
        *needs.entry(&machine.name).or_default() += size;
    }
    machines.iter().all(|it| it.spare.is_some_and(|spare| needs[&it.name] <= spare / margin))
}

#[cfg(test)]
mod tests {
    use super::Machine;

    fn fits(ranks: &[(u64, &str, Option<u64>)], has_copied: bool) -> bool {
        let machine =
            |&(size, name, spare): &(_, &str, _)| (size, Machine { name: name.into(), spare });
        let (sizes, machines): (Vec<u64>, Vec<_>) = ranks.iter().map(machine).unzip();
        super::fits(&sizes, &machines, has_copied)
    }

    #[test]
    fn the_first_copy_needs_a_margin_and_later_ones_only_room() {
        assert!(fits(&[(10, "a", Some(30))], false) && !fits(&[(10, "a", Some(29))], false));
        assert!(fits(&[(10, "a", Some(10))], true) && !fits(&[(10, "a", Some(9))], true));
        assert!(!fits(&[(10, "a", None)], true));
    }

    #[test]
    fn ranks_on_one_machine_share_its_memory_and_the_fullest_machine_decides() {
        assert!(fits(&[(10, "a", Some(30)), (10, "b", Some(30))], false));
        assert!(!fits(&[(10, "a", Some(30)), (10, "a", Some(30))], false));
        assert!(!fits(&[(10, "a", Some(99)), (10, "b", Some(20))], false));
    }
}
