//! `callbox serve`. `docs/reference/stdio.md` gives the protocol.

mod call;
mod client;
mod data;
mod group;
mod inbox;
mod wire;

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use callbox::{Config, Decision, Error, Options, Passing, Run};
use serde_json::{Value as Json, json};

use call::{Call, Open, Session};
use client::Client;
use group::ClientGroup;
use inbox::{Attachments, Message};
use wire::Wire;

const PROTOCOL: u32 = 1;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML or JSON config
    config: PathBuf,
}

struct Server {
    config: Config,
    options: Options,
    wire: Arc<Wire>,
    session: Option<Session>,
    decisions: Receiver<Decision>,
}

pub(crate) fn run(args: Args, mut options: Options) -> anyhow::Result<()> {
    // A scheduler signals every process of a job, and this one must outlive the last checkpoint.
    options.handle_signals = true;
    let config = Config::from_file(args.config)?;
    Ok(serve(config, options, BufReader::new(io::stdin()), io::stdout())?)
}

/// Answers each line until the input ends. A run that is still open is left resumable.
pub fn serve(
    config: Config,
    mut options: Options,
    input: impl BufRead + Send + 'static,
    output: impl Write + Send + 'static,
) -> io::Result<()> {
    let (sender, decisions) = channel();
    options.observe = Some(Arc::new(move |decision| drop(sender.send(decision))));
    let wire = Arc::new(Wire::new(Box::new(input), Box::new(output)));
    let mut server = Server { config, options, wire: wire.clone(), session: None, decisions };
    while let Some(message) = wire.inbox.next_message()? {
        match message.and_then(Message::read) {
            Ok((call, attachments)) => server.reply_to(call, attachments)?,
            Err(problem) => wire.send(&server.refusal("protocol", &problem))?,
        }
    }
    Ok(())
}

impl Server {
    /// A signal that the call has served ends the process, but only after the reply has gone.
    fn reply_to(&mut self, call: Call, attachments: Attachments) -> io::Result<()> {
        let is_terminate = matches!(call, Call::Terminate {});
        Passing::Later.begin();
        let outcome = self.answer(call, attachments);
        let is_saved = is_terminate && outcome.is_ok();
        let sent = self.wire.send(&match outcome {
            Ok(reply) => json!({ "ok": reply }),
            Err(error) => self.refusal(kind(&error), &error.to_string()),
        });
        if is_saved { Passing::AtOnce } else { Passing::WhenServed }.begin();
        sent
    }

    fn answer(&mut self, call: Call, attachments: Attachments) -> callbox::Result<Json> {
        let (mut reply, session) = match (&mut self.session, call) {
            (Some(session), call) => (session.carry_out(call, attachments)?, session),
            (None, Call::Open(open)) => {
                let session = self.open(open)?;
                let reply = json!({ "resumed": session.run.resumed_from().is_some() });
                (reply, self.session.insert(session))
            }
            (None, _) => return Err(Error::Usage("the first call must be `open`".into())),
        };
        session.client.release_dropped();
        let (run, position) = (&session.run, session.run.position());
        (reply["epoch"], reply["step"]) = (position.epoch.into(), position.step.into());
        (reply["batch"], reply["stop"]) = (position.batch.into(), json!(run.stop()));
        reply["should_stop"] = run.should_stop().into();
        reply["decisions"] = json!(self.decisions.try_iter().collect::<Vec<_>>());
        if let Some(signal) = Passing::postponed() {
            reply["signal"] = signal.to_string().into();
        }
        Ok(reply)
    }

    fn open(&self, open: Open) -> callbox::Result<Session> {
        let Open { protocol, trainer, why_unsavable, group, binary, config, options } = open;
        if protocol != PROTOCOL {
            return Err(Error::Usage(format!(
                "this callbox speaks protocol {PROTOCOL}, not {protocol}"
            )));
        }
        self.wire.set_binary(binary);
        let mut client = Client::new(self.wire.clone(), trainer, why_unsavable)?;
        let config = self.config.clone().with_keys(config)?;
        let mut options = self.options.clone().with_keys(options)?;
        if let Some(place) = group {
            options.group = Some(Arc::new(ClientGroup { place, wire: self.wire.clone() }));
        }
        Ok(Session::new(Run::open(config, options, &mut client)?, client))
    }

    fn refusal(&self, kind: &str, message: &str) -> Json {
        let is_closed = self.session.as_ref().is_none_or(|session| session.run.is_closed());
        wire::refusal(kind, message, is_closed)
    }
}

/// What kind of error it is, as JSON names it.
pub(crate) fn kind(error: &Error) -> &'static str {
    match error {
        Error::Config(_) => "config",
        Error::Plugin { .. } => "plugin",
        Error::Trainer { .. } => "trainer",
        Error::Resume(_) => "resume",
        Error::InUse(_) => "in_use",
        Error::Data(_) => "data",
        Error::Usage(_) => "usage",
        Error::Io { .. } | Error::Store(_) => "storage",
        Error::Rank { .. } => "rank",
        _ => "other",
    }
}
