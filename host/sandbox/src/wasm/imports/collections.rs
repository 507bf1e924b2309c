use callbox_core::Hook;
use callbox_core::config::Grant;
use callbox_core::plugin::Request;

use super::wit::collections::Host;
use super::{Answer, Context, Refusal};
use crate::bounds::{MAX_COLLECTIONS, MAX_NAME_BYTES, SAMPLE_COLLECTIONS};

impl Host for Context {
    fn request(&mut self, name: String, rows: u32) -> Answer {
        self.collect(name, rows, true)
    }

    fn request_if_any(&mut self, name: String, rows: u32) -> Answer {
        self.collect(name, rows, false)
    }
}

impl Context {
    fn collect(&mut self, name: String, rows: u32, is_expected: bool) -> Answer {
        self.require(Grant::Data)?;
        if SAMPLE_COLLECTIONS.contains(&name.as_str()) {
            self.require(Grant::Samples)?;
        }
        if self.hook == Hook::Tensors || self.declared.every[Hook::Tensors as usize] == 0 {
            return Err(Refusal::invalid("a collection goes to `tensors`, from another hook"));
        }
        let asked = self
            .output
            .requests
            .iter()
            .filter(|request| matches!(request, Request::Collect { .. }));
        if asked.count() >= MAX_COLLECTIONS || name.len() > MAX_NAME_BYTES {
            return Err(Refusal::invalid(format!(
                "a hook can ask for {MAX_COLLECTIONS} collections, named in {MAX_NAME_BYTES} bytes"
            )));
        }
        self.queue(Request::Collect { name, rows, is_expected }, MAX_NAME_BYTES)
    }
}
