//! Whether the run in a folder is the one that is being launched. It does no I/O.

use callbox_core::text::printable;
use callbox_core::{Map, Value};
use callbox_store::folder::{Identity, Manifest};

/// A message names no more changes than this.
const MOST_SHOWN: usize = 6;

/// The facts of a launch that a checkpoint must agree with.
pub struct Launch<'a> {
    pub identity: &'a Identity,
    /// See [`callbox_core::Options::adjustable`].
    pub adjustable: &'a [String],
    /// Whether the user has asked to go on whatever has changed.
    pub is_anyway: bool,
    pub has_model: bool,
    pub ranks: u32,
    /// Whether a plugin keeps outputs on every rank.
    pub writes_on_every_rank: bool,
}

/// How a launch that may resume a run differs from the one that wrote its checkpoint.
#[derive(Debug, Default, PartialEq)]
pub struct Differences {
    /// The names of the hyperparameters, and the paths of the details, that have changed.
    pub changed: Vec<String>,
    pub warnings: Vec<String>,
}

/// What a change does to the model.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    Incidental,
    /// A finished run's model would be the wrong one, but an unfinished run can go on with it.
    Adjusting,
    Reshaping,
}

struct Change {
    name: String,
    text: String,
    weight: Weight,
}

/// The error says why resuming from `then` is refused, in words that follow "DIR holds".
pub fn compare(
    then: &Manifest,
    is_finished: bool,
    now: &Launch<'_>,
) -> Result<Differences, String> {
    if let Some(difference) = other_run(then, now) {
        return Err(format!(
            "another run: {difference}; use a new folder, or set `resume` to \"never\" to move that run aside"
        ));
    }
    let changes = all_changes(then, now);
    let least = if is_finished { Weight::Adjusting } else { Weight::Reshaping };
    let refused = Vec::from_iter(changes.iter().filter(|change| change.weight >= least));
    if !refused.is_empty() && !now.is_anyway {
        let (condition, harm) = match is_finished {
            true => ("a finished", "whose model would be the wrong one"),
            false => ("an unfinished", "and going on from it would mix the two"),
        };
        return Err(format!(
            "{condition} run of another fit ({}), {harm}; put `{{fit}}` in `dir` to give each fit a \
             folder, or use a new folder, or set `resume` to \"anyway\" to go on from that run",
            list(&refused)
        ));
    }
    let mut warnings = Vec::new();
    if then.ranks != now.ranks {
        warnings.push(format!(
            "the run had {} ranks, so resuming on {} is not exact",
            then.ranks, now.ranks
        ));
    }
    if !changes.is_empty() {
        let list = list(&Vec::from_iter(&changes));
        warnings.push(format!("the launch has changed since the checkpoint: {list}"));
    }
    Ok(Differences { changed: changes.into_iter().map(|change| change.name).collect(), warnings })
}

fn other_run(then: &Manifest, now: &Launch<'_>) -> Option<String> {
    let (old, new) = (&then.identity, now.identity);
    if old.key != new.key {
        return Some(format!("its `key` is {}, not {}", old.key, new.key));
    }
    if let (Some(old), Some(new)) = (&old.structure, &new.structure)
        && old != new
    {
        // A digest of shapes says little, and a changed setting is the usual cause.
        let changes = all_changes(then, now);
        let causes = Vec::from_iter(changes.iter().filter(|it| it.weight == Weight::Reshaping));
        let causes = match causes[..] {
            [] => String::new(),
            _ => format!(", and the launch has changed: {}", list(&causes)),
        };
        return Some(printable(&format!("its model is {old}, not {new}{causes}")));
    }
    if then.has_model != now.has_model {
        return Some(format!("it had {} trainer", if then.has_model { "a" } else { "no" }));
    }
    (then.ranks != now.ranks && now.writes_on_every_rank)
        .then(|| format!("a plugin wrote on {} ranks, not {}", then.ranks, now.ranks))
}

/// The weightiest first.
fn all_changes(then: &Manifest, now: &Launch<'_>) -> Vec<Change> {
    let (old, new) = (&then.identity, now.identity);
    // Either launch may know better: the user can exclude a name, and a release can add one.
    let shapes = |it: &Identity, name: &String| {
        it.shaping.contains(name) || !it.hyperparameters.contains_key(name)
    };
    let mut all = changes(&old.hyperparameters, &new.hyperparameters, |name| {
        match (shapes(old, name) && shapes(new, name), now.adjustable.contains(name)) {
            (false, _) => Weight::Incidental,
            (true, true) => Weight::Adjusting,
            (true, false) => Weight::Reshaping,
        }
    });
    all.extend(changed_details(&old.details, &new.details, Weight::Reshaping));
    if then.ranks == now.ranks {
        all.extend(changed_details(&old.loose_details, &new.loose_details, Weight::Adjusting));
    } else {
        // Each rank's share of the data and of a batch follows from the number of ranks.
        let is_share = |name: &str| ["data", "batch", "accumul"].iter().any(|it| name.contains(it));
        let shares =
            all.iter_mut().filter(|it| it.weight == Weight::Reshaping && is_share(&it.name));
        shares.for_each(|change| change.weight = Weight::Adjusting);
    }
    all.sort_by_key(|change| std::cmp::Reverse(change.weight as u8));
    all
}

/// A run from before a detail was recorded, or was recorded in parts, is not different for that.
fn changed_details(old: &Map, new: &Map, weight: Weight) -> Vec<Change> {
    let both = old.iter().filter_map(|(name, then)| Some((name, then, new.get(name)?)));
    both.flat_map(|(name, then, now)| match (then, now) {
        (Value::Map(then), Value::Map(now)) => changes(then, now, |_| weight),
        (Value::Map(_), _) | (_, Value::Map(_)) => Vec::new(),
        _ => Vec::from_iter(change(name, Some(then), Some(now), weight)),
    })
    .collect()
}

fn changes(old: &Map, new: &Map, weigh: impl Fn(&String) -> Weight) -> Vec<Change> {
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    names.filter_map(|name| change(name, old.get(name), new.get(name), weigh(name))).collect()
}

fn change(name: &str, old: Option<&Value>, new: Option<&Value>, weight: Weight) -> Option<Change> {
    let show = |value: Option<&Value>| value.map_or("unset".into(), Value::to_string);
    let (from, to) = (show(old), show(new));
    // The texts are compared too, since a NaN is not equal to itself.
    if old == new || from == to {
        return None;
    }
    let text = match from.contains('#') || to.contains('#') {
        true => format!("other `{name}`"),
        false => format!("`{name}` from {from} to {to}"),
    };
    Some(Change { name: name.into(), text: printable(&text), weight })
}

fn list(changes: &[&Change]) -> String {
    let shown = Vec::from_iter(changes.iter().take(MOST_SHOWN).map(|change| change.text.as_str()));
    match changes.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use callbox_core::{Map, Value};
    use callbox_store::folder::{Identity, Manifest};

    use super::{Differences, Launch, compare};

    fn map<const N: usize>(entries: [(&str, Value); N]) -> Map {
        entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn stored() -> Identity {
        let nan = f64::NAN.into();
        let values = [("depth", 3.into()), ("lr", 1.into()), ("log", 0.into()), ("missing", nan)];
        Identity {
            hyperparameters: map(values),
            shaping: ["depth", "lr", "missing"].map(String::from).into(),
            details: map([("data", map([("data.x", "#1".into())]).into())]),
            loose_details: map([("model", map([("Net.forward", "#1".into())]).into())]),
            ..Identity::default()
        }
    }

    /// The verdicts on an unfinished run and on a finished one.
    fn relaunch(
        ranks: u32,
        is_anyway: bool,
        edit: impl Fn(&mut Identity),
    ) -> [Result<Differences, String>; 2] {
        let (then, mut identity) =
            (Manifest { identity: stored(), ranks: 1, ..Manifest::default() }, stored());
        edit(&mut identity);
        let now = Launch {
            identity: &identity,
            adjustable: &["lr".into()],
            is_anyway,
            has_model: false,
            ranks,
            writes_on_every_rank: false,
        };
        [false, true].map(|is_finished| compare(&then, is_finished, &now))
    }

    fn refusals(edit: impl Fn(&mut Identity)) -> [bool; 2] {
        relaunch(1, false, edit).map(|verdict| verdict.is_err())
    }

    fn set(name: &str) -> impl Fn(&mut Identity) {
        move |it| drop(it.hyperparameters.insert(name.into(), 9.into()))
    }

    fn other_data(it: &mut Identity) {
        it.details["data"] = map([("data.x", "#2".into())]).into();
    }

    #[test]
    fn the_same_launch_has_no_differences() {
        assert_eq!(
            relaunch(1, false, |_| ()),
            [Ok(Differences::default()), Ok(Default::default())]
        );
    }

    #[test]
    fn other_data_or_settings_are_refused_unless_the_user_opts_in() {
        let [unfinished, finished] = relaunch(1, false, other_data).map(Result::unwrap_err);
        assert!(unfinished.starts_with("an unfinished run of another fit (other `data.x`)"));
        assert!(finished.starts_with("a finished run") && finished.contains("`{fit}`"));
        assert_eq!(refusals(set("depth")), [true, true]);
        assert_eq!(refusals(|it| it.details["data"] = Map::new().into()), [true, true]);
        for verdict in relaunch(1, true, set("depth")) {
            assert!(verdict.unwrap().warnings[0].ends_with("`depth` from 3 to 9"));
        }
        assert!(relaunch(1, true, |it| it.key = 1.into()).iter().all(Result::is_err));
    }

    #[test]
    fn a_rate_or_code_may_change_until_the_run_has_finished() {
        assert_eq!(refusals(set("lr")), [false, true]);
        assert_eq!(refusals(|it| it.loose_details["model"] = Map::new().into()), [false, true]);
        let [unfinished, _] = relaunch(1, false, set("lr"));
        assert_eq!(unfinished.unwrap().changed, ["lr"]);
    }

    #[test]
    fn only_what_both_launches_take_to_shape_the_model_is_compared() {
        assert_eq!(refusals(set("log")), [false, false]);
        let edits: [fn(&mut Identity); 4] = [
            |it| (set("log")(it), it.shaping.push("log".into())).1,
            |it| (set("depth")(it), it.shaping.clear()).1,
            |it| drop(it.details.insert("loss".into(), map([("loss", 1.into())]).into())),
            |it| it.details["data"] = "a digest of a sample".into(),
        ];
        edits.into_iter().for_each(|edit| assert_eq!(refusals(edit), [false, false]));
    }

    #[test]
    fn another_number_of_ranks_has_other_shares_of_the_data() {
        assert!(relaunch(2, false, other_data)[0].is_ok());
        assert!(relaunch(2, false, set("depth"))[0].is_err());
    }
}
