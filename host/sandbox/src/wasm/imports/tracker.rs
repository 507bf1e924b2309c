use callbox_core::config::{Grant, Limit};
use callbox_core::plugin::{Request, TrackerCall};

use super::wit::tracker::{Host, Value};
use super::wit::types::Part;
use super::{Answer, Context, Refusal, values};

impl Context {
    fn track(&mut self, call: TrackerCall, argument: Value) -> Answer {
        self.require(Grant::Tracker)?;
        if !matches!(argument.first(), Some(Part::Mapping(_))) {
            return Err(Refusal::invalid("the tracker takes a mapping"));
        }
        let bytes = values::size(&argument);
        self.meter.limits.check(Limit::ValueSize, bytes as u64)?;
        self.queue(Request::Track(call, values::assemble(argument)?), bytes)
    }
}

impl Host for Context {
    fn open(&mut self, options: Value) -> Answer {
        self.track(TrackerCall::Open, options)
    }

    fn log(&mut self, values: Value) -> Answer {
        self.track(TrackerCall::Log, values)
    }

    fn summarize(&mut self, values: Value) -> Answer {
        self.track(TrackerCall::Summarize, values)
    }

    fn finish(&mut self) -> Answer {
        self.track(TrackerCall::Finish, vec![Part::Mapping(0)])
    }
}
