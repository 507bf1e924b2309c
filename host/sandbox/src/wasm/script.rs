//! A script, alone or bundled with its interpreter as the component's last section.

use callbox_core::Name;
use callbox_core::plugin::view::Files;
use callbox_core::text::sha256;
use serde::{Deserialize, Serialize};
use wasm_encoder::{Component, ComponentSection, CustomSection, Encode};
use wasmparser::BinaryReader;

/// The section's name gives its format.
const SECTION: &str = "callbox:script-2";
/// In a component without an interpreter, an empty section that asks for the one with NumPy.
const NUMPY_SECTION: &str = "callbox:numpy";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Script {
    /// For a package, the path of its `__init__.py` among `files`.
    pub file_name: String,
    /// The class that the config chose, if it did.
    pub class: Option<String>,
    #[serde(with = "callbox_core::bytes")]
    pub source: Vec<u8>,
    /// All else that it may import or read.
    pub files: Files,
    /// Whether it is to run in the interpreter that has NumPy.
    pub uses_numpy: bool,
}

impl Script {
    /// A lone file's digest is the one that `sha256sum` gives.
    pub fn digest(&self) -> String {
        self.digest_with(&self.source)
    }

    /// The digest that the script would have with this source in place of its own.
    pub fn digest_with(&self, source: &[u8]) -> String {
        if self.class.is_none() && self.files.0.is_empty() {
            return sha256(source);
        }
        sha256(&self.encode(source))
    }

    /// A component with no code, which leaves the interpreter to the machine that runs it.
    pub fn alone_in_component(&self) -> Vec<u8> {
        bundle(no_interpreter(self.uses_numpy), self)
    }

    /// The script in what [`Self::alone_in_component`] made.
    pub fn from_component(component: &[u8]) -> Option<Self> {
        let (interpreter, script) = unbundle(component)?;
        let uses_numpy = [false, true].into_iter().find(|&it| interpreter == no_interpreter(it))?;
        Some(Self { uses_numpy, ..script })
    }

    fn encode(&self, source: &[u8]) -> Vec<u8> {
        // No Python source starts with a zero, so none has the digest of several files.
        let mut data = vec![0];
        self.file_name.as_str().encode(&mut data);
        self.class.as_deref().unwrap_or_default().encode(&mut data);
        source.encode(&mut data);
        for (name, contents) in &self.files.0 {
            name.as_str().encode(&mut data);
            contents[..].encode(&mut data);
        }
        data
    }

    fn decode(mut data: BinaryReader<'_>) -> Option<Self> {
        let bytes = |data: &mut BinaryReader<'_>| {
            let len = data.read_var_u32().ok()?;
            Some(data.read_bytes(len as usize).ok()?.to_vec())
        };
        data.read_u8().ok()?;
        let file_name = data.read_string().ok()?.into();
        let class = Some(data.read_string().ok()?.to_owned()).filter(|name| !name.is_empty());
        let mut script = Self { file_name, class, source: bytes(&mut data)?, ..Self::default() };
        while !data.eof() {
            script.files.0.insert(Name::entry(data.read_string().ok()?).ok()?, bytes(&mut data)?);
        }
        Some(script)
    }
}

fn no_interpreter(uses_numpy: bool) -> Vec<u8> {
    let mut component = Component::new();
    if uses_numpy {
        component.section(&CustomSection { name: NUMPY_SECTION.into(), data: [][..].into() });
    }
    component.finish()
}

pub fn bundle(mut interpreter: Vec<u8>, script: &Script) -> Vec<u8> {
    let section =
        CustomSection { name: SECTION.into(), data: script.encode(&script.source).into() };
    section.append_to_component(&mut interpreter);
    interpreter
}

/// The interpreter and the script. Bundles that share an interpreter thus share its compiled code.
pub fn unbundle(component: &[u8]) -> Option<(&[u8], Script)> {
    let mut sections = BinaryReader::new(component, 0);
    sections.read_bytes(8).ok()?;
    loop {
        let start = sections.current_position();
        let (id, mut section) = (sections.read_u8().ok()?, sections.read_reader().ok()?);
        if sections.eof() {
            let script = match (id, section.read_string().ok()?) {
                (0, SECTION) => Script::decode(section),
                _ => None,
            };
            return Some((&component[..start], script?));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Script, bundle, unbundle};
    use callbox_core::Name;

    const EMPTY: &[u8] = b"\0asm\x0d\0\x01\0";

    #[test]
    fn a_bundle_gives_back_all_that_went_in() {
        let mut script = Script { class: Some("A".into()), ..Script::default() };
        script.files.0.insert(Name::entry("a/b.py").unwrap(), b"\0\xff".into());
        let bundled = bundle(EMPTY.into(), &script);
        let (interpreter, found) = unbundle(&bundled).unwrap();
        assert_eq!((interpreter, found.digest()), (EMPTY, script.digest()));
        assert_eq!((found.class, found.files.0), (script.class, script.files.0));
    }

    #[test]
    fn a_script_without_its_interpreter_says_which_it_needs() {
        for uses_numpy in [false, true] {
            let script = Script { uses_numpy, source: b"pass".into(), ..Script::default() };
            let found = Script::from_component(&script.alone_in_component()).unwrap();
            assert_eq!((found.uses_numpy, found.digest()), (uses_numpy, script.digest()));
        }
        let with_code = bundle([EMPTY, b"\x01\x08\0asm\x01\0\0\0"].concat(), &Script::default());
        assert!(Script::from_component(&with_code).is_none());
    }
}
