//! Whether the run in a folder is the one that is being launched. It does no I/O.

use callbox_core::text::printable;
use callbox_core::{Map, Value};
use callbox_store::folder::{Identity, Manifest};

/// The facts of a launch that a checkpoint must agree with.
pub struct Launch<'a> {
    pub identity: &'a Identity,
    pub has_model: bool,
    pub ranks: u32,
    /// Whether a plugin keeps outputs on every rank.
    pub writes_on_every_rank: bool,
}

/// The warnings for resuming from `then`, or else why that is refused, to follow "DIR holds".
pub fn compare(
    then: &Manifest,
    is_finished: bool,
    now: &Launch<'_>,
) -> Result<Vec<String>, String> {
    if let Some(difference) = difference(then, now) {
        return Err(format!(
            "another run: {difference}; use a new folder, or set `resume` to \"never\" to move that run aside"
        ));
    }
    let (old, new) = (&then.identity, now.identity);
    let mut changed = changes(&old.hyperparameters, &new.hyperparameters);
    let is_shaping = |name: &String| old.shaping.contains(name) || new.shaping.contains(name);
    let mut reshaped: Vec<_> =
        changed.iter().filter(|(name, _)| is_shaping(name)).cloned().collect();
    // A run from before a detail was recorded is not different for lacking it.
    let mut details = changes(&old.details, &new.details);
    details.retain(|(name, _)| old.details.contains_key(name) && new.details.contains_key(name));
    reshaped.extend(details.clone());
    changed.extend(details);

    let list = |changes: Vec<(String, String)>| {
        changes.into_iter().map(|(_, text)| text).collect::<Vec<_>>().join(", ")
    };
    if is_finished && !reshaped.is_empty() {
        return Err(format!(
            "a finished run of another fit ({}), whose model would be the wrong one; put `{{fit}}` in \
             `dir` to give each fit a folder, or use a new folder",
            list(reshaped)
        ));
    }
    let mut warnings = Vec::new();
    if then.ranks != now.ranks {
        warnings.push(format!(
            "the run had {} ranks, so resuming on {} is not exact",
            then.ranks, now.ranks
        ));
    }
    if !changed.is_empty() {
        warnings
            .push(format!("hyperparameters have changed since the checkpoint: {}", list(changed)));
    }
    Ok(warnings)
}

fn difference(then: &Manifest, now: &Launch<'_>) -> Option<String> {
    let (old, new) = (&then.identity, now.identity);
    if old.key != new.key {
        return Some(format!("its `key` is {}, not {}", old.key, new.key));
    }
    if let (Some(old), Some(new)) = (&old.structure, &new.structure)
        && old != new
    {
        return Some(printable(&format!("its model is {old}, not {new}")));
    }
    if then.has_model != now.has_model {
        return Some(format!("it had {} trainer", if then.has_model { "a" } else { "no" }));
    }
    (then.ranks != now.ranks && now.writes_on_every_rank)
        .then(|| format!("a plugin wrote on {} ranks, not {}", then.ranks, now.ranks))
}

/// Each name whose value differs, and how to say so.
fn changes(old: &Map, new: &Map) -> Vec<(String, String)> {
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    let show = |value: Option<&Value>| value.map_or("unset".into(), Value::to_string);
    let describe = |name: &String| {
        let (from, to) = (show(old.get(name)), show(new.get(name)));
        (name.clone(), format!("{} from {from} to {to}", printable(name)))
    };
    names.filter(|name| old.get(*name) != new.get(*name)).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::{Launch, compare};
    use callbox_core::Map;
    use callbox_store::folder::{Identity, Manifest};

    fn map(entries: &[(&str, i32)]) -> Map {
        entries.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    }

    fn relaunch(
        is_finished: bool,
        hyperparameters: &[(&str, i32)],
        details: &[(&str, i32)],
    ) -> Result<Vec<String>, String> {
        let old = Identity {
            hyperparameters: map(&[("depth", 3), ("verbose", 0)]),
            shaping: vec!["depth".into()],
            details: map(&[("data", 1)]),
            ..Identity::default()
        };
        let new = Identity {
            hyperparameters: map(hyperparameters),
            details: map(details),
            ..Identity::default()
        };
        let now =
            Launch { identity: &new, has_model: false, ranks: 1, writes_on_every_rank: false };
        compare(&Manifest { identity: old, ranks: 1, ..Manifest::default() }, is_finished, &now)
    }

    #[test]
    fn a_finished_run_is_never_handed_back_for_another_fit() {
        let same = [("depth", 3), ("verbose", 0)];
        assert!(relaunch(true, &same, &[("data", 2)]).unwrap_err().contains("data from 1 to 2"));
        assert!(relaunch(true, &same[1..], &[]).unwrap_err().contains("`{fit}`"));
        assert_eq!(relaunch(true, &same, &[("weights", 5)]), Ok(Vec::new()));
    }

    #[test]
    fn any_other_change_is_a_warning() {
        for (is_finished, depth, verbose) in [(false, 4, 0), (true, 3, 1)] {
            let warnings = relaunch(is_finished, &[("depth", depth), ("verbose", verbose)], &[]);
            assert_eq!(warnings.unwrap().len(), 1);
        }
    }
}
