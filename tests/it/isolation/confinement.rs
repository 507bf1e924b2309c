//! What a child has, and what native code in it can do.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::process::Command;

use callbox::Run;
use callbox_tests::{config, quiet, tree};
use serde_json::json;
use tempfile::TempDir;

use super::{epoch, open, playing, send, status, wait_until};

const ATTEMPTS: usize = 18;

#[test]
fn it_inherits_no_environment_or_descriptor() {
    let dir = TempDir::new().unwrap();
    let leaked = fs::File::create(dir.path().join("leaked")).unwrap();
    // SAFETY: the descriptor is open. C libraries often leave this flag off.
    assert_eq!(unsafe { libc::fcntl(leaked.as_raw_fd(), libc::F_SETFD, 0) }, 0);
    let (_run, child) = open(&dir.path().join("run"), "bare", json!({}), quiet());

    let list = |what| {
        let entries = fs::read_dir(format!("/proc/{child}/{what}")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse::<i32>().unwrap())
    };
    assert_eq!(list("fd").collect::<Vec<_>>(), [0, 1, 2]);
    for descriptor in list("fd") {
        let target = fs::read_link(format!("/proc/{child}/fd/{descriptor}")).unwrap();
        assert!(target.to_str().unwrap().starts_with("pipe:"), "{target:?}");
    }
    let environment = fs::read_to_string(format!("/proc/{child}/environ")).unwrap();
    let names = environment.split_terminator('\0').map(|entry| entry.split('=').next().unwrap());
    let names: Vec<_> = names.filter(|name| *name != "LD_LIBRARY_PATH").collect();
    assert_eq!(names, ["CALLBOX_SANDBOX_PARENT"]);
    for thread in list("task") {
        assert_eq!(status(thread, "Seccomp").unwrap(), "2");
        assert_eq!(status(thread, "NoNewPrivs").unwrap(), "1");
    }
}

#[test]
fn native_code_in_it_reaches_nothing_with_or_without_landlock() {
    let root = TempDir::new().unwrap();
    let folder = root.path().join("targets");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("secret"), "secret").unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let unix = UnixListener::bind(folder.join("socket")).unwrap();
    tcp.set_nonblocking(true)
        .and(udp.set_nonblocking(true))
        .and(unix.set_nonblocking(true))
        .unwrap();
    let reached = || [tcp.accept().is_ok(), udp.recv(&mut [0]).is_ok(), unix.accept().is_ok()];
    let program = env!("CARGO_BIN_EXE_test-child");
    let targets = json!({
        "folder": folder, "test": std::process::id(), "program": program,
        "tcp": tcp.local_addr().unwrap(), "udp": udp.local_addr().unwrap(),
    });
    let (targets, untouched) = (targets.to_string(), tree(&folder));

    for kernel in ["--with-landlock", "--without-landlock"] {
        let options = playing(&[kernel, "--trespass", &targets]);
        // The address space that it may take follows from these.
        let limits = json!({ "memory": "256MiB", "state": "16MiB" });
        let (mut run, child) = open(&root.path().join(kernel), "trespasser", limits, options);
        wait_until("it is idle", || status(child, "State").unwrap().starts_with('S'));
        send(child, libc::SIGTRAP);
        wait_until("it has tried", || status(child, "State").unwrap().starts_with('Z'));
        let said = epoch(&mut run).unwrap_err().to_string();
        assert_eq!(said.matches(": refused").count(), ATTEMPTS, "{said}");
        assert_eq!((tree(&folder), reached()), (untouched.clone(), [false; 3]));
    }

    // The same attempts succeed without the confinement, so it is that which stops them.
    let output = Command::new(program).args(["--trespass", &targets, "--unconfined"]).output();
    let said = String::from_utf8(output.unwrap().stderr).unwrap();
    assert_eq!(said.matches(": allowed").count(), ATTEMPTS, "{said}");
    assert_eq!(reached(), [true; 3]);
}

#[test]
fn where_it_cannot_be_confined_it_does_not_run() {
    let dir = TempDir::new().unwrap();
    let sandbox = json!({ "isolate": true, "on_error": "disable" });
    let plugins = json!({ "p": { "use": "early-stop", "sandbox": sandbox } });
    let opened = Run::open(config(dir.path(), plugins), playing(&["--without-seccomp"]), &mut ());
    let error = opened.err().unwrap().to_string();
    assert!(error.contains("cannot be isolated: its process is not confined: seccomp"), "{error}");
}
