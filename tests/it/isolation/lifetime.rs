//! When a child ends, and when it does not.

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use callbox::{Error, Run};
use callbox_tests::{config, quiet};
use serde_json::json;
use tempfile::TempDir;

use super::{children, epoch, open, playing, send, status, wait_until};

/// A trainer of two isolated plugins, once it is under way. Dropping it kills it.
struct Trainer(Child);

impl Trainer {
    fn start(dir: &Path, command: fn(&mut Command) -> &mut Command) -> Self {
        let mut trainer = Command::new(env!("CARGO_BIN_EXE_test-child"));
        trainer.arg("--train").arg(dir).stdout(Stdio::piped());
        let mut trainer = Self(command(&mut trainer).spawn().unwrap());
        let said = BufReader::new(trainer.0.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "training");
        trainer
    }
}

impl Drop for Trainer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn stop(child: i32) {
    send(child, libc::SIGSTOP);
    wait_until("it has stopped", || status(child, "State").unwrap().starts_with('T'));
}

#[test]
fn one_that_crashes_hangs_or_garbles_fails_as_on_error_says() {
    let faults: [(fn(i32), _); 3] = [
        (|child| send(child, libc::SIGKILL), "its process ended (signal: 9"),
        (stop, "it went past its `timeout` limit of 1s"),
        (|child| send(child, libc::SIGTRAP), "its process broke the rules"),
    ];
    for (fault, says) in faults {
        for on_error in ["fail", "disable"] {
            let dir = TempDir::new().unwrap();
            let sandbox = json!({ "timeout": "1s", "on_error": on_error });
            let (mut run, child) = open(dir.path(), "faulty", sandbox, playing(&["--garble"]));
            epoch(&mut run).unwrap();
            fault(child);
            let error = match epoch(&mut run) {
                Err(error) if on_error == "fail" => error.to_string(),
                outcome => {
                    outcome.and_then(|()| epoch(&mut run)).unwrap();
                    run.train_end(&mut ()).unwrap();
                    callbox::Status::read(dir.path()).unwrap().plugins[0].disabled.clone().unwrap()
                }
            };
            assert!(error.contains(says), "`{error}` should say `{says}`");
            assert_eq!(status(child, "State"), None);
        }
    }
}

#[test]
fn the_user_can_interrupt_the_wait_for_one_that_hangs() {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    let (dir, mut options) = (TempDir::new().unwrap(), quiet());
    options.interrupted = || INTERRUPTED.load(Ordering::Relaxed);
    let (mut run, child) = open(dir.path(), "slow", json!({ "timeout": "1h" }), options);
    stop(child);
    INTERRUPTED.store(true, Ordering::Relaxed);
    assert!(matches!(epoch(&mut run), Err(Error::Interrupted)));
}

#[test]
fn it_outlives_signals_and_the_thread_that_opened_it_but_not_its_run() {
    use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};
    let dir = TempDir::new().unwrap();
    let opening = || open(dir.path(), "steady", json!({}), quiet());
    let (mut run, child) = std::thread::scope(|scope| scope.spawn(opening).join().unwrap());
    for signal in [SIGTERM, SIGUSR1, SIGUSR2, SIGHUP, SIGINT, SIGQUIT, SIGALRM, SIGXCPU] {
        send(child, signal);
        epoch(&mut run).unwrap();
    }
    drop(run);
    assert_eq!(status(child, "State"), None);
}

#[test]
fn a_preemption_of_the_whole_group_still_gets_its_checkpoint() {
    let dir = TempDir::new().unwrap();
    let mut trainer = Trainer::start(dir.path(), |command| command.process_group(0));
    send(-(trainer.0.id() as i32), libc::SIGTERM);
    assert_eq!(trainer.0.wait().unwrap().signal(), Some(libc::SIGTERM));

    let plugins = json!({
        "stop": { "use": "early-stop", "patience": u64::MAX },
        "backup": { "use": "backup", "every": u32::MAX },
    });
    let mut run = Run::open(config(dir.path(), plugins), quiet(), &mut ()).unwrap();
    let epochs = run.position().epoch;
    assert!(epochs > 0);
    assert_eq!(run.state().unwrap()["stop"]["wait"], (epochs - 1).into());
}

#[test]
fn it_dies_with_its_parent_even_if_it_is_not_listening() {
    let dir = TempDir::new().unwrap();
    let trainer = Trainer::start(dir.path(), |command| command);
    let [child] = children(trainer.0.id(), "backup")[..] else { panic!("not one child") };
    stop(child);
    drop(trainer);
    wait_until("it has died", || status(child, "State").is_none_or(|state| state.starts_with('Z')));
}
