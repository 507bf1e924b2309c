//! Gathers all the source that a Python plugin may read: its file or its package folder, and the
//! packages that its config names, with their dependencies.
//! None of it runs here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use callbox_core::config::{Limit, Limits};
use callbox_core::paths::read_bounded;
use callbox_core::plugin::FileRead;
use callbox_core::plugin::view::Files;
use callbox_core::text::printable;
use callbox_core::{Halt, IoContext, Name, Options, Policy};

use crate::inputs::Reads;
use crate::wasm::Script;

const MAX_FILES: usize = 20_000;
/// Native code cannot be loaded, and a package often has pure Python to use in its place.
const COMPILED: [&str; 5] = ["pyc", "so", "pyd", "dylib", "dll"];
const GIVE_ARRAYS: [&str; 5] = [".predict", ".get_weights(", ".numpy(", "_to_numpy(", "sklearn"];
/// Keras's own callbacks whose source uses NumPy, as they appear in a list of base classes.
const KERAS_BASES: [&str; 7] = [
    "CSVLogger)",
    "EarlyStopping)",
    "LearningRateScheduler)",
    "ModelCheckpoint)",
    "Progbar",
    "ReduceLROnPlateau)",
    "TerminateOnNaN)",
];

pub fn is_python(path: &Path) -> bool {
    is_source(path) || path.is_dir()
}

pub fn is_source(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("py"))
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first == '_' || first.is_alphabetic())
        && name.chars().all(|each| each == '_' || each.is_alphanumeric())
}

pub fn read_script(
    path: &Path,
    class: Option<String>,
    packages: &[String],
    mut reader: Reader<'_>,
    options: &Options,
) -> Result<Script, Halt> {
    let real = path.canonicalize().to("read", path)?;
    let name = path.file_name().or(real.file_name()).unwrap_or_default().to_string_lossy();
    let (file_name, source) = if path.is_dir() {
        if !path.join("__init__.py").is_file() {
            return Err(Halt::fault(
                "the folder has no __init__.py; add one that defines or imports the plugin's \
                 class, or name one .py file",
            ));
        }
        reader.add(path, &name, Some(&real))?;
        (format!("{name}/__init__.py"), reader.read(&path.join("__init__.py"))?)
    } else {
        (name.into(), reader.read(path)?)
    };
    let modules = reader.files.0.iter().filter(|(name, _)| name.as_str().ends_with(".py"));
    let uses_numpy = modules.map(|(_, text)| text).chain([&source]).any(|text| wants_numpy(text));

    let mut script = Script { file_name, class, source, uses_numpy, files: Files::default() };
    for package in packages {
        if package != "numpy" {
            reader.add_package(package, path.parent().unwrap_or(path), options)?;
        } else if installed_numpy(options).is_some() {
            script.uses_numpy = true;
        } else {
            return Err(Halt::fault(
                "`sandbox.packages` names numpy, but NumPy for plugins is not installed; run \
                 `make numpy` in callbox's source folder",
            ));
        }
    }
    Ok(Script { files: reader.files, ..script })
}

/// The folder of the wheel that `make numpy` builds, if that is installed.
pub fn installed_numpy(options: &Options) -> Option<PathBuf> {
    installed_package("callbox_numpy", options)
}

pub fn installed_package(name: &str, options: &Options) -> Option<PathBuf> {
    Some(locate(&[name], options).ok()?.pop()?.1)
}

/// Whether a line imports NumPy, or a framework's callback calls what gives arrays there.
fn wants_numpy(source: &[u8]) -> bool {
    let source = String::from_utf8_lossy(source);
    let imports_it = |statement: &str| {
        let words = statement.split(|each: char| each != '_' && !each.is_alphanumeric());
        match words.filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["import", ref modules @ ..] => modules.contains(&"numpy"),
            ["from", "numpy", ref rest @ ..] => rest.contains(&"import"),
            _ => false,
        }
    };
    let code = source.lines().map(|line| line.split('#').next().unwrap_or_default());
    code.flat_map(|line| line.split([';', ':', '\r'])).any(imports_it)
        || (!source.contains("callbox_plugin")
            && (GIVE_ARRAYS.iter().any(|word| source.contains(word))
                || source.contains("keras") && KERAS_BASES.iter().any(|it| source.contains(it))))
}

/// The top-level modules that `locate.py` finds, each with its file or folder.
fn locate(arguments: &[&str], options: &Options) -> Result<Vec<(String, PathBuf)>, String> {
    let python = options.python();
    let mut command = Command::new(&python);
    command.args(["-c", include_str!("locate.py")]).args(arguments).stdin(Stdio::null());
    let failed = |why: &str| {
        let (python, why) = (python.display(), printable(why));
        format!("cannot look for packages with {python}: {why}; set CALLBOX_PYTHON")
    };
    let output = command.output().map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or("")));
    }
    let fields: Vec<_> = output.stdout.split(|&byte| byte == 0).map(OsStr::from_bytes).collect();
    let pair = |[name, path]: &[&OsStr; 2]| (name.to_string_lossy().into(), path.into());
    Ok(fields.as_chunks().0.iter().map(pair).collect())
}

pub struct Reader<'a> {
    files: Files,
    bytes: u64,
    limits: &'a Limits,
    policy: &'a Policy,
    reads: &'a Reads,
}

impl<'a> Reader<'a> {
    pub fn new(limits: &'a Limits, policy: &'a Policy, reads: &'a Reads) -> Self {
        Self { files: Files::default(), bytes: 0, limits, policy, reads }
    }

    /// Looks beside the plugin first, as Python would for a script.
    fn add_package(&mut self, name: &str, beside: &Path, options: &Options) -> Result<(), Halt> {
        if !is_identifier(name) {
            return Err(Halt::fault(format!(
                "`sandbox.packages` has `{}`; give the top-level name that `import` takes",
                printable(name)
            )));
        }
        let (folder, file) = (beside.join(name), beside.join(name).with_extension("py"));
        let paths = if folder.join("__init__.py").is_file() {
            vec![(name.into(), folder)]
        } else if file.is_file() {
            vec![(name.into(), file)]
        } else {
            locate(&[name, "with its dependencies"], options).map_err(Halt::fault)?
        };
        if !paths.iter().any(|(module, _)| module == name) {
            return Err(Halt::fault(format!(
                "`sandbox.packages` names `{name}`, which is neither beside the plugin nor \
                 installed for {}",
                options.python().display()
            )));
        }
        for (name, path) in paths {
            if !is_python(&path) {
                return Err(Halt::fault(format!(
                    "`sandbox.packages` names `{name}`, which is not pure Python"
                )));
            }
            let place = if path.is_dir() { name.clone() } else { format!("{name}.py") };
            self.add(&path, &place, None)?;
            self.reads.note(FileRead::new("package", path.canonicalize().to("read", &path)?));
            self.add_metadata(&name, path.parent().unwrap_or(&path))?;
        }
        Ok(())
    }

    /// Many packages look up their own version when they are imported.
    fn add_metadata(&mut self, package: &str, site: &Path) -> Result<(), Halt> {
        let start = format!("{}-", package.to_lowercase());
        for entry in site.read_dir().to("list", site)?.flatten() {
            let (name, file) = (entry.file_name(), entry.path().join("METADATA"));
            let name = name.to_string_lossy().to_lowercase();
            let is_allowed = |policy: &Policy| {
                file.canonicalize().is_ok_and(|it| policy.check_code(&it).is_ok())
            };
            if name.starts_with(&start)
                && name.ends_with(".dist-info")
                && file.is_file()
                && is_allowed(self.policy)
            {
                self.add(&file, &format!("{name}/METADATA"), None)?;
            }
        }
        Ok(())
    }

    /// Adds a file, or a folder without its hidden files. Links may not lead out of `bounds`, so
    /// that a package from a stranger cannot take in the user's own files.
    fn add(&mut self, path: &Path, place: &str, bounds: Option<&Path>) -> Result<(), Halt> {
        let name = Name::entry(place).map_err(Halt::fault)?;
        let real = path.canonicalize().to("read", path)?;
        if bounds.is_some_and(|bounds| !real.starts_with(bounds)) {
            return Err(Halt::fault(format!("{name} is a link that leads out of the package")));
        }
        self.policy.check_code(&real).map_err(Halt::fault)?;
        if self.files.0.len() >= MAX_FILES {
            return Err(Halt::fault(format!("it has more than {MAX_FILES} files")));
        }
        if !real.is_dir() {
            let data = self.read(path)?;
            self.files.0.entry(name).or_insert(data);
            return Ok(());
        }
        for entry in path.read_dir().to("list", path)? {
            let entry = entry.to("list", path)?;
            let (child, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            let is_compiled = child.extension().is_some_and(|it| COMPILED.iter().any(|c| it == *c));
            if !name.starts_with('.') && name != "__pycache__" && !is_compiled {
                self.add(&child, &format!("{place}/{name}"), bounds)?;
            }
        }
        Ok(())
    }

    fn read(&mut self, path: &Path) -> Result<Vec<u8>, Halt> {
        let data = read_bounded(path, self.limits[Limit::ComponentSize] - self.bytes)?;
        let data = data.ok_or_else(|| self.limits.exceeded(Limit::ComponentSize))?;
        self.bytes += data.len() as u64;
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::wants_numpy;

    #[test]
    fn numpy_is_wanted_by_an_import_and_not_by_a_mention() {
        for source in [
            "\u{feff}import numpy as np",
            "import math, numpy\r\n",
            "def f():\n\tfrom numpy.linalg import norm",
            "try: import numpy",
            "class A(Callback):\n  def f(self): self.model.predict(x)",
        ] {
            assert!(wants_numpy(source.as_bytes()), "{source}");
        }
        for source in [
            "# import numpy",
            "import numpy_financial  # not numpy",
            "from math import inf\n'''from numpy we take nothing'''",
            "import callbox_plugin\nself.model.predict(x)",
        ] {
            assert!(!wants_numpy(source.as_bytes()), "{source}");
        }
    }
}
