use super::wit::stop::Host;
use super::{Answer, Context};
use crate::config::Grant;
use crate::request::Request;
use crate::text::printable;

const MAX_REASON_BYTES: usize = 1024;

impl Host for Context {
    fn request(&mut self, reason: String) -> Answer {
        self.require(Grant::Stop)?;
        let reason = printable(&reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
        self.queue(Request::Stop(reason), MAX_REASON_BYTES)
    }
}
