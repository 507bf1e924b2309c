//! Values as CBOR, which are copied once on their way into the guest's memory or out of it.

use std::mem::MaybeUninit;

use callbox_core::bytes::Bytes;
use callbox_core::cbor::{self, Unreadable};
use callbox_core::config::Limit;
use callbox_core::{Failure, Topic, Value};
use wasmtime::component::__internal::{
    CanonicalAbiInfo, InstanceType, InterfaceType, LowerContext,
};
use wasmtime::component::{ComponentType, Linker, Lower, WasmList};
use wasmtime::{Result, StoreContextMut};

use super::{Answer, Context, Refusal, reply, values};
use crate::wasm::interface;

/// The questions that may carry large arrays.
const TOPICS: [Topic; 4] = [Topic::Call, Topic::Predict, Topic::Validation, Topic::WeightValues];

type Store<'a> = StoreContextMut<'a, Context>;
type Pieces = Vec<WasmList<u8>>;

pub fn link(linker: &mut Linker<Context>) -> Result<()> {
    let mut packed = linker.instance(&interface("packed"))?;
    packed.func_wrap("put-state", |mut store: Store<'_>, (name, value): (String, Pieces)| {
        let value = read(&store, &value, Limit::State)?;
        store.data_mut().put_state(name, value)
    })?;
    packed.func_wrap("get-state", |store: Store<'_>, (name,): (String,)| {
        Ok((store.data().restored.get(&name).map(encode),))
    })?;
    packed.func_wrap("set-weights", |mut store: Store<'_>, (arrays,): (Pieces,)| {
        let arrays = read(&store, &arrays, Limit::Memory)?;
        reply(store.data_mut().set_weights(arrays))
    })?;
    packed.func_wrap("ask", |store, (topic, argument): (String, Pieces)| {
        reply(ask(store, &topic, &argument))
    })
}

fn ask(mut store: Store<'_>, topic: &str, argument: &Pieces) -> Answer<Vec<Piece>> {
    let topic = TOPICS.into_iter().find(|known| known.name() == topic);
    let topic = topic.ok_or_else(|| Refusal::invalid("there is no such topic"))?;
    let argument = read(&store, argument, Limit::Memory)?;
    Ok(encode(&store.data_mut().answer(topic, argument)?))
}

/// The pieces may overlap, so their total is checked before any is copied.
fn read(store: &Store<'_>, pieces: &Pieces, limit: Limit) -> Result<Value, Failure> {
    let (limits, lengths) = (&store.data().meter.limits, pieces.iter().map(WasmList::len));
    limits.check(limit, lengths.clone().map(|len| len as u64).sum())?;
    let copies = store.data().pool.reserve(lengths);
    let mut copies = copies.ok_or_else(|| limits.exceeded(Limit::Memory))?;
    for (copy, piece) in copies.spaces().zip(pieces) {
        copy.copy_from_slice(piece.as_le_slice(store));
    }
    cbor::decode(copies.freeze(), limits[limit]).map_err(|problem| match problem {
        Unreadable::TooLarge => limits.exceeded(limit),
        Unreadable::Malformed => values::malformed(),
    })
}

fn encode(value: &Value) -> Vec<Piece> {
    cbor::encode(value).into_iter().map(Piece).collect()
}

/// A `list<u8>` for the guest. A `Vec` would be one more copy.
struct Piece(Bytes);

// SAFETY: every item is that of a slice of bytes.
unsafe impl ComponentType for Piece {
    type Lower = <[u8] as ComponentType>::Lower;
    const ABI: CanonicalAbiInfo = <[u8]>::ABI;
    const MAY_REQUIRE_REALLOC: bool = <[u8]>::MAY_REQUIRE_REALLOC;

    fn typecheck(ty: &InterfaceType, types: &InstanceType<'_>) -> Result<()> {
        <[u8]>::typecheck(ty, types)
    }
}

// SAFETY: as above.
unsafe impl Lower for Piece {
    fn linear_lower_to_flat<T>(
        &self,
        context: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        to: &mut MaybeUninit<Self::Lower>,
    ) -> Result<()> {
        self.0[..].linear_lower_to_flat(context, ty, to)
    }

    fn linear_lower_to_memory<T>(
        &self,
        context: &mut LowerContext<'_, T>,
        ty: InterfaceType,
        offset: usize,
    ) -> Result<()> {
        self.0[..].linear_lower_to_memory(context, ty, offset)
    }
}
