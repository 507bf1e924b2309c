//! What the journal already says about one folder, since the last checkpoint.
//!
//! A resume goes back to the checkpoint, so only the first change to a name needs an entry, and a
//! name that comes and goes needs none. That bounds the journal by the plugin's own quota.

use std::collections::{BTreeMap, BTreeSet};

use callbox_core::Name;

#[derive(Default)]
pub struct Changes {
    /// Each with the number of its entry, and the highest folder that was made for it.
    created: BTreeMap<Name, (u64, Option<Name>)>,
    made: BTreeSet<Name>,
    displaced: BTreeSet<Name>,
    grown: BTreeSet<Name>,
}

impl Changes {
    /// Whether undoing the journal already puts all of `name` back, whatever happens to it now.
    pub fn covers(&self, name: &Name) -> bool {
        name.ancestors()
            .any(|above| self.created.contains_key(&above) || self.displaced.contains(&above))
    }

    /// Whether the journal has an entry for `name` itself.
    pub fn has_entry(&self, name: &Name) -> bool {
        self.created.contains_key(name) || self.displaced.contains(name)
    }

    /// Whether removing `name` takes nothing that a resume would need back.
    pub fn can_discard(&self, name: &Name) -> bool {
        self.covers(name) || name.ancestors().any(|above| self.made.contains(&above))
    }

    pub fn note_created(&mut self, name: &Name, made: Option<Name>, entry: u64) {
        self.made.extend(made.clone());
        self.created.insert(name.clone(), (entry, made));
    }

    /// The entries for what was inside `name` stay in the journal for good, since a resume brings
    /// the folder back with all of that in it. What is put there later gets entries of its own.
    pub fn note_displaced(&mut self, name: &Name) {
        self.created.extract_if(name.inside(), |_, _| true).for_each(drop);
        self.displaced.extract_if(name.inside(), |_| true).for_each(drop);
        self.displaced.insert(name.clone());
    }

    /// Notes that a log is opened, and says whether that needs an entry.
    pub fn note_growing(&mut self, name: &Name) -> bool {
        !self.covers(name) && self.grown.insert(name.clone())
    }

    /// Notes that `name` now holds bytes from before the checkpoint, which a resume will need.
    pub fn uncover(&mut self, name: &Name) {
        self.created.remove(name);
        self.displaced.remove(name);
    }

    /// Notes that `name` is gone, and returns the entries that have nothing left to undo.
    pub fn cancel(&mut self, name: &Name) -> Vec<u64> {
        let inside = self.created.range(name.inside());
        let is_void = |(_, (_, made)): &(&Name, &(u64, Option<Name>))| {
            made.as_ref().is_none_or(|made| made.is_within(name))
        };
        let void = self.created.get_key_value(name).into_iter().chain(inside).filter(is_void);
        let void: Vec<_> = void.map(|(created, _)| created.clone()).collect();
        let mut entries = Vec::new();
        for (entry, made) in void.iter().filter_map(|created| self.created.remove(created)) {
            entries.push(entry);
            if let Some(made) = made {
                self.made.remove(&made);
            }
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::Changes;
    use callbox_core::Name;

    fn name(path: &str) -> Name {
        Name::entry(path).unwrap()
    }

    #[test]
    fn what_comes_and_goes_leaves_no_entry() {
        let mut changes = Changes::default();
        changes.note_created(&name("tmp/a"), Some(name("tmp")), 0);
        changes.note_created(&name("tmp/b"), None, 1);
        assert!(changes.cancel(&name("tmp/a")).is_empty(), "its entry also removes the folder");
        assert_eq!(changes.cancel(&name("tmp/b")), [1]);
        assert!(changes.can_discard(&name("tmp")));
        assert_eq!(changes.cancel(&name("tmp")), [0]);
        assert!(!changes.can_discard(&name("tmp")));
    }

    #[test]
    fn an_entry_stays_if_the_journal_holds_a_copy_of_what_it_made() {
        let mut changes = Changes::default();
        changes.note_created(&name("logs/new"), None, 0);
        changes.note_displaced(&name("logs"));
        assert!(changes.covers(&name("logs/other")));
        assert!(changes.cancel(&name("logs")).is_empty());

        assert!(!changes.has_entry(&name("logs/new")));
        changes.note_created(&name("logs/new"), Some(name("logs")), 2);
        assert_eq!(changes.cancel(&name("logs")), [2]);
    }

    #[test]
    fn a_log_needs_one_entry_however_often_it_is_opened() {
        let mut changes = Changes::default();
        assert_eq!([(); 2].map(|()| changes.note_growing(&name("log"))), [true, false]);
    }
}
