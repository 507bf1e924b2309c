//! The operator's ceilings, which a run's config can only narrow.

use std::path::{Path, PathBuf};

use super::plugin::parse_digest;
use super::table::{parse_toml, resolve};
use super::{Grant, Grants, Limit, Limits, Place, PluginConfig, Table};
use crate::paths::{check_writable, real_path};
use crate::registry::Signers;
use crate::{Error, IoContext, Result, found};

const SYSTEM_POLICY: &str = "/etc/callbox/policy.toml";

/// What plugins may be given on this machine. `docs/security.md` lists the keys.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    /// Something is allowed only if every layer allows it.
    layers: Vec<Layer>,
}

#[derive(Debug, Clone)]
struct Layer {
    /// What to call it in a message.
    name: String,
    ceilings: Vec<(Limit, u64)>,
    grants: Grants,
    output_roots: Option<Vec<Place>>,
    digests: Option<Vec<String>>,
    signers: Option<Vec<PathBuf>>,
    isolate: Option<Isolate>,
}

/// Which plugins must each run in a process of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Isolate {
    All,
    /// All but the standard plugins.
    Custom,
}

impl Policy {
    /// Reads a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let layer = Table::read_file(path.as_ref(), |table| {
            // A file that a failed copy left empty must not lift every restriction.
            if table.keys().is_empty() {
                return Err("the policy is empty; give it a key, or remove the file".into());
            }
            Layer::read(table)
        })?;
        let name = format!("the policy {}", path.as_ref().display());
        Ok(Self { layers: vec![Layer { name, ..layer }] })
    }

    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self> {
        let keys = parse_toml(text).map_err(Error::Config)?;
        Ok(Self { layers: vec![Table::read_map(keys, Layer::read)?] })
    }

    /// The machine's policy, those in `CALLBOX_POLICY`, and the embedder's.
    #[doc(hidden)]
    pub fn in_force(embedder: Option<&Self>) -> Result<Self> {
        let system = Path::new(SYSTEM_POLICY);
        // One that exists but cannot be read is an error, never an open door.
        let system =
            found(system.symlink_metadata()).to("read", system)?.map(|_| system.to_owned());
        let listed = std::env::var_os("CALLBOX_POLICY").unwrap_or_default();
        let listed = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
        let mut policy = embedder.cloned().unwrap_or_default();
        for path in system.into_iter().chain(listed) {
            policy.layers.extend(Self::from_file(path)?.layers);
        }
        Ok(policy)
    }

    /// A default above a ceiling is lowered to it. A config that asks for more is refused.
    #[doc(hidden)]
    pub fn limits(
        &self,
        plugin: &PluginConfig,
        defaults: &[(Limit, u64)],
    ) -> Result<Limits, String> {
        let mut limits = Limits::default();
        defaults
            .iter()
            .chain(&plugin.sandbox.limits)
            .for_each(|&(limit, value)| limits.set(limit, value));
        for layer in &self.layers {
            for &(limit, ceiling) in &layer.ceilings {
                if plugin
                    .sandbox
                    .limits
                    .iter()
                    .any(|&(asked, value)| asked == limit && value > ceiling)
                {
                    let (key, ceiling) = (limit.key(), limit.show(ceiling));
                    return Err(format!(
                        "`sandbox.{key}` is above {ceiling}, the most that {} allows",
                        layer.name
                    ));
                }
                limits.set(limit, limits[limit].min(ceiling));
            }
        }
        Ok(limits)
    }

    /// Whether a plugin is to run in a process of its own. A config that opts out is refused.
    #[doc(hidden)]
    pub fn isolates(&self, plugin: &PluginConfig, is_standard: bool) -> Result<bool, String> {
        let insists = |layer: &&Layer| {
            layer.isolate.is_some_and(|which| which == Isolate::All || !is_standard)
        };
        match (self.layers.iter().find(insists), plugin.sandbox.isolate) {
            (Some(layer), Some(false)) => {
                Err(format!("`sandbox.isolate` is false, but {} isolates this plugin", layer.name))
            }
            (Some(_), _) => Ok(true),
            (None, asked) => Ok(asked.unwrap_or(false)),
        }
    }

    /// The name of a policy that withholds a grant.
    #[doc(hidden)]
    pub fn withholder(&self, grant: Grant) -> Option<&str> {
        self.layers
            .iter()
            .find(|layer| !layer.grants.contains(grant))
            .map(|layer| layer.name.as_str())
    }

    #[doc(hidden)]
    pub fn grants(&self) -> Grants {
        self.layers.iter().fold(Grants::all(), |grants, layer| grants & layer.grants)
    }

    #[doc(hidden)]
    pub fn check_digest(&self, digest: &str, is_standard: bool) -> Result<(), String> {
        let admits = |allowed: &String| allowed == digest || (is_standard && allowed == "standard");
        let refuses = |layer: &&Layer| {
            layer.digests.as_ref().is_some_and(|digests| !digests.iter().any(admits))
        };
        match self.layers.iter().find(refuses) {
            Some(layer) => {
                Err(format!("its digest {digest} is not among the `digests` of {}", layer.name))
            }
            None => Ok(()),
        }
    }

    /// The keys of each layer that wants plugins from registries signed.
    #[doc(hidden)]
    pub fn signers(&self) -> Vec<Signers<'_>> {
        let keys = self.layers.iter().filter_map(|layer| Some((layer, layer.signers.as_ref()?)));
        keys.map(|(layer, keys)| Signers { policy: &layer.name, keys }).collect()
    }

    /// A folder that temporary runs may be made in: the system's, or else an output root.
    #[doc(hidden)]
    pub fn scratch_root(&self) -> Result<PathBuf> {
        let roots = self.layers.iter().flat_map(|layer| layer.output_roots.iter().flatten());
        let local = roots.filter_map(|root| match root {
            Place::Local(path) => Some(path.clone()),
            Place::Remote(_) => None,
        });
        let mut candidates = [std::env::temp_dir()].into_iter().chain(local);
        let usable = |path: PathBuf| {
            let real = real_path(&path).ok()?;
            self.check_output(&Place::Local(real.clone())).ok()?;
            check_writable(&real).ok().map(|()| real)
        };
        candidates.find_map(usable).ok_or_else(|| {
            Error::Config("no local folder in the policy's `output_roots` can be written to".into())
        })
    }

    /// A local path has had its links resolved.
    #[doc(hidden)]
    pub fn check_output(&self, place: &Place) -> Result {
        let admits = |root: &Place| match (place, root) {
            (Place::Local(path), Place::Local(root)) => {
                real_path(root).is_ok_and(|root| path.starts_with(root))
            }
            (Place::Remote(url), Place::Remote(root)) => url.is_within(root),
            _ => false,
        };
        let refuses = |layer: &&Layer| {
            layer.output_roots.as_ref().is_some_and(|roots| !roots.iter().any(admits))
        };
        self.layers.iter().find(refuses).map_or(Ok(()), |layer| {
            Err(Error::Config(format!("{place} is outside the `output_roots` of {}", layer.name)))
        })
    }
}

impl Layer {
    fn read(table: &mut Table) -> Result<Self, String> {
        let base = table.base.clone();
        let digest =
            |text: &str| if text == "standard" { Ok(text.into()) } else { parse_digest(text) };
        Ok(Self {
            name: "the program's policy".into(),
            ceilings: table.table("limits")?.read_all(Limit::read_all)?,
            grants: table
                .list("grants", str::parse::<Grant>)?
                .map_or(Grants::all(), Grants::from_iter),
            output_roots: table.list("output_roots", |root| Place::parse(&base, root))?,
            digests: table.list("digests", digest)?,
            signers: table.list("signers", |key| resolve(&base, key))?,
            isolate: table
                .choice("isolate", &[("all", Isolate::All), ("custom", Isolate::Custom)])?,
        })
    }
}
