use std::time::Duration;

use callbox_core::config::Grant;
use callbox_core::plugin::{Background, Request};

use super::wit::checkpoints::Host;
use super::{Answer, Context, Phase, Refusal};

impl Host for Context {
    fn enable(&mut self, keep: Option<u32>) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.only_in(Phase::Configure)?;
        if keep == Some(0) {
            return Err(Refusal::invalid("at least one checkpoint must be kept"));
        }
        self.declared.keep = Some(keep.map_or(usize::MAX, |keep| keep as usize));
        Ok(())
    }

    fn keep_every(&mut self, n: u32) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.only_in(Phase::Configure)?;
        if n == 0 {
            return Err(Refusal::invalid("`keep_every` must be at least 1"));
        }
        self.declared.keep_every = Some(n);
        Ok(())
    }

    fn at_least_every(&mut self, seconds: u32) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.only_in(Phase::Configure)?;
        self.declared.checkpoint_interval = Some(Duration::from_secs(seconds.into()));
        Ok(())
    }

    fn write_in_background(&mut self) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.only_in(Phase::Configure)?;
        self.declared.background = Background::Always;
        Ok(())
    }

    fn write_in_background_if_large(&mut self) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.only_in(Phase::Configure)?;
        self.declared.background = Background::IfLarge;
        Ok(())
    }

    fn request(&mut self) -> Answer {
        self.require(Grant::Checkpoints)?;
        self.queue(Request::Checkpoint, 0)
    }
}
