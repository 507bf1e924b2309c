//! What the client sends: lines of JSON, the bytes that they refer to, and word of finished writes.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufRead, Read};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use callbox::Value;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

const MAX_LINE: usize = 64 << 20;

type Input = Box<dyn BufRead + Send>;

/// A call or an answer.
pub struct Message {
    pub json: Json,
    pub attachments: Attachments,
}

/// The bytes that came before a message. Each is taken when the message refers to it.
#[derive(Default)]
pub struct Attachments(Vec<Option<Value>>);

/// A line that raw bytes follow.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    bytes: u64,
}

/// Says that the client has finished a write that it went on with after its answer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    written: String,
    error: Option<String>,
}

enum Received {
    Message(Result<Message, String>),
    Written(Written),
}

/// The training thread waits here for messages, and a background checkpoint for its write. Whichever
/// finds the input free reads it for both, so a call costs no hand-over between threads.
pub struct Inbox {
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` while a thread is reading it.
    input: Option<Input>,
    messages: VecDeque<Result<Message, String>>,
    /// The writes that may be going on, by their folders, each with its outcome once it has one.
    writes: HashMap<String, Option<Result<(), String>>>,
    has_ended: bool,
    failure: Option<io::Error>,
}

impl Inbox {
    pub fn new(input: Input) -> Self {
        let state = State { input: Some(input), ..State::default() };
        Self { state: Mutex::new(state), has_changed: Condvar::new() }
    }

    /// The next message or what is wrong with it, or `None` at the end of the input.
    pub fn next_message(&self) -> io::Result<Option<Result<Message, String>>> {
        match self.wait(|state| state.messages.pop_front()) {
            None => self.lock().failure.take().map_or(Ok(None), Err),
            message => Ok(message),
        }
    }

    /// Accepts word of a write in `folder` from now on.
    pub fn expect_write(&self, folder: &str) {
        self.lock().writes.insert(folder.into(), None);
    }

    pub fn forget_write(&self, folder: &str) {
        self.lock().writes.remove(folder);
    }

    /// How that write went, or `None` if the input ends first.
    pub fn wait_for_write(&self, folder: &str) -> Option<Result<(), String>> {
        let outcome = self.wait(|state| state.writes.get_mut(folder)?.take());
        self.forget_write(folder);
        outcome
    }

    fn wait<T>(&self, take: impl Fn(&mut State) -> Option<T>) -> Option<T> {
        let mut state = self.lock();
        loop {
            let taken = take(&mut state);
            if taken.is_some() || state.has_ended {
                return taken;
            }
            let Some(mut input) = state.input.take() else {
                state = self.has_changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(state);
            let received = receive(&mut input);
            state = self.lock();
            state.input = Some(input);
            state.store(received);
            self.has_changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn store(&mut self, received: io::Result<Option<Received>>) {
        match received {
            Ok(Some(Received::Message(message))) => self.messages.push_back(message),
            Ok(Some(Received::Written(Written { written, error }))) => {
                match self.writes.get_mut(&written) {
                    Some(outcome) => *outcome = Some(error.map_or(Ok(()), Err)),
                    None => {
                        self.messages.push_back(Err(format!("no write in {written} is awaited")))
                    }
                }
            }
            end => (self.has_ended, self.failure) = (true, end.err()),
        }
    }
}

impl Message {
    pub fn read<T: DeserializeOwned>(self) -> Result<(T, Attachments), String> {
        Ok((serde_json::from_value(self.json).map_err(unreadable)?, self.attachments))
    }
}

impl Attachments {
    /// Reads a part of the message that may refer to them.
    pub fn resolve(&mut self, json: Json) -> Result<Value, String> {
        let mut missing = None;
        let value = Value::from_json_beside(json, &mut |number| {
            let bytes = usize::try_from(number).ok().and_then(|at| self.0.get_mut(at)?.take());
            missing = missing.or(bytes.is_none().then_some(number));
            bytes
        });
        missing.map_or(Ok(value), |number| {
            Err(format!("the bytes with the number {number} were not sent, or are used twice"))
        })
    }
}

/// `None` at the end of the input. A line that cannot be read takes the bytes before it along.
fn receive(input: &mut Input) -> io::Result<Option<Received>> {
    let mut attachments = Attachments::default();
    loop {
        let json = match read_line(input)? {
            Some(Ok(json)) => json,
            Some(Err(problem)) => return Ok(Some(Received::Message(Err(problem)))),
            None => return Ok(None),
        };
        if let Some(Header { bytes: len }) = read_as(&json, "bytes") {
            // The buffer grows as the bytes come, so a wrong length allocates nothing.
            let mut bytes = Vec::new();
            if (input.take(len).read_to_end(&mut bytes)? as u64) < len {
                return Ok(None);
            }
            attachments.0.push(Some(Value::Bytes(bytes.into())));
        } else if let Some(written) = read_as(&json, "written") {
            return Ok(Some(Received::Written(written)));
        } else {
            return Ok(Some(Received::Message(Ok(Message { json, attachments }))));
        }
    }
}

/// Reads an object that has `key`, if it is of that kind in all else too.
fn read_as<T: DeserializeOwned>(json: &Json, key: &str) -> Option<T> {
    json.get(key).and_then(|_| T::deserialize(json).ok())
}

fn read_line(input: &mut Input) -> io::Result<Option<Result<Json, String>>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if input.take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        if line.len() > MAX_LINE && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            let limit = MAX_LINE >> 20;
            return Ok(Some(Err(format!("a line is at most {limit} MiB; send arrays as bytes"))));
        }
    }
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
    Ok(Some(serde_json::from_slice(line).map_err(unreadable)))
}

fn unreadable(error: serde_json::Error) -> String {
    format!("cannot read the line: {error}")
}
