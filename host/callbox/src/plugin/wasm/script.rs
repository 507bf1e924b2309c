//! A script, alone or bundled with its interpreter as the component's last section.

use serde::{Deserialize, Serialize};
use wasm_encoder::{ComponentSection, CustomSection};
use wasmparser::BinaryReader;

const SECTION: &str = "callbox:script";

#[derive(Clone, Serialize, Deserialize)]
pub struct Script {
    pub file_name: String,
    pub source: Vec<u8>,
}

pub fn bundle(mut interpreter: Vec<u8>, script: &Script) -> Vec<u8> {
    let data = [script.file_name.as_bytes(), &script.source].join(&0);
    CustomSection { name: SECTION.into(), data: data.into() }.append_to_component(&mut interpreter);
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
            section.read_string().ok().filter(|name| id == 0 && *name == SECTION)?;
            let data = section.read_bytes(section.bytes_remaining()).ok()?;
            let (name, source) = data.split_at(data.iter().position(|&byte| byte == 0)?);
            let script = Script {
                file_name: String::from_utf8_lossy(name).into(),
                source: source[1..].into(),
            };
            return Some((&component[..start], script));
        }
    }
}
