//! How a hook fails.

use std::fmt;

use crate::bindings::callbox::plugin::types;

/// What hooks return.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A failure. Returned from a hook, it fails the plugin with its message.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The plugin lacks a grant. The message names the setting that would allow the call.
    Denied(String),
    /// Anything else.
    Failed(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(message) | Self::Failed(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for Error {}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Failed(message)
    }
}

impl From<&str> for Error {
    fn from(message: &str) -> Self {
        Self::Failed(message.into())
    }
}

#[doc(hidden)]
impl From<types::Error> for Error {
    fn from(error: types::Error) -> Self {
        match error {
            types::Error::Denied(message) => Self::Denied(message),
            types::Error::Invalid(message) | types::Error::Io(message) => Self::Failed(message),
        }
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => {
        return ::std::result::Result::Err($crate::Error::Failed(::std::format!($($message)*)))
    };
}
