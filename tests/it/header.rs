//! `callbox.h` matches the source that it is generated from.

use std::path::Path;

#[test]
fn the_c_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../host/c");
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(root.join("callbox.h"), &header).unwrap();
    }
    assert!(std::fs::read(root.join("callbox.h")).unwrap() == header, "run `make snapshots`");
}
