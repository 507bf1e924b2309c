//! Plays a child that a plugin has taken over, for the tests and the fuzzer.

use std::io::{Read, Write};
use std::path::{Component, Path};
use std::sync::LazyLock;
use std::thread::{self, JoinHandle};
use std::{fs, io};

use callbox_core::config::{Grant, Grants, Limit, Limits, PluginConfig, missing_grant};
use callbox_core::plugin::view::Files;
use callbox_core::plugin::{Call, Declaration, Input, Note, Request};
use callbox_core::text::printable;
use callbox_core::{Halt, Hook, Map, Name, Options, Policy, to_json};
use serde::Serialize;
use tempfile::TempDir;

use super::Isolated;
use super::link::Link;
use super::messages::{Job, Report};
use super::pipe::Pipe;
use super::stream::Stream;
use crate::inputs::InputFiles;
use crate::wasm::Setup;

/// What is in the files that a plugin must not read without a grant, or at all.
pub const FILE: &str = "the contents of a file";
pub const MODEL: &str = "the contents of a model";

/// Where the plugin's setting `f` leads.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("f"), FILE).unwrap();
    folder
});

/// A parent whose child says `script` whatever it is told.
pub struct Impostor {
    pub parent: Isolated,
    listener: JoinHandle<Vec<u8>>,
}

/// A message as a child sends it.
pub fn framed(message: &impl Serialize) -> Vec<u8> {
    let mut pipe = Pipe::new(io::Cursor::new(Vec::new()));
    pipe.put(message);
    pipe.flush().unwrap();
    pipe.stream().get_ref().clone()
}

/// The end of an order that has succeeded.
pub fn done(given: &impl Serialize) -> Vec<u8> {
    [framed(&Report::Done { failed: None, memory: 0 }), framed(given)].concat()
}

impl Impostor {
    pub fn new(grants: Grants, script: Vec<u8>) -> Self {
        let settings = Map::from([("f".into(), "f".into())]);
        let mut config = PluginConfig::alone("p", "p.wasm", settings).unwrap();
        (config.sandbox.grant, config.sandbox.deny) = (grants, Grants::all() - grants);
        config.base = FOLDER.path().into();
        let mut limits = Limits::default();
        limits.set(Limit::Memory, 1 << 20);
        limits.set(Limit::State, 1 << 10);
        limits.set(Limit::ValueSize, 1 << 10);
        let setup =
            Setup::new(&config, false, limits, None, &Policy::default(), &Options::default());

        let (stream, (mut input, mut output)) = Stream::new(|| false).unwrap();
        let listener = thread::spawn(move || {
            // The parent may hang up at any point.
            let _ = output.write_all(&script);
            drop(output);
            let mut heard = Vec::new();
            input.read_to_end(&mut heard).unwrap();
            heard
        });
        let link =
            Link::new(stream, None, &Job::Run { memory: 0, mapped: None, window: None }, limits);
        let inputs =
            Box::new(InputFiles::new(&config, &Policy::default(), &Default::default(), 1 << 20));
        Self { parent: Isolated::new(link, &setup, inputs), listener }
    }

    pub fn configure(&mut self) -> Result<(), Halt> {
        let file = |(path, text): (_, &str)| (Name::entry(path).unwrap(), text.into());
        let files = Files([("f", FILE), ("models/m", MODEL)].map(file).into());
        self.parent.configure(Some(Box::new(files)), &mut ())
    }

    pub fn call(&mut self) -> Result<(), Halt> {
        self.parent.call(Call::Plain(Hook::EpochEnd), &mut Input::default(), &mut ())
    }

    /// All that the parent has sent.
    pub fn heard(self) -> String {
        drop(self.parent);
        String::from_utf8_lossy(&self.listener.join().unwrap()).into()
    }
}

/// Has a child say `input`, and panics if the parent lets through what it should not.
///
/// The first two bytes choose the grants, and the third whether the child declares itself well.
/// Then each message is a byte for its length, and its bytes. After a length of 255 all is raw.
pub fn fuzz_parent(input: &[u8]) {
    let Some((&[low, high, start], mut rest)) = input.split_first_chunk() else { return };
    let chosen = Grants::all().iter().filter(|&grant| {
        u32::from(u16::from_le_bytes([low, high])) >> (grant as u32 % 16) & 1 == 1
    });
    let grants: Grants = chosen.collect();
    let mut declared = Declaration::default();
    declared.every[Hook::Tensors as usize] = u64::from(start & 2);
    let mut script = if start & 1 == 1 { done(&declared) } else { Vec::new() };
    while let Some((&len, after)) = rest.split_first().filter(|(len, _)| **len < u8::MAX) {
        let message;
        (message, rest) = after.split_at(usize::from(len).min(after.len()));
        script.extend((message.len() as u64).to_le_bytes().iter().chain(message));
    }
    script.extend(rest.iter().skip(1));

    let mut child = Impostor::new(grants, script);
    let called = child.configure().and_then(|()| child.call());
    let state = called.and_then(|()| child.parent.snapshot(&mut Input::default(), &mut ()));
    let outcome = state.map(|state| to_json(&state));
    let problem = outcome.err().map(|halt| halt.to_string()).unwrap_or_default();
    assert!(problem.lines().all(|line| line == printable(line)));
    assert_eq!(child.parent.declaration().granted - grants, Grants::default());
    let output = child.parent.output();
    output.requests.iter().for_each(|request| assert_allowed(request, grants));
    for note in &output.notes {
        if let Note::Message(_, line) = note {
            assert!(line.starts_with("[p] ") && *line == printable(line));
        }
    }
    let heard = child.heard();
    assert!(!heard.contains(MODEL));
    assert!(
        !heard.contains(FILE) || grants.contains(Grant::Files) || grants.contains(Grant::Inputs)
    );
}

fn assert_allowed(request: &Request, grants: Grants) {
    assert!(missing_grant(grants, request.grants()).is_none());
    assert!(!request.to_string().contains(char::is_control));
    let (Request::File(name, _) | Request::Model(name, _)) = request else { return };
    let mut parts = Path::new(name.as_str()).components().peekable();
    assert!(parts.peek().is_some() && parts.all(|part| matches!(part, Component::Normal(_))));
    if grants.contains(Grant::Files) {
        assert_eq!(name.is_among_models(), matches!(request, Request::Model(..)));
    }
}
