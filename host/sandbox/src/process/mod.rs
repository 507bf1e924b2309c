//! A plugin in a confined child process: the second wall, behind WebAssembly's.
//!
//! The child runs the same guest as the host would. The parent assumes that a plugin has broken
//! out of WebAssembly and taken the child over, so it checks all that the child sends.
//!
//! | in the parent | between them | in the child |
//! |---|---|---|
//! | `isolated` stands in for the guest | `messages` | `child` compiles or runs a plugin |
//! | `compiler` gets its code | `pipe` | `confine` takes its rights away |
//! | `checks` admits what it asks for | | |
//! | `link` talks to it, over a `stream` | | |
//! | `launch` starts and ends it | | |

mod checks;
mod child;
mod compiler;
#[cfg_attr(not(target_os = "linux"), path = "cannot_confine.rs")]
mod confine;
#[cfg(any(test, feature = "fuzz"))]
pub mod impostor;
mod isolated;
mod launch;
mod link;
mod messages;
mod pipe;
mod stream;
#[cfg(test)]
mod tests;
mod window;

pub use child::serve_if_sandbox;
pub use isolated::Isolated;
