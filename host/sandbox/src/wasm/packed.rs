//! The argument of the `on-packed-iteration` hooks, whose layout is in `wit/hooks.wit`.

use callbox_core::plugin::Input;

/// Enough for most trainers' metrics, so that it seldom has to grow.
const CAPACITY: usize = 256;

pub fn pack(Input { metrics, position, .. }: &Input) -> Vec<u8> {
    let mut packed = Vec::with_capacity(CAPACITY);
    let names: usize = metrics.iter().map(|(name, _)| name.len() + 1).sum();
    packed.extend((names as u32).to_le_bytes());
    for (name, _) in metrics.iter() {
        packed.extend_from_slice(name.as_bytes());
        packed.push(0xFF);
    }
    for count in [position.epoch, position.step, position.batch] {
        packed.extend(count.to_le_bytes());
    }
    for (_, value) in metrics.iter() {
        packed.extend(value.to_le_bytes());
    }
    packed
}
