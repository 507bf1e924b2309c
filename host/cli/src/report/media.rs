//! The pictures and texts that plugins have shown.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use callbox::PluginStatus;
use maud::{Markup, html};

use super::html::Text;
use crate::text::cut;

/// The page stays small enough to open and to send.
const MOST_SHOWN: usize = 48;
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_TEXT_CHARS: usize = 4000;

/// A section with the newest of each name, or nothing if there are none.
pub fn section(plugins: &[PluginStatus]) -> Markup {
    let mut found = Vec::new();
    for plugin in plugins {
        gather(&plugin.folder.join("media"), Path::new(""), &mut found);
    }
    let hidden = found.len().saturating_sub(MOST_SHOWN);
    html! {
        @if !found.is_empty() {
            h2 { "Pictures and texts" }
            div.media { @for shown in found.iter().take(MOST_SHOWN) { (figure(shown)) } }
        }
        @if hidden > 0 {
            p { (hidden) " more are in the plugins' " code { "media" } " folders." }
        }
    }
}

struct Shown {
    name: String,
    /// Its epoch and step.
    position: (u64, u64),
    path: PathBuf,
}

/// A name may have several parts, and so be a path. Links are not followed.
fn gather(root: &Path, name: &Path, found: &mut Vec<Shown>) {
    let mut entries: Vec<_> = root.join(name).read_dir().into_iter().flatten().flatten().collect();
    entries.sort_by_key(|entry| entry.file_name());
    let files = entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
    let dated = files.filter_map(|file| Some((position(file.file_name().to_str()?)?, file.path())));
    if let Some((position, path)) = dated.max() {
        found.push(Shown { name: name.to_string_lossy().into(), position, path });
    }
    for entry in entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        gather(root, &name.join(entry.file_name()), found);
    }
}

fn position(file: &str) -> Option<(u64, u64)> {
    let stem = file.strip_suffix(".png").or(file.strip_suffix(".txt"))?;
    let (epoch, step) = stem.strip_prefix("epoch-")?.split_once("-step-")?;
    Some((epoch.parse().ok()?, step.parse().ok()?))
}

fn figure(Shown { name, position: (epoch, step), path }: &Shown) -> Markup {
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_FILE_BYTES);
    let body = match is_small.then(|| std::fs::read(path).ok()).flatten() {
        None => html! { p { "See " (Text(&path.to_string_lossy())) } },
        Some(png) if path.extension().is_some_and(|ending| ending == "png") => {
            html! { img alt=(Text(name)) src={ "data:image/png;base64," (BASE64_STANDARD.encode(png)) }; }
        }
        Some(text) => {
            let text: String =
                String::from_utf8_lossy(&text).chars().take(MAX_TEXT_CHARS).collect();
            html! { pre { (Text(&text)) } }
        }
    };
    html! {
        figure {
            figcaption { (Text(&cut(name, 100))) " " small { "epoch " (epoch) ", step " (step) } }
            (body)
        }
    }
}
