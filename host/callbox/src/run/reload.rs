//! Swaps changed plugins into a live run. Every check, on every rank, comes before the first change.

use super::commands::{self, Outcome};
use super::member::Member;
use super::plugins::Plugins;
use super::questions::Desk;
use super::{RunPlan, Services, launch};
use crate::checkpoint::Backups;
use crate::config::{Grant, Place, PluginConfig};
use crate::folder::States;
use crate::plugin::Call;
use crate::{Error, Hook, Result};

/// A plugin of the new config, started and given its state, that has not yet joined the run.
struct Candidate {
    member: Member,
    change: Change,
}

#[derive(PartialEq)]
enum Change {
    None,
    Changed,
    Added,
}

pub fn reload(plugins: &mut Plugins, services: &mut Services<'_>) -> Result<Outcome> {
    let ranks = services.agreement.ranks.clone();
    let states = ranks.barrier("reload", plugins.snapshot(services))?;
    let prepared = match prepare(plugins, &states, services) {
        Err(Error::Interrupted) => return Err(Error::Interrupted),
        prepared => prepared.map_err(|error| error.to_string()),
    };
    // A bad edit is an answer, so it travels as a value and not as an error of the exchange.
    let problems = ranks.all_gather("reload checked", Ok(prepared.as_ref().err().cloned()))?;
    let (candidates, backups) = match (prepared, problems.into_iter().flatten().next()) {
        (Ok(prepared), None) => prepared,
        (Err(problem), _) | (_, Some(problem)) => {
            return Ok(Err(format!("{problem}\nThe job goes on as it was.")));
        }
    };
    let (summary, backups) =
        ranks.broadcast("reload planned", || Ok((summarize(&candidates, plugins), backups)))?;
    if summary.is_empty() {
        return Ok(Ok("no plugin has changed".into()));
    }

    // A plugin that leaves stays in later checkpoints as it is in this one.
    if services.storage.is_resumable() {
        commands::checkpoint(plugins, services)?.ok();
    }
    services.storage.checkpoints.backups = backups.unwrap_or_default();
    ranks.barrier("reload done", swap(candidates, plugins, services))?;
    plugins.share_subscriptions(services)?;
    Ok(Ok(summary))
}

/// Starts the new config's plugins, and has those that differ begin. It changes nothing.
fn prepare(
    plugins: &mut Plugins,
    states: &States,
    services: &mut Services<'_>,
) -> Result<(Vec<Candidate>, Option<Backups>)> {
    let setup = services.setup;
    let mut config = setup.config.reread()?;
    if let Some(fit) = &setup.options.fit {
        config = config.for_fit(fit)?;
    }
    let needs_relaunch =
        |what: String| Err(Error::Config(format!("{what}, which needs a relaunch")));
    let urls = |plugins: &[PluginConfig]| -> Vec<_> {
        let url = |plugin: &PluginConfig| {
            Some((plugin.name.clone(), plugin.output_dir.as_ref().and_then(Place::url)?.clone()))
        };
        plugins.iter().filter_map(url).collect()
    };
    if urls(&config.plugins) != urls(&setup.config.plugins) {
        return needs_relaunch("an `output_dir` that is a URL has changed".into());
    }
    let plan = RunPlan::new(&config, &setup.options)?;
    if !setup.has_model {
        plan.check_needs_no_trainer()?;
    }
    launch::check_fork(&plan)?;
    let backups = plan.backups();
    if services.agreement.ranks.is_leader() && backups.is_some() != services.storage.is_resumable()
    {
        return needs_relaunch("checkpoints would be turned on or off".into());
    }

    let mut candidates = Vec::new();
    for mut member in plan.members {
        let old = plugins.members.iter().find(|old| old.name == member.name);
        let change = match old {
            Some(old) if old.is_same_as(&member) => Change::None,
            Some(_) => Change::Changed,
            None => Change::Added,
        };
        if change != Change::None {
            if let Some(obstacle) = obstacle(old, &member, plugins, services) {
                return needs_relaunch(format!("plugin `{}` {obstacle}", member.name));
            }
            begin(&mut member, states, plugins, services)?;
        }
        candidates.push(Candidate { member, change });
    }
    Ok((candidates, backups))
}

/// Why a plugin cannot take the place of `old`, or join, while training goes on.
fn obstacle(
    old: Option<&Member>,
    new: &Member,
    plugins: &Plugins,
    services: &Services<'_>,
) -> Option<&'static str> {
    let wants_iterations = new.every(Hook::IterationBegin) > 0 || new.every(Hook::IterationEnd) > 0;
    // Some frameworks are asked for their iterations only if a plugin wants them at the start.
    if wants_iterations && !services.agreement.progress.has_seen_iterations() {
        return Some("wants iterations, and this job reports none");
    }
    let Some(old) = old else {
        let earlier = services.storage.checkpoints.manifest().map(|manifest| &manifest.plugins);
        if earlier.is_some_and(|earlier| earlier.contains_key(&new.name)) {
            return Some("was in this run before, and has outputs to take up again");
        }
        let is_taken = plugins.members.iter().any(|other| other.folder() == new.folder());
        return is_taken.then_some("has the folder of another");
    };
    if old.disabled.is_some() {
        Some("has been disabled")
    } else if old.folder() != new.folder() || old.every_rank != new.every_rank {
        Some("would write in another folder")
    } else if old.has(Grant::Models) && old.has(Grant::Files) != new.has(Grant::Files) {
        Some("would keep its models in another place")
    } else {
        None
    }
}

/// Restores a plugin and runs its `train-begin`, as a resume would. Its requests wait for the swap.
fn begin(
    member: &mut Member,
    states: &States,
    plugins: &mut Plugins,
    services: &mut Services<'_>,
) -> Result {
    let Some(instance) = &mut member.instance else { return Ok(()) };
    if let Some(state) = states.get(&member.name) {
        instance.restore(state.clone()).map_err(|halt| halt.blame(&member.name, "restore"))?;
    }
    let input = &mut plugins.input;
    input.position = services.agreement.progress.position();
    input.is_holding =
        plugins.members.iter().any(|old| old.name == member.name && old.held.is_holding());
    if instance.every(Hook::TrainBegin) == 0 {
        return Ok(());
    }
    let mut desk = Desk::new(&member.questions, &mut member.auditor, input.position, services);
    let begun = instance.call(Call::Plain(Hook::TrainBegin), input, &mut desk);
    begun.map_err(|halt| halt.blame(&member.name, Hook::TrainBegin.name()))
}

fn summarize(candidates: &[Candidate], plugins: &Plugins) -> String {
    let is_kept = |old: &&Member| candidates.iter().any(|new| new.member.name == old.name);
    let removed = plugins
        .members
        .iter()
        .filter(|old| !is_kept(old))
        .map(|old| format!("removed `{}`", old.name));
    let others = candidates.iter().filter_map(|Candidate { member, change }| match change {
        Change::None => None,
        Change::Changed => Some(format!("reloaded `{}`", member.name)),
        Change::Added => Some(format!("added `{}`", member.name)),
    });
    others.chain(removed).collect::<Vec<_>>().join(", ")
}

fn swap(candidates: Vec<Candidate>, plugins: &mut Plugins, services: &mut Services<'_>) -> Result {
    let mut old = std::mem::take(&mut plugins.members);
    let mut fresh = Vec::new();
    for Candidate { member: new, change } in candidates {
        if change != Change::None {
            fresh.push(plugins.members.len());
        }
        let earlier = old.iter().position(|old| old.name == new.name).map(|at| old.remove(at));
        plugins.members.push(match earlier {
            Some(earlier) if change == Change::None => earlier,
            Some(earlier) => earlier.succeeded_by(new),
            None => new,
        });
    }
    for removed in &mut old {
        removed.outputs.sync_logs()?;
    }
    services.storage.folder.is_summary_stale = true;
    fresh.into_iter().try_for_each(|index| plugins.welcome(index, services))
}
