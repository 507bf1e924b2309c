use callbox_core::config::Grant;
use callbox_core::plugin::Request;
use callbox_core::text::printable;

use super::wit::stop::Host;
use super::{Answer, Context};
use crate::bounds::MAX_REASON_BYTES;

impl Context {
    fn queue_stop(&mut self, reason: &str, request: fn(String) -> Request) -> Answer {
        self.require(Grant::Stop)?;
        let reason = printable(&reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]);
        self.queue(request(reason), MAX_REASON_BYTES)
    }
}

impl Host for Context {
    fn request(&mut self, reason: String) -> Answer {
        self.queue_stop(&reason, Request::Stop)
    }

    fn abort(&mut self, reason: String) -> Answer {
        self.queue_stop(&reason, Request::Abort)
    }
}
