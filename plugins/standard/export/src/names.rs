//! Names of the form `<folder>/<stem>-<digits>/<subdirectory>`.

use callbox_plugin::{Result, Run, bail};

#[derive(Default)]
pub struct Names {
    folder: String,
    stem: String,
    subdirectory: String,
}

/// The exports that are on disk, whoever wrote them.
pub struct OnDisk {
    /// In numeric order.
    pub names: Vec<String>,
    pub next_id: u128,
}

impl Names {
    pub fn new(base_name: &str, subdirectory: &str) -> Result<Self> {
        let mut parts = normalize("base_name", base_name)?;
        let Some(stem) = parts.pop() else { bail!("`base_name` cannot be empty") };
        Ok(Self {
            folder: parts.join("/"),
            stem: stem.into(),
            subdirectory: normalize("subdirectory", subdirectory)?.join("/"),
        })
    }

    pub fn name(&self, id: u128) -> String {
        self.path(&format!("{}-{id}", self.stem))
    }

    pub fn find(&self, run: &Run) -> Result<OnDisk> {
        let entries = run.models.entries(&self.folder)?;
        let mut numbered: Vec<_> =
            entries.iter().filter_map(|entry| Some((self.id(entry)?, entry))).collect();
        numbered.sort_unstable();
        let mut names = Vec::new();
        for (_, entry) in &numbered {
            // Rotation leaves the folder around a subdirectory, which is no longer an export.
            let name = self.path(entry);
            if self.subdirectory.is_empty() || run.models.exists(&name)? {
                names.push(name);
            }
        }
        Ok(OnDisk { names, next_id: numbered.last().map_or(0, |(id, _)| id.saturating_add(1)) })
    }

    fn id(&self, entry: &str) -> Option<u128> {
        let digits = entry.strip_prefix(&self.stem)?.strip_prefix('-')?;
        digits.bytes().all(|byte| byte.is_ascii_digit()).then(|| digits.parse().ok())?
    }

    fn path(&self, entry: &str) -> String {
        let parts = [&self.folder, entry, &self.subdirectory];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
    }
}

fn normalize<'a>(setting: &str, path: &'a str) -> Result<Vec<&'a str>> {
    let mut parts = Vec::new();
    let mut escapes = path.starts_with('/');
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => escapes |= parts.pop().is_none(),
            part => parts.push(part),
        }
    }
    if escapes {
        bail!(
            "`{setting}` must stay inside the plugin's folder; set `output_dir` to export elsewhere"
        );
    }
    Ok(parts)
}
