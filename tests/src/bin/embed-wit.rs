//! For `scripts/build-speedups`: notes in a module that it imports the WIT's interfaces `packed` and
//! `handles`. componentize-py links a module to the host only by such a note.

use std::error::Error;

use wit_component::{StringEncoding, embed_component_metadata};

const WORLD: &str = "package callbox:speedups; world speedups {
    import callbox:plugin/packed@0.1.1;
    import callbox:plugin/handles@0.1.1;
}";

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: embed-wit MODULE")?;
    let mut resolve = wit_parser::Resolve::default();
    resolve.push_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../wit"))?;
    let package = resolve.push_str("speedups.wit", WORLD)?;
    let world = resolve.select_world(&[package], None)?;
    let mut module = std::fs::read(&path)?;
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    Ok(std::fs::write(path, module)?)
}
