//! The child: it confines itself, and then compiles a plugin or runs one as its parent orders.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::parent_id;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use callbox_core::plugin::view::{Files, Look, Seen, Unseen, View};
use callbox_core::plugin::{Answerer, Call, Input, Note, Question, Reply};
use callbox_core::process::block_signals;
use callbox_core::{HOOKS, Halt, Hook, Level};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::confine::{confine, cut_ties};
use super::messages::{Bytes, GREETING, Job, Order, PARENT_VARIABLE, Report};
use super::pipe::{Pipe, PipeError};
use super::window::Window;
use crate::inputs::{Inputs, NoInput};
use crate::wasm::confined::{Compiler, Runtime};
use crate::wasm::{Guest, Prepared};

/// If this process was started to isolate a plugin, does that job and exits. Otherwise returns at
/// once. A program that calls it first in `main` can be its own
/// [`sandbox_command`](callbox_core::Options::sandbox_command).
pub fn serve_if_sandbox() {
    let parent = std::env::var(PARENT_VARIABLE).ok().and_then(|parent| parent.parse().ok());
    let Some(parent) = parent else { return };
    // A wrapper script may have let them through again.
    block_signals();
    let ties = cut_ties(parent);
    // The main thread looks up the end of its stack in /proc, and remembers it.
    stacker::remaining_stack();
    // SAFETY: nothing else uses these, and this function never returns to what might.
    let streams = unsafe { Streams { input: File::from_raw_fd(0), output: File::from_raw_fd(1) } };
    let parent = Parent(Arc::new(Mutex::new(Pipe::new(streams))));
    parent.send(GREETING);

    match parent.take() {
        Job::Compile { memory } => {
            let compiler = ties.and_then(|()| confine(memory, Compiler::start));
            compile(&parent, &parent.report_confinement(compiler))
        }
        Job::Run { memory, mapped, window } => {
            let window = window.map(|descriptor| Window::open(parent_id(), descriptor).ok());
            let mapping = mapped.map(|file| file.map());
            let runtime = ties.and_then(|()| confine(memory, Runtime::start));
            let runtime = parent.report_confinement(runtime);
            if let Some(window) = window {
                parent.send(&window.is_some());
                parent.pipe().use_window(window);
            }
            let prepared = match mapping {
                Some(Ok(mapping)) => runtime.load_mapped(mapping),
                Some(Err(error)) => Err(format!("cannot map its code: {error}")),
                None => runtime.load(&parent.take_raw()),
            };
            run(&parent, &parent.report_step(prepared.map_err(Halt::fault)))
        }
    }
}

fn compile(parent: &Parent, compiler: &Compiler) -> ! {
    let code = compiler.compile(&parent.take_raw());
    let code = parent.report_step(code.map_err(Halt::fault));
    or_exit(parent.pipe().send_raw(&code).map_err(PipeError::Io));
    exit(0)
}

fn run(parent: &Parent, prepared: &Prepared) -> ! {
    parent.take::<Order>();
    let started = Guest::start(prepared, parent.take(), Box::new(parent.clone()), || false);
    let guest = &mut parent.report_step(started);
    // Weights that come in and go out again then pass through the same memory.
    guest.use_pool(parent.pipe().pool().clone());
    let answerer = &mut parent.clone();
    loop {
        match parent.take() {
            Order::Describe => {
                parent.report(guest.describe(answerer).map(|()| guest.declaration()), guest)
            }
            Order::Configure { has_folder } => {
                let folder = has_folder.then(|| Box::new(parent.clone()) as _);
                parent
                    .report(guest.configure(folder, answerer).map(|()| guest.declaration()), guest);
            }
            Order::Restore => parent.report(guest.restore(parent.take(), answerer), guest),
            Order::Snapshot => parent.report(guest.snapshot(&mut parent.take(), answerer), guest),
            Order::Call(hook) => parent.report(call(guest, HOOKS[hook].0, answerer), guest),
            Order::Start => unreachable!("a guest starts once"),
        }
    }
}

fn call(guest: &mut Guest, hook: Hook, parent: &mut Parent) -> Result<(), Halt> {
    let input = &mut parent.take::<Box<Input>>();
    match hook {
        Hook::Records => guest.call(Call::Records(&parent.take()), input, parent),
        Hook::Tensors => guest.call(Call::Tensors(&parent.take::<Vec<_>>()), input, parent),
        _ => guest.call(Call::Plain(hook), input, parent),
    }
}

/// The child's line to its parent, which the guest's host functions share. Without it the child
/// has no purpose, so any trouble with it ends the process.
#[derive(Clone)]
struct Parent(Arc<Mutex<Pipe<Streams>>>);

impl Parent {
    fn pipe(&self) -> MutexGuard<'_, Pipe<Streams>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn send(&self, message: &(impl Serialize + ?Sized)) {
        let mut pipe = self.pipe();
        pipe.put(message);
        or_exit(pipe.flush().map_err(PipeError::Io));
    }

    fn take<T: DeserializeOwned>(&self) -> T {
        or_exit(self.pipe().take(u64::MAX)).0
    }

    fn take_raw(&self) -> Vec<u8> {
        or_exit(self.pipe().take_raw(u64::MAX))
    }

    fn ask<T: DeserializeOwned>(&self, report: &Report) -> T {
        self.send(report);
        self.take()
    }

    /// Says whether the process is confined, and ends it if it is not.
    fn report_confinement<T>(&self, result: Result<T, String>) -> T {
        self.send(&result.as_ref().map(drop));
        result.unwrap_or_else(|_| exit(1))
    }

    /// Says how a step on the way to a guest went, and ends the process if it failed.
    fn report_step<T>(&self, result: Result<T, Halt>) -> T {
        let (done, failed) = match result {
            Ok(done) => (Some(done), None),
            Err(halt) => (None, Some(halt.into())),
        };
        self.send(&Report::Done { failed, memory: 0 });
        done.unwrap_or_else(|| exit(1))
    }

    /// Sends what the guest said and asked for, and then how its order went.
    fn report(&self, result: Result<impl Serialize, Halt>, guest: &mut Guest) {
        let (mut pipe, (_, memory)) = (self.pipe(), guest.usage());
        let output = guest.output();
        for note in output.notes.drain(..) {
            pipe.put(&match note {
                Note::Message(level, text) | Note::Shown(level, text) => {
                    Report::Message { is_warning: level == Level::Warning, text }
                }
                Note::Denial(denied) => Report::Denial(denied),
                Note::Use(_) => unreachable!("the parent holds the handles"),
            });
        }
        let requests = std::mem::take(&mut output.requests);
        match result {
            Ok(given) => {
                requests.into_iter().for_each(|request| pipe.put(&Report::Request(request)));
                pipe.put(&Report::Done { failed: None, memory });
                pipe.put(&given);
            }
            Err(halt) => pipe.put(&Report::Done { failed: Some(halt.into()), memory }),
        }
        or_exit(pipe.flush().map_err(PipeError::Io));
    }
}

impl Answerer for Parent {
    fn answer(&mut self, question: Question) -> Result<Reply, Halt> {
        let reply: Option<_> = self.ask(&Report::Question(question));
        reply.ok_or_else(|| Halt::fault("the host ended its hook"))
    }
}

impl View for Parent {
    fn look(&self, look: &Look) -> Result<Seen, Unseen> {
        // A guest's file system also has names that no plugin may give, such as that of a file
        // which was removed while open. The parent would take one for an attack.
        let encoded = postcard::to_allocvec(look);
        match encoded.and_then(|bytes| postcard::from_bytes(&bytes)) {
            Ok(look) => self.ask(&Report::Look(look)),
            Err(_) => Files::default().look(look),
        }
    }
}

impl Inputs for Parent {
    fn read(&self, setting: &str) -> Result<Vec<u8>, NoInput> {
        let read: Result<_, _> = self.ask(&Report::Input(setting.into()));
        read.map(|Bytes(bytes)| bytes)
    }
}

/// Standard input and output, without the standard library's buffers, which split at line ends.
struct Streams {
    input: File,
    output: File,
}

impl Read for Streams {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer)
    }
}

impl Write for Streams {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn or_exit<T>(result: Result<T, PipeError>) -> T {
    result.unwrap_or_else(|error| {
        match error {
            // The parent knows these words, which Rust uses when an allocation aborts.
            PipeError::TooLarge => eprintln!("memory allocation of a message failed"),
            error => eprintln!("{error}"),
        }
        exit(1)
    })
}

fn exit(status: i32) -> ! {
    // SAFETY: `_exit` is always sound. The program's own exit handlers would not expect confinement.
    unsafe { libc::_exit(status) }
}
