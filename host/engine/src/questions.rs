//! The rules for a plugin's questions. Nothing in a question is trusted.

use callbox_core::config::{Grant, Limit, missing_grant};
use callbox_core::plugin::{Question, Reply};
use callbox_core::text::printable;
use callbox_core::{Array, Halt, Topic, Value};

use crate::plugin_info::PluginInfo;

/// Has `answer` answer the `count`th question of a hook, unless the question is refused. `answer` is
/// also given the question's line for the audit log, if it gets one.
pub fn admit(
    question: Question,
    count: u64,
    plugin: &PluginInfo,
    answer: impl FnOnce(Question, Option<String>) -> Result<Reply, Halt>,
) -> Result<Reply, Halt> {
    let limits = &plugin.profile.limits;
    limits.check(Limit::Questions, count)?;
    limits.check(Limit::Memory, question.argument.footprint() as u64)?;
    let reply = match check(&question, plugin) {
        Ok(listed) => answer(question, listed)?,
        Err(refusal) => Err(refusal),
    };
    limits.check(Limit::Memory, reply.as_ref().map_or(0, Value::footprint) as u64)?;
    Ok(reply)
}

/// What the question is called in the audit log, or why it is refused.
fn check(
    Question { topic, argument }: &Question,
    plugin: &PluginInfo,
) -> Result<Option<String>, String> {
    let is_hyperparameter = *topic == Topic::Fact
        && argument.as_str().is_some_and(|name| name.starts_with("hyperparameters."));
    let allowing = if is_hyperparameter { &[Grant::Hyperparameters] } else { topic.grants() };
    if let Some(grant) = missing_grant(plugin.profile.declared.granted, allowing) {
        return Err(format!("it needs the `{grant}` grant"));
    }
    if !Array::are_all_whole(argument) {
        return Err("an array's data does not fit its shape and type".into());
    }
    match topic {
        Topic::Fact => Ok(None),
        Topic::Call => check_call(argument, &plugin.functions).map(Some),
        _ => Ok(Some(format!("ask for {}", topic.subject()))),
    }
}

fn check_call(call: &Value, handed: &[String]) -> Result<String, String> {
    let name = call.get("function").and_then(Value::as_str).unwrap_or_default();
    if !handed.iter().any(|function| function == name) {
        let name = printable(&name[..name.floor_char_boundary(100)]);
        return Err(format!("its config hands it no function `{name}`"));
    }
    match (call.get("arguments"), call.get("keywords")) {
        (Some(Value::List(_)), Some(Value::Map(_))) => Ok(format!("call {}", printable(name))),
        _ => Err("a call takes a list of arguments and a mapping of keywords".into()),
    }
}
