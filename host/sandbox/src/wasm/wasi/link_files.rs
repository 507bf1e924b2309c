//! Defines the functions of `wasi:filesystem`, and those of `wasi:io` that reach files.

use wasmtime::Result;
use wasmtime::component::{LinkerInstance, Val};

use super::descriptors::identity;
use super::file_system::FIRST_KEY;
use super::types::{
    DescriptorFlags, ErrorCode, Handle, NewTime, OpenFlags, Outcome, PathFlags, Problem,
    StreamError,
};
use super::{Guest, end_borrows};
use crate::wasm::context::Context;

/// The resources that are entries of the file system's table.
pub const RESOURCES: [&str; 4] =
    ["descriptor", "directory-entry-stream", "input-stream", "output-stream"];

pub fn define(instance: &mut LinkerInstance<'_, Context>, name: &str, method: &str) -> Result<()> {
    /// Defines a function whose error is an `error-code`.
    macro_rules! define {
        (|$context:ident, $($argument:tt: $kind:ty),+| $body:expr) => {
            instance.func_wrap(name, |mut guest: Guest, ($($argument,)+): ($($kind,)+)| {
                let call = |$context: &mut Context| -> Outcome<_> { $body };
                Ok((tell(call(guest.data_mut()))?,))
            })
        };
    }
    match method {
        "open-at" => define!(|context,
                              folder: Handle,
                              _: PathFlags,
                              path: String,
                              how: OpenFlags,
                              flags: DescriptorFlags| {
            context.open_at(&folder, &path, how, flags)
        }),
        "read-via-stream" => define!(|context, file: Handle, offset: u64| {
            context.stream(&file, DescriptorFlags::READ, Some(offset))
        }),
        "write-via-stream" => define!(|context, file: Handle, offset: u64| {
            context.stream(&file, DescriptorFlags::WRITE, Some(offset))
        }),
        "append-via-stream" => {
            define!(|context, file: Handle| context.stream(&file, DescriptorFlags::WRITE, None))
        }
        "read" => define!(|context, file: Handle, len: u64, offset: u64| {
            let data = context.read_at(&file, offset, len)?;
            let is_at_end = data.is_empty() && len > 0;
            Ok((data, is_at_end))
        }),
        "write" => define!(|context, file: Handle, data: Vec<u8>, offset: u64| {
            context.write_at(&file, Some(offset), &data).map(|()| data.len() as u64)
        }),
        "set-size" => define!(|context, file: Handle, size: u64| context.set_size(&file, size)),

        "get-flags" => define!(|context, file: Handle| Ok(context.files.get(&file)?.flags)),
        "get-type" => define!(|context, file: Handle| Ok(context.stat(&file)?.kind)),
        "stat" => define!(|context, file: Handle| context.stat(&file)),
        "stat-at" => define!(|context, folder: Handle, _: PathFlags, path: String| {
            let (mount, name) = context.resolve(&folder, &path)?;
            context.stat_of(mount, &name)
        }),
        "metadata-hash" => define!(|context, file: Handle| {
            context.files.get(&file).map(|open| identity(open.mount, &open.name))
        }),
        "metadata-hash-at" => define!(|context, folder: Handle, _: PathFlags, path: String| {
            context.resolve(&folder, &path).map(|(mount, name)| identity(mount, &name))
        }),
        "is-same-object" => instance.func_wrap(name, |guest: Guest, (a, b): (Handle, Handle)| {
            let open = &guest.data().files.open;
            let place = |file: Handle| open.get(&file.rep()).map(|it| (it.mount, &it.name));
            Ok((place(a) == place(b),))
        }),

        "read-directory" => define!(|context, folder: Handle| context.list(&folder)),
        "read-directory-entry" => define!(|context, stream: Handle| context.next_entry(&stream)),
        "create-directory-at" => {
            define!(|context, folder: Handle, path: String| context.make_folder(&folder, &path))
        }
        "remove-directory-at" => {
            define!(|context, folder: Handle, path: String| context.remove_at(&folder, &path, true))
        }
        "unlink-file-at" => define!(|context, folder: Handle, path: String| {
            context.remove_at(&folder, &path, false)
        }),
        "rename-at" => {
            define!(|context, folder: Handle, path: String, other: Handle, new: String| {
                context.rename((&folder, &path), (&other, &new))
            })
        }

        "filesystem-error-code" => instance.func_wrap(name, |_, (error,): (Handle,)| {
            Ok((ErrorCode::ALL.get(error.rep() as usize).copied(),))
        }),
        // The host decides when files are made durable, and their times are its own. But `touch`
        // makes a file only if this fails.
        "set-times-at" => define!(|context,
                                   folder: Handle,
                                   _: PathFlags,
                                   path: String,
                                   _: NewTime,
                                   _: NewTime| {
            let (mount, name) = context.resolve(&folder, &path)?;
            context.stat_of(mount, &name).map(drop)
        }),
        "advise" | "sync" | "sync-data" | "set-times" => always(instance, name, None),
        "readlink-at" => always(instance, name, Some("invalid")),
        _ => always(instance, name, Some("not-permitted")),
    }
}

fn always(
    instance: &mut LinkerInstance<'_, Context>,
    name: &str,
    error: Option<&'static str>,
) -> Result<()> {
    instance.func_new(name, move |mut guest, _, arguments, results| {
        end_borrows(&mut guest, arguments)?;
        let error = error.map(|code| Some(Box::new(Val::Enum(code.into()))));
        results.fill(Val::Result(error.map_or(Ok(None), Err)));
        Ok(())
    })
}

pub fn close(mut guest: Guest, key: u32) -> Result<()> {
    tell(guest.data_mut().close(key)).map(drop)
}

/// Standard input is always at its end.
pub fn read(mut guest: Guest, stream: &Handle, len: u64) -> Result<Result<Vec<u8>, StreamError>> {
    if stream.rep() < FIRST_KEY {
        return Ok(Err(StreamError::Closed));
    }
    Ok(match tell(guest.data_mut().read_on(stream, len))? {
        Ok(data) if data.is_empty() && len > 0 => Err(StreamError::Closed),
        result => result.map_err(stream_error),
    })
}

pub fn write(mut guest: Guest, stream: &Handle, data: &[u8]) -> Result<Result<(), StreamError>> {
    if stream.rep() < FIRST_KEY {
        return guest.data_mut().print(stream.rep() == 1, data).map(Ok);
    }
    Ok(tell(guest.data_mut().write_on(stream, data))?.map_err(stream_error))
}

fn stream_error(code: ErrorCode) -> StreamError {
    StreamError::Failed(Handle::new_own(code as u32))
}

/// Separates what the guest is told from what ends it.
fn tell<T>(outcome: Outcome<T>) -> Result<Result<T, ErrorCode>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(Problem::Code(code)) => Ok(Err(code)),
        Err(Problem::Fatal(failure)) => Err(failure.into()),
    }
}
