//! `libcallbox`. It translates, and holds no rules. `callbox.h` is generated from these files.

mod events;
mod host;
mod model;
mod pointer;
mod questions;
mod run;
mod status;
mod tensor;
mod trainer;
