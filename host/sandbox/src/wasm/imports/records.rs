use callbox_core::Name;
use callbox_core::config::Limit;
use callbox_core::data::{self, Frames};
use callbox_core::plugin::FileRequest;
use wasmtime::component::{ComponentType, Lift, Linker, WasmList};
use wasmtime::{Result, StoreContextMut};

use super::{Answer, Context, Refusal, reply};
use crate::wasm::interface;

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

#[derive(ComponentType, Lift)]
#[component(record)]
struct Splice {
    at: u32,
    column: u32,
    start: u32,
    len: u32,
}

type Store<'a> = StoreContextMut<'a, Context>;

pub fn link(linker: &mut Linker<Context>) -> Result<()> {
    let mut records = linker.instance(&interface("records"))?;
    records.func_wrap("write", |store, (path, compression, payloads, lengths)| {
        reply(write(store, (path, compression, payloads, lengths, Vec::new())))
    })?;
    records.func_wrap("write-spliced", |store, arguments| reply(write(store, arguments)))?;
    records.func_wrap("finish", |store, arguments| reply(finish(store, arguments)))?;
    records.func_wrap("append-live", |store, arguments| reply(append_live(store, arguments)))
}

fn write(
    mut store: Store<'_>,
    arguments: (String, Compression, WasmList<u8>, WasmList<u32>, Vec<Splice>),
) -> Answer {
    let (path, compression, payloads, lengths, splices) = arguments;
    let name = store.data_mut().file(&path, Name::entry)?;
    let frames = frame(&mut store, &payloads, &lengths, &splices)?;
    store.data_mut().queue_file(name, FileRequest::WriteRecords(compression.into(), frames))
}

fn append_live(
    mut store: Store<'_>,
    (path, payloads, lengths): (String, WasmList<u8>, WasmList<u32>),
) -> Answer {
    let name = store.data_mut().file(&path, Name::entry)?;
    let mut frames = frame(&mut store, &payloads, &lengths, &[])?;
    callbox_records::add_checksums(&mut frames);
    store.data_mut().queue_file(name, FileRequest::AppendLive(frames.own))
}

fn frame(
    store: &mut Store<'_>,
    payloads: &WasmList<u8>,
    lengths: &WasmList<u32>,
    splices: &[Splice],
) -> Answer<Frames> {
    let context = store.data_mut();
    // Splices count in full, or one long value could be checksummed without end.
    let spliced: u64 = splices.iter().map(|splice| u64::from(splice.len)).sum();
    let overhead = 16 * lengths.len() + 64 * splices.len();
    let bytes = (payloads.len() + overhead) as u64 + spliced;
    context.meter.limits.check(Limit::Memory, bytes)?;
    let find = |&Splice { at, column, start, len }: &Splice| {
        let (data, start, len) =
            (context.column_data.get(column as usize)?, start as usize, len as usize);
        (len > 0 && start + len <= data.len())
            .then(|| (at as usize, data.slice(start..start + len)))
    };
    let splices = splices.iter().map(find).collect::<Option<Vec<_>>>();
    let splices =
        splices.ok_or_else(|| Refusal::invalid("a splice is not in the batch at hand"))?;
    let buffer = context.output.take_spare();
    // With long values the write is the slower side, so their checksums stay on this one.
    let defers_checksums = context.output.defers_checksums && splices.is_empty();
    let (payloads, lengths) = (payloads.as_le_slice(&*store), lengths.as_le_slice(&*store));
    let frames = match defers_checksums {
        true => callbox_records::lay_out(buffer, payloads, lengths),
        false => callbox_records::frame(buffer, payloads, lengths, splices),
    };
    frames.ok_or_else(|| Refusal::invalid("the lengths do not add up to the payloads"))
}

fn finish(mut store: Store<'_>, (path, compression): (String, Compression)) -> Answer {
    let name = store.data_mut().file(&path, Name::entry)?;
    store.data_mut().queue_file(name, FileRequest::FinishRecords(compression.into()))
}

impl From<Compression> for data::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Gzip => Self::Gzip,
            Compression::Zlib => Self::Zlib,
        }
    }
}
