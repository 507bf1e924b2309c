//! The pictures and texts that plugins have shown.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use callbox::PluginStatus;

use super::html::Text;
use crate::text::cut;

/// The page stays small enough to open and to send.
const MOST_SHOWN: usize = 48;
const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_TEXT_CHARS: usize = 4000;

/// A section with the newest of each name, or nothing if there are none.
pub fn section(plugins: &[PluginStatus]) -> String {
    let mut found = Vec::new();
    for plugin in plugins {
        gather(&plugin.folder.join("media"), Path::new(""), &mut found);
    }
    if found.is_empty() {
        return String::new();
    }
    let figures: String = found.iter().take(MOST_SHOWN).map(figure).collect();
    let rest = match found.len().saturating_sub(MOST_SHOWN) {
        0 => String::new(),
        count => format!("<p>{count} more are in the plugins' <code>media</code> folders.</p>\n"),
    };
    format!("<h2>Pictures and texts</h2>\n<div class=\"media\">\n{figures}</div>\n{rest}")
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

fn figure(Shown { name, position: (epoch, step), path }: &Shown) -> String {
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_FILE_BYTES);
    let body = match is_small.then(|| std::fs::read(path).ok()).flatten() {
        None => format!("<p>See {}</p>", Text(&path.to_string_lossy())),
        Some(png) if path.extension().is_some_and(|ending| ending == "png") => {
            let data = BASE64_STANDARD.encode(png);
            format!(r#"<img alt="{}" src="data:image/png;base64,{data}">"#, Text(name))
        }
        Some(text) => {
            let text = String::from_utf8_lossy(&text);
            let end = text.char_indices().nth(MAX_TEXT_CHARS).map_or(text.len(), |(at, _)| at);
            format!("<pre>{}</pre>", Text(&text[..end]))
        }
    };
    let name = Text(&cut(name, 100)).to_string();
    format!(
        "<figure><figcaption>{name} <small>epoch {epoch}, step {step}</small></figcaption>{body}</figure>\n"
    )
}
