//! Stands in for `confine.rs` where there is no seccomp.

const REFUSAL: &str = "only Linux can confine a process";

pub fn cut_ties(_parent: u32) -> Result<(), String> {
    Err(REFUSAL.into())
}

pub fn confine<T>(_memory: u64, _prepare: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    Err(REFUSAL.into())
}
