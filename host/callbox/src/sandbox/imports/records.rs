use wasmtime::component::{ComponentType, Lift, Linker, WasmList};
use wasmtime::{Result, StoreContextMut};

use super::wit::types::Error;
use super::{Answer, Context, Refusal};
use crate::config::Limit;
use crate::request::FileRequest;
use crate::sandbox::interface;
use crate::storage::Name;
use crate::tfrecord::{self, frame_all};

#[derive(Clone, Copy, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[allow(dead_code, reason = "lifting constructs the variants")]
enum Compression {
    #[component(name = "none")]
    None,
    #[component(name = "gzip")]
    Gzip,
    #[component(name = "zlib")]
    Zlib,
}

type Store<'a> = StoreContextMut<'a, Context>;

pub fn link(linker: &mut Linker<Context>) -> Result<()> {
    let mut records = linker.instance(&interface("records"))?;
    records.func_wrap("write", |store, arguments| settle(write(store, arguments)))?;
    records.func_wrap("finish", |store, arguments| settle(finish(store, arguments)))?;
    records.func_wrap("append-live", |store, arguments| settle(append_live(store, arguments)))
}

fn write(
    mut store: Store<'_>,
    (path, compression, payloads, lengths): (String, Compression, WasmList<u8>, WasmList<u32>),
) -> Answer {
    let name = store.data_mut().file(&path, Name::entry)?;
    let frames = frame(&mut store, &payloads, &lengths)?;
    store.data_mut().queue_file(name, FileRequest::WriteRecords(compression.into(), frames))
}

fn append_live(
    mut store: Store<'_>,
    (path, payloads, lengths): (String, WasmList<u8>, WasmList<u32>),
) -> Answer {
    let name = store.data_mut().file(&path, Name::entry)?;
    let frames = frame(&mut store, &payloads, &lengths)?;
    store.data_mut().queue_file(name, FileRequest::AppendLive(frames))
}

fn frame(
    store: &mut Store<'_>,
    payloads: &WasmList<u8>,
    lengths: &WasmList<u32>,
) -> Answer<Vec<u8>> {
    let context = store.data_mut();
    context.meter.limits.check(Limit::Memory, payloads.len() as u64 + 16 * lengths.len() as u64)?;
    let mut frames = std::mem::take(&mut context.spare);
    frames.clear();
    frame_all(&mut frames, payloads.as_le_slice(&*store), lengths.as_le_slice(&*store))
        .ok_or_else(|| Refusal::invalid("the lengths do not add up to the payloads"))?;
    Ok(frames)
}

fn finish(mut store: Store<'_>, (path, compression): (String, Compression)) -> Answer {
    let name = store.data_mut().file(&path, Name::entry)?;
    store.data_mut().queue_file(name, FileRequest::FinishRecords(compression.into()))
}

fn settle(answer: Answer) -> Result<(Result<(), Error>,)> {
    Ok((match answer {
        Ok(()) => Ok(()),
        Err(refusal) => Err(refusal.settle()?),
    },))
}

impl From<Compression> for tfrecord::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Zlib => Self::Zlib,
        }
    }
}
