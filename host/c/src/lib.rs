//! `libcallbox`. It translates, and holds no rules. `callbox.h` is generated from these files.

mod events;
mod pointer;
mod run;
mod status;
mod trainer;
