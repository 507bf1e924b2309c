//! The caller's pointers, each of which the header requires to be valid or null.

use std::ffi::{CStr, CString, c_char};

use callbox::{Error, Map, Result};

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

/// An array that may be null if it is empty.
pub unsafe fn items<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        // SAFETY: it is not null, so it has `count` items.
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}

/// Copies a struct that starts with its size. The fields that the caller's header lacks keep their
/// defaults. `oldest` is the size in the first header that had the struct.
pub unsafe fn read_sized<T: Default>(pointer: *const T, oldest: usize, name: &str) -> Result<T> {
    let mut copy = T::default();
    if pointer.is_null() {
        return Ok(copy);
    }
    // SAFETY: it is not null, and `size` comes first in every release.
    let size = unsafe { pointer.cast::<usize>().read() };
    if size < oldest || !size.is_multiple_of(align_of::<T>()) {
        return Err(Error::Usage(format!("the `size` of a {name} must be sizeof({name})")));
    }
    // SAFETY: the caller's struct has `size` bytes, and the fields that it shares with ours.
    unsafe { pointer.cast::<u8>().copy_to((&raw mut copy).cast(), size.min(size_of::<T>())) };
    Ok(copy)
}

/// Reads a JSON object, or takes null for an empty one.
pub unsafe fn object(
    pointer: *const c_char,
    name: &str,
    error: fn(String) -> Error,
) -> Result<Map> {
    if pointer.is_null() {
        return Ok(Map::new());
    }
    // SAFETY: it is not null, so it is a valid string.
    let json = unsafe { text(pointer, name)? };
    serde_json::from_str(json).map_err(|problem| error(format!("cannot read `{name}`: {problem}")))
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}
