//! `callbox test`

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use anyhow::{Context, Result, bail};
use callbox::{Config, Error, Level, Map, Options, Value};

use crate::metric_log::{self, Event, Kind};
use crate::player::{Flags, Player};
use crate::stand_in::FakeModel;

const NAME: &str = "plugin";

#[derive(clap::Args)]
pub struct Args {
    /// A standard plugin's name, a .wasm or .py file, or an oci:// URL
    plugin: String,
    /// A run folder, JSON Lines, CSV with a header, a trainer_state.json or TensorBoard's events
    log: PathBuf,
    /// A setting, with its value as JSON or plain text
    #[arg(long = "set", value_name = "NAME=VALUE")]
    settings: Vec<String>,
    /// What to grant besides `stop` and `files`
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "checkpoints,models,hyperparameters,data,tracker,samples,metrics,predict,weights"
    )]
    grant: Vec<String>,
    /// A pure-Python package that it may import
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// A setting that is a function of the script, or a method of one. It returns nothing
    #[arg(long = "function", value_name = "NAME[.METHOD]")]
    functions: Vec<String>,
    /// How many classes the made-up model predicts. With 1, it gives one probability a row
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    classes: u64,
    /// Run a plugin that you trust in this process, as `sandbox.isolate = false` does
    #[arg(long)]
    no_isolate: bool,
    #[command(flatten)]
    flags: Flags,
}

/// One of the two runs, in a scratch folder.
struct Side {
    player: Player,
    config: Config,
    options: Options,
    messages: Receiver<String>,
    scratch: Box<dyn AsRef<Path>>,
}

pub fn run(args: Args, options: Options, out: &mut dyn Write) -> Result<()> {
    let config = config(&args)?;
    let log = metric_log::read(&args.log, &config, &options)?;
    // Loading it first shows any progress message, which the two runs would hide.
    callbox::check(&config.clone().with_dir(callbox::scratch_dir(&options)?.as_ref()), &options)
        .map_err(with_flags_for_setting)?;
    let mut straight = Side::open(&config, &options, &args, &log)?;
    let mut resumed = Side::open(&config, &options, &args, &log)?;
    let mut resumes = 0;
    for event in &log {
        let place = format!("epoch {}, step {}", straight.player.run.position().epoch, event.step);
        straight.player.play(event)?;
        resumed.player.play(event).with_context(|| format!("in {place}, only after a resume"))?;
        if event.kind != Kind::Iteration {
            straight.player.checkpoint()?;
            resumed.player.checkpoint()?;
        }
        compare(&mut straight, &mut resumed, &place)?;
        if straight.player.run.should_stop() {
            break;
        }
        if event.kind != Kind::Iteration {
            resumed.reopen(&args, &log).with_context(|| format!("on resuming after {place}"))?;
            resumes += 1;
        }
    }
    straight.player.finish()?;
    resumed.player.finish().context("at the end of training, only after a resume")?;
    compare(&mut straight, &mut resumed, "the end of training")?;
    Ok(writeln!(out, "the same decisions, messages and files with {resumes} resumes as with none")?)
}

/// This command has no config file, so the error for a missing setting says how to give one.
fn with_flags_for_setting(error: Error) -> Error {
    let text = error.to_string();
    match text.strip_suffix("` must be given").and_then(|start| start.rsplit_once('`')) {
        Some((_, name)) => Error::Config(format!(
            "{text}, with `--set {name}=VALUE`, or with `--function {name}` if it is a function"
        )),
        None => error,
    }
}

fn config(args: &Args) -> Result<Config> {
    let mut plugin = Map::new();
    for setting in &args.settings {
        let (name, value) = setting
            .split_once('=')
            .with_context(|| format!("`--set {setting}` needs `=` and a value"))?;
        plugin.insert(
            name.trim().into(),
            serde_json::from_str(value).unwrap_or_else(|_| value.into()),
        );
    }
    for name in &args.functions {
        let function = Value::from(Map::from([("$function".into(), name.as_str().into())]));
        let Some((setting, method)) = name.split_once('.') else {
            plugin.insert(name.clone(), function);
            continue;
        };
        let mut methods = match plugin.get(setting).and_then(|object| object.get("$object")) {
            Some(Value::Map(methods)) => methods.clone(),
            _ => Map::new(),
        };
        methods.insert(method.into(), function);
        plugin.insert(setting.into(), Map::from([("$object".into(), methods.into())]).into());
    }
    let grants =
        args.grant.iter().filter(|grant| !grant.is_empty()).map(|grant| grant.as_str().into());
    plugin.insert("use".into(), args.plugin.as_str().into());
    let mut sandbox = Map::from([("grant".into(), Value::List(grants.collect()))]);
    if args.no_isolate {
        sandbox.insert("isolate".into(), false.into());
    }
    if !args.packages.is_empty() {
        let packages = args.packages.iter().map(|name| name.as_str().into());
        sandbox.insert("packages".into(), Value::List(packages.collect()));
    }
    plugin.insert("sandbox".into(), sandbox.into());
    let backup = Map::from([("use".into(), "backup".into())]);
    let plugins = Map::from([(NAME.into(), plugin.into()), ("backup".into(), backup.into())]);
    Ok(Config::from_map([("plugins".into(), plugins.into())].into())?.confined())
}

fn compare(straight: &mut Side, resumed: &mut Side, place: &str) -> Result<()> {
    let (expected, actual) = (straight.observe()?, resumed.observe()?);
    let Some(at) =
        (0..expected.len().max(actual.len())).find(|&at| expected.get(at) != actual.get(at))
    else {
        return Ok(());
    };
    let show = |seen: &[String]| seen.get(at).cloned().unwrap_or("nothing".into());
    bail!(
        "the plugin differs after a resume, first in {place}\n  straight: {}\n  resumed:  {}\n\
         it depends on something that is not in its saved state, or on a clock or randomness",
        show(&expected),
        show(&actual)
    )
}

impl Side {
    fn open(config: &Config, options: &Options, args: &Args, log: &[Event]) -> Result<Self> {
        let scratch = Box::new(callbox::scratch_dir(options)?);
        let config = config.clone().with_dir((*scratch).as_ref());
        let (sender, messages) = channel();
        let mut options = options.clone();
        options.report = Arc::new(move |level, message| {
            // A warning may well be given once an attempt.
            if level == Level::Info {
                let _ = sender.send(message.to_owned());
            }
        });
        Ok(Self {
            player: Player::open(
                config.clone(),
                options.clone(),
                &args.flags,
                log,
                Some(FakeModel::new(args.classes)),
            )?,
            config,
            options,
            messages,
            scratch,
        })
    }

    fn reopen(&mut self, args: &Args, log: &[Event]) -> Result<()> {
        self.player.run.abandon();
        let model = Some(FakeModel::new(args.classes));
        self.player =
            Player::open(self.config.clone(), self.options.clone(), &args.flags, log, model)?;
        if let Some(change) = &self.player.trainer.last_change {
            bail!("the plugin {change} as training begins again, where a straight run does not");
        }
        // Every attempt begins with `train-begin`. What that leaves in files is still compared.
        self.player.decisions();
        self.player.trainer.seen.clear();
        self.messages.try_iter().for_each(drop);
        Ok(())
    }

    /// What the plugin has done since the last look, and what its folder holds.
    fn observe(&mut self) -> Result<Vec<String>> {
        let decisions =
            self.player.decisions().into_iter().filter(|decision| decision.plugin == NAME);
        let mut seen: Vec<_> = decisions.map(|decision| decision.request).collect();
        seen.append(&mut self.player.trainer.seen);
        seen.extend(self.messages.try_iter());
        let (folder, mut files) = ((*self.scratch).as_ref().join(NAME), BTreeMap::new());
        list_files(&folder, &mut files)?;
        for (path, contents) in files {
            let mut hasher = DefaultHasher::new();
            contents.hash(&mut hasher);
            let tail = contents[contents.len().saturating_sub(60)..].escape_ascii();
            let path = path.strip_prefix(&folder)?.display();
            seen.push(format!(
                "the file {path} ({} bytes, hash {:x}) ending in \"{tail}\"",
                contents.len(),
                hasher.finish()
            ));
        }
        Ok(seen)
    }
}

fn list_files(folder: &Path, files: &mut BTreeMap<PathBuf, Vec<u8>>) -> Result<()> {
    for entry in folder.read_dir().into_iter().flatten() {
        let path = entry?.path();
        if path.is_dir() {
            list_files(&path, files)?;
        } else {
            files.insert(path.clone(), std::fs::read(path)?);
        }
    }
    Ok(())
}
