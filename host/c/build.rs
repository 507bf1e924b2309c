//! Decides what the dynamic loader sees of the library.

use std::env;

fn main() {
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    if !is_apple {
        // Some dependencies have C functions of their own, which could clash with the program's.
        println!("cargo::rustc-cdylib-link-arg=-Wl,--exclude-libs,ALL");
    }
    // Only `make install-c` sets this, since cargo's own folder has no file of that name.
    println!("cargo::rerun-if-env-changed=CALLBOX_SONAME");
    if let Ok(name) = env::var("CALLBOX_SONAME") {
        let option = if is_apple { "-install_name" } else { "-soname" };
        println!("cargo::rustc-cdylib-link-arg=-Wl,{option},{name}");
    }
}
