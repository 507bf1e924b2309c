//! The rules for what a plugin adds to the run's record: metrics, pictures, texts and its
//! best evaluation.
//!
//! They are checked when the plugin asks, so that it can catch a refusal, and again when its request
//! is carried out, since a plugin's own process is not trusted.

use serde::{Deserialize, Serialize};

use super::Input;
use crate::text::printable;
use crate::{Best, Hook, Map, Name, Position, Value};

const MAX_NAME_BYTES: usize = 256;
const IMAGE_EVENT: &str = "callbox.image";
const TEXT_EVENT: &str = "callbox.text";

/// Refuses a metric that the event at hand cannot take.
pub fn check_metric(name: &str, hook: Hook, input: &Input) -> Result<(), String> {
    use Hook::{EpochEnd, EvaluationEnd, Event, IterationEnd};
    check_name(name)?;
    if !matches!(hook, IterationEnd | EvaluationEnd | EpochEnd | Event) || is_media(input) {
        Err("a metric is added at the end of an iteration, an evaluation or an epoch".into())
    } else if input.metrics.iter().any(|(other, _)| other == name) {
        Err(format!("there is a metric `{}` already, and it cannot be replaced", printable(name)))
    } else {
        Ok(())
    }
}

/// Refuses a best evaluation that cannot have happened by `now`.
pub fn check_best(best: &Best, now: Position) -> Result<(), String> {
    check_name(&best.metric)?;
    if best.value.is_nan() {
        Err("the best value cannot be NaN".into())
    } else if best.epoch > now.epoch || best.step > now.step {
        Err(format!("training has not come to epoch {}, step {}", best.epoch, best.step))
    } else {
        Ok(())
    }
}

fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let most = MAX_NAME_BYTES;
        return Err(format!("a metric's name is 1 to {most} bytes, without control characters"));
    }
    Ok(())
}

fn is_media(input: &Input) -> bool {
    input.event.as_ref().is_some_and(|(name, _)| name == IMAGE_EVENT || name == TEXT_EVENT)
}

#[derive(Serialize, Deserialize)]
pub enum Media {
    /// A PNG file.
    Image(#[serde(with = "crate::bytes")] Vec<u8>),
    Text(String),
}

impl Media {
    pub fn check(&self, input: &Input) -> Result<(), String> {
        if is_media(input) {
            return Err("a picture or a text cannot be shown in answer to another".into());
        }
        match self {
            Self::Image(png) if dimensions(png).is_none() => Err("a picture must be a PNG".into()),
            _ => Ok(()),
        }
    }

    /// Where it is kept in its plugin's folder, and that file's contents.
    pub fn file(&self, name: &Name, at: Position) -> Result<(Name, Vec<u8>), String> {
        let (ending, contents) = match self {
            Self::Image(png) => ("png", png.clone()),
            Self::Text(text) => ("txt", text.clone().into_bytes()),
        };
        let path = format!("media/{}/epoch-{}-step-{}.{ending}", name.as_str(), at.epoch, at.step);
        Ok((Name::entry(&path)?, contents))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Image(png) => png.len(),
            Self::Text(text) => text.len(),
        }
    }

    pub fn event_name(&self) -> &'static str {
        if matches!(self, Self::Image(_)) { IMAGE_EVENT } else { TEXT_EVENT }
    }

    /// The event that tells the other plugins of it.
    pub fn event(&self, name: &Name) -> (String, Value) {
        let mut values = Map::from([("name".into(), name.as_str().into())]);
        match self {
            Self::Image(png) => {
                let (width, height) = dimensions(png).unwrap_or_default();
                values.insert("png".into(), Value::Bytes(png.clone().into()));
                values.insert("width".into(), u64::from(width).into());
                values.insert("height".into(), u64::from(height).into());
            }
            Self::Text(text) => {
                values.insert("text".into(), text.as_str().into());
            }
        }
        (self.event_name().into(), values.into())
    }
}

/// A PNG starts with a signature and a header chunk, whose first fields are its width and height.
fn dimensions(png: &[u8]) -> Option<(u32, u32)> {
    let header = png.strip_prefix(b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR")?;
    let (width, rest) = header.split_first_chunk()?;
    Some((u32::from_be_bytes(*width), u32::from_be_bytes(*rest.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::{Best, Hook, Input, Media, Position, check_best, check_metric, dimensions};

    #[test]
    fn a_metric_is_new_and_has_an_event_to_go_to() {
        let mut input = Input::default();
        input.metrics.fill(&[("loss", 1.0)]);
        assert_eq!(check_metric("f1", Hook::EpochEnd, &input), Ok(()));
        assert!(check_metric("loss", Hook::EpochEnd, &input).unwrap_err().contains("replaced"));
        assert!(check_metric("f1", Hook::EpochBegin, &input).is_err());
        assert!(check_metric("a\nb", Hook::EpochEnd, &input).is_err());
    }

    #[test]
    fn the_best_is_a_number_from_the_past() {
        let now = Position { epoch: 3, step: 9, ..Position::default() };
        let best =
            Best { metric: "loss".into(), value: 0.5, higher_is_better: false, epoch: 3, step: 9 };
        assert_eq!(check_best(&best, now), Ok(()));
        assert!(check_best(&Best { epoch: 4, ..best.clone() }, now).is_err());
        assert!(check_best(&Best { value: f64::NAN, ..best }, now).is_err());
    }

    #[test]
    fn a_picture_is_a_png() {
        let png = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\x01\0\0\0\0\x02";
        assert_eq!(dimensions(png), Some((256, 2)));
        assert_eq!(dimensions(&png[..23]), None);
        assert!(Media::Image(b"<svg onload=x>".into()).check(&Input::default()).is_err());
    }
}
