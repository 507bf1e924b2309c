//! Points in three rings that overlap, which no straight line can tell apart.

use std::f32::consts::TAU;

use burn::prelude::*;
use burn::tensor::Distribution;

pub const CLASSES: usize = 3;

pub struct Batch {
    pub points: Tensor<2>,
    pub labels: Tensor<1, Int>,
}

pub fn rings(rows: usize, device: &Device) -> Batch {
    let labels = Tensor::arange(0..rows as i64, device).remainder_scalar(CLASSES as i64);
    let noise = Tensor::<1>::random([rows], Distribution::Normal(0.5, 0.25), device);
    let radius = labels.clone().float() + noise;
    let angle = Tensor::<1>::random([rows], Distribution::Default, device) * TAU;
    let points = Tensor::stack(vec![radius.clone() * angle.clone().cos(), radius * angle.sin()], 1);
    Batch { points, labels }
}
