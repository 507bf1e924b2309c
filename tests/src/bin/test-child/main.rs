//! The process of the tests' isolated plugins. It can also play one that has been taken over, whose
//! native code runs when the test sends it SIGTRAP.

mod trespass;

use std::path::Path;
use std::sync::OnceLock;

use callbox::Run;
use callbox_tests::{config, quiet};
use serde_json::json;

static TARGETS: OnceLock<trespass::Targets> = OnceLock::new();

fn main() -> callbox::Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let mut arguments = arguments.iter().map(String::as_str);
    while let Some(argument) = arguments.next() {
        match argument {
            "--without-landlock" => lack(libc::SYS_landlock_create_ruleset),
            "--without-seccomp" => lack(libc::SYS_seccomp),
            "--garble" => on_sigtrap(garble),
            "--trespass" => {
                TARGETS.get_or_init(|| serde_json::from_str(arguments.next().unwrap()).unwrap());
                on_sigtrap(trespass);
            }
            "--unconfined" => trespass(0),
            "--executed" => eprintln!("execute: allowed"),
            "--inspect" => {
                drop(callbox::inspect_in(arguments.next().unwrap(), &[], Some(false), &quiet())?)
            }
            "--train" => return train(arguments.next().unwrap().as_ref()),
            _ => {}
        }
    }
    callbox::serve_if_sandbox();
    Ok(())
}

/// Trains until a signal ends it.
fn train(dir: &Path) -> callbox::Result {
    let plugins = json!({
        "stop": { "use": "early-stop", "patience": u64::MAX, "sandbox": { "isolate": true } },
        "backup": { "use": "backup", "every": u32::MAX, "sandbox": { "isolate": true } },
    });
    let mut options = quiet();
    options.handle_signals = true;
    let mut run = Run::open(config(dir, plugins), options, &mut ())?;
    run.epoch_end(&mut (), &[("val_loss", 1.0)])?;
    println!("training");
    loop {
        run.epoch_end(&mut (), &[("val_loss", 1.0)])?;
    }
}

/// Has a system call fail as it does on a kernel that lacks it.
fn lack(call: i64) {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let (missing, arch) = (SeccompAction::Errno(libc::ENOSYS as u32), std::env::consts::ARCH);
    let calls = [(call, vec![])].into();
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, missing, arch.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn on_sigtrap(handler: extern "C" fn(i32)) {
    // SAFETY: the signal comes while the main thread waits for its parent, and so holds no lock
    // that a handler takes.
    unsafe { libc::signal(libc::SIGTRAP, handler as libc::sighandler_t) };
}

extern "C" fn garble(_: i32) {
    let message = [3, 0, 0, 0, 0, 0, 0, 0, 99, 99, 99_u8];
    // SAFETY: the pointer and the length are those of the array.
    unsafe { libc::write(1, message.as_ptr().cast(), message.len()) };
}

extern "C" fn trespass(_: i32) {
    TARGETS.get().unwrap().try_each();
    // SAFETY: `_exit` is always sound.
    unsafe { libc::_exit(0) }
}
