//! One plugin's entry in a config.

use std::path::PathBuf;

use super::{Grant, Grants, Limit, Place, Table};
use crate::registry::Reference;
use crate::text::{printable, suggest};
use crate::{Map, Result, Value};

#[derive(Debug, Clone)]
pub struct PluginConfig {
    pub name: String,
    /// A standard name, a path or an `oci://` URL, as it was typed.
    pub source: String,
    /// What `source` says, if it is a URL. A run adds the digest that a tag stands for.
    pub reference: Option<Reference>,
    /// What `source` and paths among the settings are relative to.
    pub base: PathBuf,
    pub output_dir: Option<Place>,
    pub settings: Map,
    pub sandbox: Sandbox,
}

#[derive(Debug, Clone)]
pub struct Sandbox {
    pub limits: Vec<(Limit, u64)>,
    pub grant: Grants,
    pub deny: Grants,
    pub on_error: OnError,
    pub sha256: Option<String>,
    pub every_rank: bool,
    /// `None` leaves it to the policy.
    pub isolate: Option<bool>,
    /// The Python packages that it may import.
    pub packages: Vec<String>,
    pub tracker: Option<Destination>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    Disable,
}

/// A service that a tracker's journal can be delivered to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Wandb,
    Mlflow,
}

impl Destination {
    /// In the order of the enum.
    const ALL: [(&str, Self); 2] = [("wandb", Self::Wandb), ("mlflow", Self::Mlflow)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(other, _)| *other == name).map(|(_, named)| named)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

impl PluginConfig {
    /// A plugin that is used on its own, outside a run.
    pub fn alone(name: &str, source: &str, mut keys: Map) -> Result<Self> {
        keys.insert("use".into(), source.into());
        Table::read_map(keys, |table| Self::read_keys(name, table))
    }

    pub(super) fn read(name: &str, plugins: &mut Table) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=128).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(format!(
                "`{}` cannot name a plugin; use up to 128 letters, digits, `_` and `-`",
                printable(name)
            ));
        }
        Self::read_keys(name, &mut plugins.named_table(name)?)
    }

    fn read_keys(name: &str, table: &mut Table) -> Result<Self, String> {
        let Some(source) = table.text("use")? else {
            return Err(format!(
                "{} is missing; set it to a standard plugin's name, or a .wasm or .py file",
                table.quote("use")
            ));
        };
        let reference = Reference::parse(&source)
            .map_err(|problem| format!("{}: {problem}", table.quote("use")))?;
        let mut sandbox = table.table("sandbox")?.read_all(Sandbox::read)?;
        // A standard plugin that is named after a destination delivers there.
        sandbox.tracker = sandbox.tracker.or(Destination::named(&source));
        let output_dir = table.place("output_dir")?;
        let settings = table.rest()?;
        if !functions_in(&settings).is_empty() {
            sandbox.grant.insert(Grant::Calls);
        }
        Ok(Self {
            name: name.into(),
            source,
            reference,
            base: table.base.clone(),
            output_dir,
            sandbox,
            settings,
        })
    }

    /// The names of the script's functions that its settings hand it.
    pub fn functions(&self) -> Vec<String> {
        functions_in(&self.settings)
    }

    /// Refuses a setting that the plugin did not declare.
    pub fn check_keys(&self, declared: &[&str]) -> Result<(), String> {
        let Some(key) = self.settings.keys().find(|key| !declared.contains(&key.as_str())) else {
            return Ok(());
        };
        let valid = declared.iter().copied().chain(["output_dir", "sandbox"]);
        Err(format!("there is no setting `{}`; {}", printable(key), suggest(key, valid)))
    }
}

impl Sandbox {
    fn read(table: &mut Table) -> Result<Self, String> {
        let mut grants = |key| {
            Ok::<_, String>(table.list(key, str::parse::<Grant>)?.into_iter().flatten().collect())
        };
        let (grant, deny) = (grants("grant")?, grants("deny")?);
        let on_error =
            table.choice("on_error", &[("fail", OnError::Fail), ("disable", OnError::Disable)])?;
        let sha256 = table.text("sha256")?.map(|text| parse_digest(&text)).transpose();
        Ok(Self {
            grant,
            deny,
            on_error: on_error.unwrap_or(OnError::Fail),
            sha256: sha256.map_err(|problem| format!("{}: {problem}", table.quote("sha256")))?,
            every_rank: table.flag("every_rank")?.unwrap_or(false),
            isolate: table.flag("isolate")?,
            packages: table
                .list("packages", |name| Ok(name.trim().to_owned()))?
                .unwrap_or_default(),
            tracker: table.choice("tracker", &Destination::ALL)?,
            limits: Limit::read_all(table)?,
        })
    }
}

fn functions_in(settings: &Map) -> Vec<String> {
    let mut names = Vec::new();
    let mut left: Vec<_> = settings.values().collect();
    while let Some(value) = left.pop() {
        names.extend(value.get("$function").and_then(Value::as_str).map(String::from));
        match value {
            Value::List(items) => left.extend(items),
            Value::Map(entries) => left.extend(entries.values()),
            _ => {}
        }
    }
    names
}

pub(super) fn parse_digest(text: &str) -> Result<String, String> {
    let digest = text.trim().trim_start_matches("sha256:").to_ascii_lowercase();
    if digest.len() != 64 || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(format!(
            "`{}` is not 64 hex digits; `callbox inspect` shows a digest",
            printable(text)
        ));
    }
    Ok(digest)
}
