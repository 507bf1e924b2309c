//! The engine on a real disk, with closures as its plugins.

mod closures;
mod commit;
mod contracts;
mod model;
mod plugins;
mod ranks;
