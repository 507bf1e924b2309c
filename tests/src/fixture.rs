//! Tiny plugins in WebAssembly text.
//!
//! In a body, `{text}` stands for a string's address and length. `{}` stands for the address that
//! a result is written to, and the call that it closes is followed by a check that fails the
//! plugin with the host's error.

use std::path::{Path, PathBuf};

use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

const WASI: &str = "
    package wasi:cli@0.2.3;
    interface stdout { resource output-stream; get-stdout: func() -> output-stream; }
    interface exit { exit: func(status: result); }";
const WORLD: &str = "
    package test:fixture;
    world fixture {
        include callbox:plugin/base@0.1.1;
        import wasi:cli/stdout@0.2.3;
        import wasi:cli/exit@0.2.3;
        export callbox:plugin/on-train@0.1.1;
        export callbox:plugin/on-epoch@0.1.1;
    }";

/// Each import's interface, name, name in a body, and parameters.
const IMPORTS: &[(&str, &str, &str, &str)] = &[
    ("manifest", "subscribe", "subscribe", "i32 i32 i64"),
    ("manifest", "about", "about", "i32 i32"),
    ("manifest", "any-setting", "any_setting", ""),
    ("log", "info", "info", "i32 i32"),
    ("log", "fail", "fail", "i32 i32"),
    ("state", "put", "put", "i32 i32 i32 i32"),
    ("stop", "request", "stop", "i32 i32 i32"),
    ("checkpoints", "request", "checkpoint", "i32"),
    ("files", "append", "append", "i32 i32 i32 i32 i32"),
    ("files", "publish", "publish", "i32 i32 i32 i32 i32"),
    ("files", "remove", "remove", "i32 i32 i32"),
    ("files", "read", "read", "i32 i32 i32"),
    ("files", "entries", "entries", "i32 i32 i32"),
    ("records", "write", "records", "i32 i32 i32 i32 i32 i32 i32 i32"),
    ("records", "write-spliced", "spliced", "i32 i32 i32 i32 i32 i32 i32 i32 i32 i32"),
    ("records", "finish", "finish", "i32 i32 i32 i32"),
    ("models", "save", "save", "i32 i32 i32 i32"),
    ("models", "load", "load", "i32 i32 i32"),
    ("models", "remove", "remove_model", "i32 i32 i32"),
    ("models", "restore", "restore", "i32"),
    ("hyperparameters", "set", "set", "i32 i32 i32 i32 i32"),
    ("tracker", "finish", "track", "i32"),
    ("inputs", "read", "input", "i32 i32 i32"),
];

#[derive(Clone, Default)]
pub struct Fixture {
    pub epoch_end: String,
    /// It runs only if `describe` subscribes to it.
    pub train_begin: String,
    pub describe: String,
    pub configure: String,
    pub snapshot: String,
    /// More items for the module.
    pub items: String,
}

impl Fixture {
    pub fn new(epoch_end: &str) -> Self {
        Self { epoch_end: epoch_end.into(), ..Self::default() }
    }

    pub fn write(&self, path: &Path) -> PathBuf {
        let mut resolve = Resolve::default();
        resolve.push_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../wit")).unwrap();
        resolve.push_str("wasi.wit", WASI).unwrap();
        let package = resolve.push_str("fixture.wit", WORLD).unwrap();
        let world = resolve.select_world(&[package], None).unwrap();
        let mut module = wat::parse_str(self.text()).unwrap();
        embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8).unwrap();
        std::fs::write(
            path,
            ComponentEncoder::default().module(&module).unwrap().encode().unwrap(),
        )
        .unwrap();
        path.into()
    }

    fn text(&self) -> String {
        let Self { epoch_end, train_begin, describe, configure, snapshot, items } = self;
        let import = |(interface, name, local, params): &(&str, &str, &str, &str)| {
            format!(
                r#"(import "callbox:plugin/{interface}@0.1.1" "{name}" (func ${local} (param {params})))"#
            )
        };
        let imports: String = IMPORTS.iter().map(import).collect();
        let export =
            |interface, name| format!(r#"func (export "callbox:plugin/{interface}@0.1.1#{name}")"#);
        let [describe_, configure_, snapshot_, restore] =
            ["describe", "configure", "snapshot", "restore"].map(|name| export("lifecycle", name));
        let [begin, end] = ["epoch-begin", "epoch-end"].map(|name| export("on-epoch", name));
        let [first, last] = ["train-begin", "train-end"].map(|name| export("on-train", name));
        let code = format!(
            r#"{imports}
            (import "wasi:cli/stdout@0.2.3" "get-stdout" (func $stdout (result i32)))
            (import "callbox:plugin/run@0.1.1" "resumed" (func $resumed (result i32)))
            (import "wasi:cli/exit@0.2.3" "exit" (func $exit (param i32)))
            (memory (export "memory") 32)
            (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 0x100000))
            (func $check (if (i32.load8_u (i32.const 16))
                (then (call $fail (i32.load (i32.const 24)) (i32.load (i32.const 28))))))
            (global $count (mut i32) (i32.const 0))
            ;; A file name that has not been used before.
            (func $fresh (result i32 i32)
                (global.set $count (i32.add (global.get $count) (i32.const 1)))
                (i32.store (i32.const 0) (i32.or (i32.const 0x40404040) (i32.and (i32.const 0x0f0f0f0f)
                    (i32.or (global.get $count) (i32.shl (global.get $count) (i32.const 12))))))
                (i32.const 0) (i32.const 4))
            ({describe_} (call $subscribe {{epoch-end}} (i64.const 1)) {describe})
            ({configure_} {configure})
            ({snapshot_} {snapshot})
            ({restore})
            ({first} (param i64 i64) {train_begin})
            ({last} (param i64 i64))
            ({begin} (param i64 i64))
            ({end} (param $epoch i64) (param $step i64) {epoch_end})
            {items}"#
        );

        let (mut text, mut strings, mut at) = (String::new(), String::new(), 1024);
        let code = code.replace("{})", "(i32.const 16)) (call $check)");
        let mut pieces = code.split(['{', '}']);
        while let Some(piece) = pieces.next() {
            text.push_str(piece);
            if let Some(string) = pieces.next() {
                text.push_str(&format!("(i32.const {at}) (i32.const {})", string.len()));
                strings.extend(string.bytes().map(|byte| format!("\\{byte:02x}")));
                at += string.len();
            }
        }
        format!(r#"(module {text} (data (i32.const 1024) "{strings}"))"#)
    }
}
