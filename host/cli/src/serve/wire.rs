//! The two directions between the server and its client, and a request's way there and back.

use std::io::{self, BufRead, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use callbox::{Map, TrainerError, Value, printable};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::inbox::{Inbox, Message};

pub struct Wire {
    pub inbox: Inbox,
    output: Mutex<BufWriter<Box<dyn Write + Send>>>,
    /// Whether the client takes raw bytes. Otherwise it gets them in hex, inside the line.
    is_binary: AtomicBool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ok(Json),
    Error(String),
}

impl Wire {
    pub fn new(input: Box<dyn BufRead + Send>, output: Box<dyn Write + Send>) -> Self {
        let output = Mutex::new(BufWriter::new(output));
        Self { inbox: Inbox::new(input), output, is_binary: false.into() }
    }

    pub fn set_binary(&self, is_binary: bool) {
        self.is_binary.store(is_binary, Ordering::Relaxed);
    }

    pub fn send(&self, message: &Json) -> io::Result<()> {
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        writeln!(output, "{message}")?;
        output.flush()
    }

    /// The JSON of a value for the next message, whose bytes may go ahead of that message now.
    fn encode(&self, value: &Value) -> io::Result<Json> {
        if !self.is_binary.load(Ordering::Relaxed) {
            return Ok(value.to_json_beside(&mut |_| None));
        }
        let mut output = self.output.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut numbers, mut outcome) = (0.., Ok(()));
        let json = value.to_json_beside(&mut |value| {
            if let (Value::Bytes(bytes), Ok(())) = (value, &outcome) {
                outcome = writeln!(output, "{}", json!({ "bytes": bytes.len() }))
                    .and_then(|()| output.write_all(bytes));
            }
            numbers.next()
        });
        outcome.map(|()| json)
    }

    /// Sends a request, and waits for its answer.
    pub fn request(&self, name: &str, fields: &[(&str, Value)]) -> Result<Message, TrainerError> {
        let mut request = Map::from([("request".into(), name.into())]);
        request.extend(fields.iter().map(|(key, value)| ((*key).into(), value.clone())));
        // A client that has gone is no plugin's fault.
        let gone = |_| TrainerError::Interrupted;
        self.encode(&request.into()).and_then(|request| self.send(&request)).map_err(gone)?;
        loop {
            let message = self.inbox.next_message().map_err(gone)?;
            match message.ok_or(TrainerError::Interrupted)?.and_then(Message::read) {
                Ok((Answer::Ok(json), attachments)) => return Ok(Message { json, attachments }),
                Ok((Answer::Error(why), _)) => return Err(failed(why)),
                Err(problem) => {
                    let message = format!("{problem}; a request is waiting for its answer");
                    self.send(&refusal("protocol", &message, false)).map_err(gone)?;
                }
            }
        }
    }
}

pub fn failed(why: impl Into<String>) -> TrainerError {
    TrainerError::Failed(why.into().into())
}

pub fn refusal(kind: &str, message: &str, is_closed: bool) -> Json {
    let message = message.lines().map(printable).collect::<Vec<_>>().join("\n");
    json!({ "error": { "kind": kind, "message": message, "closed": is_closed } })
}
