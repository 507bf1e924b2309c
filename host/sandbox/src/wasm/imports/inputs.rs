use callbox_core::config::{Grant, Limit};

use super::wit::inputs::Host;
use super::wit::types::Error;
use super::{Answer, Context, Phase, Refusal};
use crate::inputs::NoInput;

impl Host for Context {
    fn read(&mut self, setting: String) -> Answer<Vec<u8>> {
        self.require(Grant::Inputs)?;
        self.only_in(Phase::Configure)?;
        self.inputs.read(&setting).map_err(|why| match why {
            NoInput::Invalid(problem) => Refusal::invalid(problem),
            NoInput::Unreadable(problem) => Refusal::Answer(Error::Io(problem)),
            NoInput::TooLarge => self.meter.limits.exceeded(Limit::Memory).into(),
        })
    }
}
