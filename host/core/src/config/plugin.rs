//! One plugin's entry in a config.

use std::collections::BTreeSet;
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
    /// All that the plugin is given, from beside `use` and from under `with`.
    pub settings: Map,
    /// The names of those from under `with`, which the host must not act on.
    pub(super) under_with: BTreeSet<String>,
    pub sandbox: Sandbox,
    /// The name of the policy that adds it to every run, if one does.
    pub policy: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Sandbox {
    pub limits: Vec<(Limit, u64)>,
    pub grant: Grants,
    pub deny: Grants,
    /// `None` leaves it to the policy.
    pub on_error: Option<OnError>,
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

impl OnError {
    /// In the order of the enum.
    pub(super) const ALL: [(&str, Self); 2] = [("fail", Self::Fail), ("disable", Self::Disable)];

    pub(super) fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }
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

    /// Adds those under a table's `plugins` to a list.
    pub(super) fn read_all(table: &mut Table, list: &mut Vec<Self>) -> Result<(), String> {
        let mut plugins = table.table("plugins")?;
        plugins.keys().iter().try_for_each(|name| Self::read(name, &mut plugins)?.join(list))
    }

    /// Goes at the end of a list, unless its name is taken.
    pub(super) fn join(self, list: &mut Vec<Self>) -> Result<(), String> {
        // Two names that differ only by case would share a folder, on some file systems.
        let Some(other) = list.iter().find(|other| other.name.eq_ignore_ascii_case(&self.name))
        else {
            list.push(self);
            return Ok(());
        };
        let (name, other) = (&self.name, &other.name);
        Err(match &self.policy {
            Some(policy) => {
                format!("{policy} adds a plugin `{name}` to every run; give `{other}` another name")
            }
            None => {
                format!("the plugin names `{other}` and `{name}` must differ by more than case")
            }
        })
    }

    fn read(name: &str, plugins: &mut Table) -> Result<Self, String> {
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
        let with = table.table("with")?.rest()?;
        let mut settings = table.rest()?;
        if !functions_in(settings.values()).is_empty() {
            sandbox.grant.insert(Grant::Calls);
        }
        if let Some(key) = with.keys().find(|key| settings.contains_key(*key)) {
            let (beside, under) = (table.quote(key), table.quote(&format!("with.{key}")));
            return Err(format!("{under} is given as {beside} already; remove one"));
        }
        let under_with = with.keys().cloned().collect();
        settings.extend(with);
        Ok(Self {
            name: name.into(),
            source,
            reference,
            base: table.base.clone(),
            output_dir,
            sandbox,
            settings,
            under_with,
            policy: None,
        })
    }

    /// The names of the script's functions that its settings hand it.
    pub fn functions(&self) -> Vec<String> {
        functions_in(self.settings.keys().filter_map(|key| self.trusted_setting(key)))
    }

    /// A setting that the host may act on, which one from under `with` is not.
    pub fn trusted_setting(&self, key: &str) -> Option<&Value> {
        self.settings.get(key).filter(|_| !self.under_with.contains(key))
    }

    /// Refuses a setting that the plugin did not declare.
    pub fn check_keys(&self, declared: &[&str]) -> Result<(), String> {
        let Some(key) = self.settings.keys().find(|key| !declared.contains(&key.as_str())) else {
            return Ok(());
        };
        let meant = if key == "grants" { "grant" } else { key };
        if Sandbox::has_key(meant) {
            return Err(format!("there is no setting `{key}`; did you mean `sandbox.{meant}`?"));
        }
        let hosts =
            ["output_dir", "sandbox"].into_iter().filter(|_| !self.under_with.contains(key));
        let valid = declared.iter().copied().chain(hosts);
        Err(format!("there is no setting `{}`; {}", printable(key), suggest(key, valid)))
    }
}

impl Sandbox {
    fn has_key(key: &str) -> bool {
        // The Python front end takes these two out of the table before it is read here.
        ["expose", "variables"].contains(&key) || Table::asks_for(key, Self::read)
    }

    fn read(table: &mut Table) -> Result<Self, String> {
        let mut grants = |key| {
            Ok::<_, String>(table.list(key, str::parse::<Grant>)?.into_iter().flatten().collect())
        };
        let (grant, deny) = (grants("grant")?, grants("deny")?);
        let sha256 = table.text("sha256")?.map(|text| parse_digest(&text)).transpose();
        Ok(Self {
            grant,
            deny,
            on_error: table.choice("on_error", &OnError::ALL)?,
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

fn functions_in<'a>(settings: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let mut names = Vec::new();
    let mut left: Vec<_> = settings.collect();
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

#[cfg(test)]
mod tests {
    use crate::Config;

    #[test]
    fn nothing_under_with_is_the_hosts() {
        let with = r#"{"use": "b.py", "output_dir": "/", "sandbox": {"grant": "weights"},
                       "call": {"$function": "other.notify"}, "with": 1}"#;
        let config =
            format!(r#"{{"plugins": {{"p": {{"use": "a.py", "n": 1, "with": {with}}}}}}}"#);
        let plugin = Config::from_json(&config).unwrap().plugins.remove(0);
        assert_eq!(plugin.source, "a.py");
        assert!(plugin.output_dir.is_none() && plugin.sandbox.grant.is_empty());
        assert!(plugin.functions().is_empty());
        let keys = Vec::from_iter(plugin.settings.keys());
        assert_eq!(keys, ["n", "use", "output_dir", "sandbox", "call", "with"]);
        assert!(plugin.trusted_setting("n").is_some() && plugin.trusted_setting("use").is_none());
    }

    #[test]
    fn with_cannot_replace_a_setting() {
        let error = Config::from_toml("plugins.p = { use = 'a.py', n = 1, with.n = 2 }");
        assert_eq!(
            error.unwrap_err().to_string(),
            "`plugins.p.with.n` is given as `plugins.p.n` already; remove one"
        );
    }
}
