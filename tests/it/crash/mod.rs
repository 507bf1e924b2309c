//! However a run is cut off, it ends as an uninterrupted one does.

mod disk;
mod tracer;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use callbox_tests::large::Mode;
use callbox_tests::scenario::{Outcome, Scenario};
use tempfile::TempDir;

use disk::{Disk, Image};
use tracer::{Step, trace};

struct Bench {
    scenario: Scenario,
    expected: Outcome,
    /// It resumes from one cut in this many, and kills this many times fewer.
    stride: usize,
    _folders: [TempDir; 2],
}

impl Bench {
    /// The run is in memory, where the thousands of resumes are quick.
    fn new(ranks: usize, mode: Mode) -> Self {
        let folders = [
            TempDir::new_in("/dev/shm").unwrap(),
            TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        ];
        let [here, there] = [0, 1].map(|index| folders[index].path().canonicalize().unwrap());
        assert_ne!(here.metadata().unwrap().dev(), there.metadata().unwrap().dev());
        let mut scenario = Scenario::new(&here, &there, ranks, mode.reference());
        let expected = scenario.train().unwrap();
        assert_eq!(expected.position.epoch, 6);
        scenario.reset();
        scenario.mode = mode;
        Self { scenario, expected, stride: 1, _folders: folders }
    }

    fn sampled(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The ranks, and in the background mode also every thread that writes for them.
    fn threads(&self) -> usize {
        if self.scenario.mode.background { usize::MAX } else { self.scenario.ranks }
    }

    fn command(&self) -> Command {
        let Scenario { dir, elsewhere, scribe, ranks, mode } = &self.scenario;
        let mut command = Command::new(env!("CARGO_BIN_EXE_trainee"));
        command.args([dir, elsewhere, scribe]).args([ranks.to_string(), format!("{mode:?}")]);
        command.stderr(Stdio::null());
        command
    }

    /// What a kill and a power cut would leave after each system call of one attempt, in order.
    fn cuts(&self, refuse: fn(i64, [u64; 5]) -> Option<i32>) -> Vec<Image> {
        let mut disk = Disk::new([&self.scenario.dir, &self.scenario.elsewhere]);
        let (mut seen, mut images) = (BTreeSet::new(), Vec::new());
        let succeeded = trace(self.command(), self.threads(), |step| match step {
            Step::Entering(call, arguments) => refuse(call, arguments),
            Step::Left(call, descriptor) => {
                if tracer::may_write(call) {
                    disk.look(
                        [libc::SYS_fsync, libc::SYS_fdatasync]
                            .contains(&call)
                            .then_some(descriptor),
                    );
                    images.extend(
                        disk.images().into_iter().filter(|image| seen.insert(image.clone())),
                    );
                }
                None
            }
        });
        assert!(succeeded);
        images
    }

    fn resume_from_each(&self, images: &[Image]) {
        for (index, image) in images.iter().enumerate().step_by(self.stride) {
            image.lay_out();
            let outcome = self
                .scenario
                .train()
                .unwrap_or_else(|error| panic!("cut {index}: {error}\n{image}"));
            assert_eq!(outcome, self.expected, "cut {index}\n{image}");
        }
        eprintln!("resumed from {} cuts", images.len().div_ceil(self.stride));
    }

    /// Cuts a first attempt everywhere, and then some resumes, whose rolling back is cut in turn.
    fn cut_everywhere(&self, refuse: fn(i64, [u64; 5]) -> Option<i32>) {
        let first = self.cuts(refuse);
        assert!(first.len() > 500, "{}", first.len());
        self.resume_from_each(&first);
        for tenths in if self.stride == 1 { &[7, 10][..] } else { &[] } {
            first[first.len() * tenths / 10 - 1].lay_out();
            self.resume_from_each(&self.cuts(refuse));
        }
    }
}

#[test]
fn a_cut_at_every_storage_operation() {
    Bench::new(1, Mode::PLAIN).cut_everywhere(|_, _| None);
}

#[test]
fn a_third_of_those_on_two_ranks() {
    Bench::new(2, Mode::PLAIN).sampled(3).cut_everywhere(|_, _| None);
}

#[test]
fn a_third_of_those_without_hard_links_locks_or_exchanges() {
    Bench::new(1, Mode::PLAIN).sampled(3).cut_everywhere(as_a_simple_file_system);
}

fn as_a_simple_file_system(call: i64, arguments: [u64; 5]) -> Option<i32> {
    match call {
        libc::SYS_link | libc::SYS_linkat => Some(libc::EPERM),
        libc::SYS_flock => Some(libc::ENOSYS),
        libc::SYS_renameat2 if arguments[4] != 0 => Some(libc::EINVAL),
        _ => None,
    }
}

#[test]
fn the_disk_fills_up_at_every_write() {
    fill_the_disk(&Bench::new(1, Mode::PLAIN));
}

fn fill_the_disk(bench: &Bench) {
    let allocates =
        [libc::SYS_write, libc::SYS_mkdir, libc::SYS_mkdirat, libc::SYS_copy_file_range];
    for room in (0..).step_by(bench.stride) {
        bench.scenario.reset();
        let mut writes = 0;
        let succeeded = trace(bench.command(), bench.threads(), |step| {
            let Step::Entering(call, _) = step else { return None };
            writes += u32::from(allocates.contains(&call));
            (allocates.contains(&call) && writes > room).then_some(libc::ENOSPC)
        });
        assert_eq!(bench.scenario.train().unwrap(), bench.expected, "with room for {room} writes");
        if succeeded {
            assert!(
                // The heartbeat, which may fail, is among the threads followed in the background.
                (writes <= room || bench.scenario.mode.background) && room > 100,
                "a failed write went unreported: {writes} of {room}"
            );
            break;
        }
    }
}

#[test]
fn two_hundred_sigkills() {
    kill_at_random(&Bench::new(1, Mode::PLAIN));
}

#[test]
fn fifty_sigkills_on_two_ranks() {
    kill_at_random(&Bench::new(2, Mode::PLAIN).sampled(4));
}

#[test]
fn a_sample_of_all_that_in_the_background() {
    let bench = Bench::new(1, Mode::BACKGROUND).sampled(19);
    bench.cut_everywhere(|_, _| None);
    kill_at_random(&bench);
    fill_the_disk(&bench);
}

#[test]
fn a_sample_of_the_cuts_and_kills_on_sharded_ranks() {
    let bench = Bench::new(2, Mode::SHARDED).sampled(29);
    bench.cut_everywhere(|_, _| None);
    kill_at_random(&bench);
}

#[test]
fn a_sample_of_the_cuts_and_kills_with_isolated_plugins() {
    Bench::new(1, Mode::ISOLATED).sampled(20).cut_everywhere(|_, _| None);
    kill_at_random(&Bench::new(1, Mode::ISOLATED).sampled(7));
}

#[test]
#[ignore = "for release-check"]
fn all_the_cuts_and_kills_on_two_ranks_and_on_a_simple_file_system() {
    Bench::new(2, Mode::PLAIN).cut_everywhere(|_, _| None);
    kill_at_random(&Bench::new(2, Mode::PLAIN));
    Bench::new(1, Mode::PLAIN).cut_everywhere(as_a_simple_file_system);
}

#[test]
#[ignore = "for release-check"]
fn all_of_that_in_the_background() {
    all_of_that(Mode::BACKGROUND);
    Bench::new(1, Mode { saves_later: false, ..Mode::BACKGROUND }).cut_everywhere(|_, _| None);
}

#[test]
#[ignore = "for release-check"]
fn all_the_cuts_and_kills_on_sharded_ranks() {
    for mode in [Mode::SHARDED, Mode::SHARDED.reference()] {
        Bench::new(2, mode).cut_everywhere(|_, _| None);
        kill_at_random(&Bench::new(2, mode));
    }
}

#[test]
#[ignore = "for release-check"]
fn every_cut_with_isolated_plugins() {
    for ranks in [1, 2] {
        Bench::new(ranks, Mode::ISOLATED).cut_everywhere(|_, _| None);
    }
}

#[test]
#[ignore = "for release-check"]
fn kills_and_a_full_disk_with_isolated_plugins() {
    for ranks in [1, 2] {
        kill_at_random(&Bench::new(ranks, Mode::ISOLATED));
    }
    fill_the_disk(&Bench::new(1, Mode::ISOLATED));
}

#[test]
#[ignore = "for release-check"]
fn a_simple_file_system_with_isolated_plugins() {
    Bench::new(1, Mode::ISOLATED).cut_everywhere(as_a_simple_file_system);
}

fn all_of_that(mode: Mode) {
    for ranks in [1, 2] {
        Bench::new(ranks, mode).cut_everywhere(|_, _| None);
        kill_at_random(&Bench::new(ranks, mode));
    }
    Bench::new(1, mode).cut_everywhere(as_a_simple_file_system);
    fill_the_disk(&Bench::new(1, mode));
}

fn kill_at_random(bench: &Bench) {
    let began = Instant::now();
    assert!(bench.command().status().unwrap().success());
    let (mut duration, mut random, mut kills) = (began.elapsed(), fastrand::Rng::with_seed(4), 0);
    while kills < 200 / bench.stride as u32 {
        bench.scenario.reset();
        for _ in 0..random.u32(1..4) {
            let mut child = bench.command().spawn().unwrap();
            std::thread::sleep(duration.mul_f64(random.f64()));
            child.kill().unwrap();
            let status = child.wait().unwrap();
            assert!(status.success() || status.signal() == Some(libc::SIGKILL), "{status}");
            kills += u32::from(!status.success());
            // Follows the machine's load, so that most kills land and they reach the run's end.
            duration = duration.mul_f64(if status.success() { 0.9 } else { 1.02 });
        }
        assert_eq!(bench.scenario.train().unwrap(), bench.expected, "after {kills} kills");
    }
}
