//! TensorFlow's `Event` message, and what goes in it.

use callbox_plugin::Tensor;

const BUCKETS: usize = 30;

/// A protobuf message, built a field at a time.
#[derive(Default)]
pub struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn double(self, field: u64, value: f64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2).varint(bytes.len() as u64).raw(bytes)
    }

    fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }
}

fn event(time: f64, step: u64) -> Message {
    Message::default().double(1, time).integer(2, step)
}

pub fn version(time: f64) -> Vec<u8> {
    event(time, 0).bytes(3, b"brain.Event:2").0
}

/// `SessionLog.START`
pub fn start(time: f64, step: u64) -> Vec<u8> {
    event(time, step).bytes(7, &Message::default().integer(1, 1).0).0
}

pub fn summary(time: f64, step: u64, values: Vec<Message>) -> Vec<u8> {
    let summary =
        values.iter().fold(Message::default(), |summary, value| summary.bytes(1, &value.0));
    event(time, step).bytes(5, &summary.0).0
}

pub fn scalar(tag: &str, value: f64) -> Message {
    Message::default().bytes(1, tag.as_bytes()).float(2, value as f32)
}

pub fn image(tag: &str, png: &[u8], width: u64, height: u64) -> Message {
    let image = Message::default().integer(1, height).integer(2, width).bytes(4, png);
    Message::default().bytes(1, tag.as_bytes()).bytes(4, &image.0)
}

/// A string tensor for TensorBoard's text tab. The tab renders Markdown, so each line is indented
/// to make the text a code block, in which nothing is markup.
pub fn text(tag: &str, text: &str) -> Message {
    const DT_STRING: u64 = 7;
    let block: Vec<_> = text.split(['\n', '\r']).map(|line| format!("    {line}")).collect();
    let tensor = Message::default().integer(1, DT_STRING).bytes(8, block.join("\n").as_bytes());
    let metadata = Message::default().bytes(1, &Message::default().bytes(1, b"text").0);
    Message::default().bytes(1, tag.as_bytes()).bytes(8, &tensor.0).bytes(9, &metadata.0)
}

/// Equal buckets from the least finite value to the greatest. `None` if there are none.
pub fn histogram(tensor: &Tensor) -> Option<Message> {
    let values = || tensor.values.numbers().filter(|value| value.is_finite());
    let (min, max) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
    let buckets = if min < max { BUCKETS } else { 1 };
    let width = (max - min) / buckets as f64;
    let (mut counts, mut sum, mut squares) = (vec![0.0; buckets], 0.0, 0.0);
    for value in values() {
        counts[(((value - min) / width) as usize).min(buckets - 1)] += 1.0;
        (sum, squares) = (sum + value, squares + value * value);
    }
    let totals = [min, max, counts.iter().sum(), sum, squares];
    let mut message = (1..)
        .zip(totals)
        .fold(Message::default(), |message, (field, total)| message.double(field, total));
    for (edge, count) in (1..).zip(counts) {
        message = message.double(6, min + width * f64::from(edge)).double(7, count);
    }
    Some(Message::default().bytes(1, tensor.name.as_bytes()).bytes(5, &message.0))
}
