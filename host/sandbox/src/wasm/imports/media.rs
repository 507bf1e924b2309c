use callbox_core::Name;
use callbox_core::config::{Grant, Limit};
use callbox_core::plugin::{Media, Request};

use super::wit::media::Host;
use super::{Answer, Context, Refusal};

impl Context {
    fn show(&mut self, name: &str, bytes: usize, media: Media) -> Answer {
        self.require(Grant::Metrics)?;
        self.meter.limits.check(Limit::ValueSize, bytes as u64)?;
        let name = self.parse_path(name, Name::entry)?;
        media.check(&self.input).map_err(Refusal::invalid)?;
        let bytes = bytes + name.as_str().len();
        self.queue(Request::Show(name, media), bytes)
    }
}

impl Host for Context {
    fn image(&mut self, name: String, png: Vec<u8>) -> Answer {
        self.show(&name, png.len(), Media::Image(png))
    }

    fn text(&mut self, name: String, text: String) -> Answer {
        self.show(&name, text.len(), Media::Text(text))
    }
}
