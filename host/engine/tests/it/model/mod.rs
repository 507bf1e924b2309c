//! Random runs, broken off at random, must end as they do when nothing interrupts them.

mod job;
mod slow_disk;

use callbox_test_kit::large::Mode;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use job::{Interruption, Job, Loop, Mishap};

fn jobs() -> impl Strategy<Value = Job> {
    let lengths = prop_oneof![
        (1..5_u64, 1..6_usize).prop_map(|(length, epochs)| vec![length; epochs]),
        prop::collection::vec(1..5_u64, 1..6),
    ];
    let style = prop::sample::select(vec![
        Loop::AsksFirst,
        Loop::Breaks,
        Loop::StatesLength,
        Loop::FinishesEpochs,
    ]);
    let shape = (1..=3_usize, 1..5_u64, lengths, style, prop::collection::vec(1..9_u8, 1..12));
    let intervals = (1..4_u64, 1..6_u64, 0..5_u64, 1..6_u64);
    let stops = (
        1..6_u64,
        prop::option::of(1..14_u64),
        prop::option::weighted(0.4, 1..14_u64),
        any::<bool>(),
    );
    (shape, intervals, stops).prop_map(|(shape, intervals, stops)| {
        let (ranks, sync_every, epoch_lengths, style, losses) = shape;
        let (resume_every, evaluate_every, backup_steps, export_steps) = intervals;
        let (patience, max_steps, nan_at, heals) = stops;
        Job {
            ranks,
            sync_every,
            epoch_lengths,
            style,
            losses,
            resume_every,
            evaluate_every,
            backup_steps,
            export_steps,
            patience,
            max_steps,
            nan_at,
            heals,
            mode: Mode::PLAIN,
            steps_per_write: 1,
            keep_every: None,
        }
    })
}

fn large_jobs() -> impl Strategy<Value = Job> {
    let modes = prop::sample::select(vec![
        Mode::BACKGROUND,
        Mode::BACKGROUND,
        Mode { saves_later: false, ..Mode::BACKGROUND },
        Mode::SHARDED,
        Mode::SHARDED,
        Mode::SHARDED.reference(),
    ]);
    (jobs(), modes, 1..8_u64, prop::option::of(1..4_u32)).prop_map(
        |(job, mode, steps_per_write, keep_every)| Job { mode, steps_per_write, keep_every, ..job },
    )
}

fn interruptions() -> impl Strategy<Value = Vec<Interruption>> {
    use Mishap::{Kill, OneRankDies, PluginFails, Preemption, SaveFails};
    let mishap =
        prop::sample::select(vec![Kill, Kill, OneRankDies, Preemption, SaveFails, PluginFails]);
    prop::collection::vec(
        (mishap, 0..24_u64).prop_map(|(mishap, at)| Interruption { mishap, at }),
        1..4,
    )
}

fn check(cases: u32, jobs: impl Strategy<Value = Job>) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(14),
        failure_persistence: None,
        ..Config::default()
    };
    proptest!(config, |(job in jobs, interruptions in interruptions())| {
        let [straight, broken] = [(); 2].map(|()| tempfile::tempdir_in("/dev/shm").unwrap());
        let reference = Job { mode: job.mode.reference(), ..job.clone() };
        let expected = reference.attempt(straight.path(), None).unwrap();
        for interruption in interruptions {
            // It may also finish before that comes, and the next attempt is then a relaunch.
            let _ = job.attempt(broken.path(), Some(interruption));
        }
        prop_assert_eq!(job.attempt(broken.path(), None), Ok(expected));
    });
}

#[test]
fn resumed_equals_straight() {
    check(Config::default().cases, jobs());
}

#[test]
fn the_same_in_the_background_and_on_sharded_ranks() {
    check(48, large_jobs());
}

#[test]
#[ignore = "for release-check"]
fn the_same_for_many_more_such_jobs() {
    check(600, large_jobs());
}
