//! The caller's pointers, each of which the header requires to be valid or null.

use std::ffi::{CStr, CString, c_char};

use callbox::{Error, Result};

pub fn null(name: &str) -> Error {
    Error::Usage(format!("`{name}` is null"))
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: it is not null, so it is a valid string.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str().map_err(|_| Error::Usage(format!("`{name}` is not UTF-8")))
}

/// Stores what `make` gives, which is not called if there is nowhere to put it.
pub unsafe fn put<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> Result {
    if out.is_null() {
        return Err(null("out"));
    }
    // SAFETY: it is not null, so it is valid to write.
    make().map(|value| unsafe { out.write(value) })
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}
