//! `callbox plugins`, `callbox inspect` and `callbox check`

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use callbox::{Config, Description, Options, Value};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct InspectArgs {
    /// A standard plugin's name, or a .wasm or .py file
    plugin: String,
    /// A pure-Python package that it may import
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<String>,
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
    let plugin = callbox::inspect(&args.plugin, &args.packages, options)?;
    if args.json {
        return crate::write_json(out, &plugin);
    }
    writeln!(out, "{}: {}", callbox::printable(&plugin.name), plugin.about)?;
    writeln!(out, "sha256: {}", plugin.sha256)?;
    if let Some(reference) = &plugin.reference {
        writeln!(out, "reference: {reference}")?;
    }
    writeln!(out, "hooks: {}", hooks(&plugin))?;
    writeln!(out, "needs: {}", or_none(&plugin.grants))?;
    writeln!(out, "settings:{}", if plugin.settings.is_empty() { " none" } else { "" })?;
    write_settings(&plugin, out)
}

pub fn check(args: CheckArgs, options: &Options, out: &mut dyn Write) -> Result<()> {
    let mut config = Config::from_file(&args.config)?;
    if !config.has_dir() {
        // The training script is to give it. Nothing is written there.
        config = config.with_dir(args.config.with_file_name("run"));
    }
    let mut options = options.clone();
    options.boosting = args.boosting;
    let plugins = callbox::check(&config, &options)?;
    if args.json {
        return crate::write_json(out, &plugins);
    }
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

fn hooks(plugin: &Description) -> String {
    let hook = |(&name, &every): (&&str, &u64)| {
        if every == 1 { name.into() } else { format!("{name} (every {every})") }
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
