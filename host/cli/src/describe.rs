//! `callbox plugins`, `callbox inspect` and `callbox check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use callbox::{Config, Culprit, Description, Error, Failure, Options, Value};
use serde_json::json;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct InspectArgs {
    /// A standard plugin's name, a .wasm or .py file, or an oci:// URL
    plugin: String,
    /// A pure-Python package that it may import
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// Run a plugin that you trust in this process, as `sandbox.isolate = false` does
    #[arg(long)]
    no_isolate: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// A TOML or JSON config
    config: PathBuf,
    /// Take epochs to be boosting rounds
    #[arg(long)]
    boosting: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn list(args: ListArgs, options: &Options, out: &mut dyn Write) -> Result<()> {
    let plugins = callbox::standard_plugins().map(|name| callbox::inspect(name, &[], options));
    let plugins = plugins.collect::<Result<Vec<_>, _>>()?;
    if args.json {
        return crate::write_json(out, &plugins);
    }
    for plugin in &plugins {
        writeln!(out, "{}: {}", plugin.name, plugin.about)?;
        write_settings(plugin, out)?;
        writeln!(out)?;
    }
    Ok(())
}

pub fn inspect(args: InspectArgs, options: &Options, out: &mut dyn Write) -> Result<()> {
    let isolate = args.no_isolate.then_some(false);
    let plugin = callbox::inspect_in(&args.plugin, &args.packages, isolate, options);
    if args.json {
        let culprit = Culprit { plugin: args.plugin, missing: Vec::new() };
        return write_outcome(plugin, Some(culprit), out);
    }
    let plugin = plugin?;
    writeln!(out, "{}: {}", callbox::printable(&plugin.name), plugin.about)?;
    writeln!(out, "sha256: {}", plugin.sha256)?;
    if let Some(reference) = &plugin.reference {
        writeln!(out, "reference: {reference}")?;
    }
    writeln!(out, "hooks: {}", hooks(&plugin))?;
    writeln!(out, "needs: {} (as far as is known before it runs)", or_none(&plugin.grants))?;
    writeln!(out, "settings:{}", if plugin.settings.is_empty() { " none" } else { "" })?;
    write_settings(&plugin, out)
}

pub fn check(args: CheckArgs, options: &Options, out: &mut dyn Write) -> Result<()> {
    let mut options = options.clone();
    options.boosting = args.boosting;
    let (plugins, culprit) = match Config::from_file(&args.config) {
        Ok(config) => callbox::review(&config, &options),
        Err(error) => (Err(error), None),
    };
    if args.json {
        return write_outcome(plugins, culprit, out);
    }
    let plugins = plugins?;
    for plugin in &plugins {
        writeln!(
            out,
            "{}\n  hooks: {}\n  grants: {}",
            plugin.name,
            hooks(plugin),
            or_none(&plugin.grants)
        )?;
    }
    Ok(writeln!(out, "the config is valid")?)
}

/// Prints a result as JSON. An error is then returned too, for the sake of the exit code.
fn write_outcome(
    outcome: callbox::Result<impl serde::Serialize>,
    culprit: Option<Culprit>,
    out: &mut dyn Write,
) -> Result<()> {
    let error = match outcome {
        Ok(described) => return crate::write_json(out, &described),
        Err(error) => error,
    };
    let (hook, limit) = match &error {
        Error::Plugin { hook, failure: Failure::Limit { limit, .. }, .. } => {
            (Some(hook), Some(limit))
        }
        Error::Plugin { hook, .. } => (Some(hook), None),
        _ => (None, None),
    };
    let (plugin, missing) = culprit.map(|it| (it.plugin, it.missing)).unzip();
    let fields = json!({
        "kind": crate::serve::kind(&error),
        "message": error.to_string(),
        "plugin": plugin,
        "hook": hook,
        "limit": limit,
        "needs": missing.unwrap_or_default(),
    });
    crate::write_json(out, &json!({ "error": fields }))?;
    Err(error.into())
}

fn hooks(plugin: &Description) -> String {
    let hook = |(&name, &every): (&&str, &u64)| {
        // `event` is the one hook through which all named events come.
        let name = match name {
            "event" if plugin.events.is_empty() => "named events".into(),
            "event" => callbox::printable(&plugin.events.join(", ")),
            _ => name.to_owned(),
        };
        if every == 1 { name } else { format!("{name} (every {every})") }
    };
    or_none(&plugin.hooks.iter().map(hook).collect::<Vec<_>>())
}

fn or_none(items: &[String]) -> String {
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

fn write_settings(plugin: &Description, out: &mut dyn Write) -> Result<()> {
    for setting in &plugin.settings {
        let default = match &setting.default {
            None => "; required".into(),
            Some(Value::Null) => String::new(),
            Some(default) => format!("; default {default}"),
        };
        writeln!(out, "  {} ({}{default})", setting.name, setting.expects)?;
        if !setting.doc.is_empty() {
            writeln!(out, "      {}", setting.doc)?;
        }
    }
    Ok(())
}
