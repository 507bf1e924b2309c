//! The parts of TensorBoard's `Event` message that hold scalars.

use prost::Message;

use crate::text::widen;

#[derive(Message)]
pub struct Event {
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(bytes = "vec", tag = "1")]
    tag: Vec<u8>,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
    #[prost(message, optional, tag = "8")]
    tensor: Option<Tensor>,
}

#[derive(Message)]
struct Tensor {
    #[prost(int32, tag = "1")]
    dtype: i32,
    /// Left encoded, since it only matters whether it is empty.
    #[prost(bytes = "vec", tag = "2")]
    shape: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    content: Vec<u8>,
    #[prost(float, repeated, tag = "5")]
    floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    doubles: Vec<f64>,
}

impl Event {
    pub fn step(&self) -> u64 {
        self.step
    }

    pub fn is_restart(&self) -> bool {
        const START: i32 = 1;
        self.session_log.as_ref().is_some_and(|log| log.status == START)
    }

    /// The tag and number of each value that is not a histogram, an image or the like.
    pub fn scalars(self) -> impl Iterator<Item = (String, f64)> {
        self.summary.into_iter().flat_map(|summary| summary.values).filter_map(|value| {
            let number = value.simple_value.map(widen).or_else(|| value.tensor?.number())?;
            Some((String::from_utf8_lossy(&value.tag).into(), number))
        })
    }
}

impl Tensor {
    /// Its value, if it is one float or double.
    fn number(self) -> Option<f64> {
        const FLOAT: i32 = 1;
        const DOUBLE: i32 = 2;
        match (self.dtype, &self.floats[..], &self.doubles[..]) {
            _ if !self.shape.is_empty() => None,
            (FLOAT, &[number], _) => Some(widen(number)),
            (DOUBLE, _, &[number]) => Some(number),
            (FLOAT, ..) => self.content.try_into().ok().map(f32::from_le_bytes).map(widen),
            (DOUBLE, ..) => self.content.try_into().ok().map(f64::from_le_bytes),
            _ => None,
        }
    }
}
