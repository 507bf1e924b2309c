use callbox_core::plugin::Question;
use callbox_core::{Halt, Topic, Value};
use wasmtime::Result;

use super::Context;
use super::wit::handles::{Form, Handle, Host, Item, Items, Restriction};

/// In the order of the enum.
const FORMS: [(Form, &str); 12] = [
    (Form::Slice, "slice"),
    (Form::Ellipsis, "ellipsis"),
    (Form::Set, "set"),
    (Form::Array, "array"),
    (Form::NamedTuple, "named-tuple"),
    (Form::Member, "member"),
    (Form::Iterator, "iterator"),
    (Form::Copy, "copy"),
    (Form::Receiver, "receiver"),
    (Form::Raised, "raised"),
    (Form::Refused, "refused"),
    (Form::Denied, "denied"),
];

impl Context {
    /// The grants are checked where the objects are, since they depend on an object's real type.
    fn operate<const N: usize>(&mut self, operation: [Value; N]) -> Result<Items> {
        let question = Question { topic: Topic::Handles, argument: Value::List(operation.into()) };
        let items = match self.wait_for(question)? {
            Ok(Value::List(values)) => values.into_iter().map(item).collect(),
            Ok(_) => None,
            Err(reason) => Some(vec![Item::Special(Form::Refused), Item::Text(reason)]),
        };
        Ok(items.ok_or_else(|| Halt::fault("the trainer's answer about a handle is malformed"))?)
    }
}

impl Host for Context {
    fn root(&mut self, name: String) -> Result<Items> {
        self.operate(["root".into(), name.into()])
    }

    fn library(&mut self, path: String) -> Result<Items> {
        self.operate(["library".into(), path.into()])
    }

    fn source(&mut self, module: String) -> Result<Items> {
        self.operate(["source".into(), module.into()])
    }

    fn describe(&mut self, number: u32) -> Result<Items> {
        self.operate(["describe".into(), u64::from(number).into()])
    }

    fn get(&mut self, target: Handle, name: String) -> Result<Items> {
        self.operate(["get".into(), target.into(), name.into()])
    }

    fn set(&mut self, target: Handle, name: String, value: Items) -> Result<Items> {
        self.operate(["set".into(), target.into(), name.into(), values(value)])
    }

    fn call(
        &mut self,
        target: Handle,
        method: String,
        arguments: Items,
        keywords: Vec<String>,
        released: Vec<Handle>,
    ) -> Result<Items> {
        let (arguments, keywords, released) = (values(arguments), list(keywords), list(released));
        self.operate(["call".into(), target.into(), method.into(), arguments, keywords, released])
    }

    fn release(&mut self, released: Vec<Handle>) -> Result<Items> {
        self.operate(["release".into(), list(released)])
    }

    fn save(&mut self, target: Handle) -> Result<Items> {
        self.operate(["save".into(), target.into()])
    }

    fn load(&mut self, saved: Items) -> Result<Items> {
        self.operate(["load".into(), values(saved)])
    }

    fn restrict(&mut self, restriction: Restriction) -> Result<Items> {
        let name = if restriction == Restriction::Repeat { "repeat" } else { "saved" };
        self.operate(["restrict".into(), name.into()])
    }
}

fn list(all: Vec<impl Into<Value>>) -> Value {
    Value::List(all.into_iter().map(Into::into).collect())
}

fn values(items: Items) -> Value {
    Value::List(items.into_iter().map(value).collect())
}

fn value(item: Item) -> Value {
    let case = |name: &str, payload: Value| Value::List(vec![name.into(), payload]);
    match item {
        Item::Null => Value::Null,
        Item::Boolean(flag) => flag.into(),
        Item::Integer(number) => number.into(),
        Item::Real(number) => number.into(),
        Item::Text(text) => text.into(),
        Item::Bytes(bytes) => Value::Bytes(bytes.into()),
        Item::Object(handle) => case("object", handle.into()),
        Item::Sequence(count) => case("sequence", u64::from(count).into()),
        Item::Tuple(count) => case("tuple", u64::from(count).into()),
        Item::Mapping(count) => case("mapping", u64::from(count).into()),
        Item::Special(form) => case("special", FORMS[form as usize].1.into()),
    }
}

fn item(value: Value) -> Option<Item> {
    Some(match value {
        Value::Null => Item::Null,
        Value::Bool(flag) => Item::Boolean(flag),
        Value::Int(number) => Item::Integer(number),
        Value::Float(number) => Item::Real(number),
        Value::Text(text) => Item::Text(text),
        Value::Bytes(bytes) => Item::Bytes(bytes.into()),
        Value::List(case) => match &case[..] {
            [Value::Text(name), Value::Int(number)] => match name.as_str() {
                "object" => Item::Object((*number).try_into().ok()?),
                "sequence" => Item::Sequence((*number).try_into().ok()?),
                "tuple" => Item::Tuple((*number).try_into().ok()?),
                "mapping" => Item::Mapping((*number).try_into().ok()?),
                _ => return None,
            },
            [_, Value::Text(form)] => Item::Special(FORMS.iter().find(|each| each.1 == form)?.0),
            _ => return None,
        },
        _ => return None,
    })
}
