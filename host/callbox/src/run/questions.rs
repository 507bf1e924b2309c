//! Checks a plugin's questions, and puts them to the trainer.

use super::Services;
use crate::config::{Grant, Grants, Limit, Limits, PluginConfig};
use crate::effects::Auditor;
use crate::model::Halt;
use crate::model::text::printable;
use crate::plugin::{Answerer, Instance, Question, Reply};
use crate::{Array, Error, Position, Topic, TrainerError, Value};

/// What one plugin may ask.
pub struct Questions {
    granted: Grants,
    limits: Limits,
    /// The functions that its config hands it.
    functions: Vec<String>,
}

impl Questions {
    pub fn new(config: &PluginConfig, instance: &Instance) -> Self {
        let (granted, limits) = (instance.declared.granted, instance.limits);
        Self { granted, limits, functions: config.functions() }
    }

    /// What the question is called in the audit log, or why it is refused.
    fn admit(&self, Question { topic, argument }: &Question) -> Result<String, String> {
        let is_hyperparameter = *topic == Topic::Fact
            && argument.as_str().is_some_and(|name| name.starts_with("hyperparameters."));
        let grants = if is_hyperparameter { &[Grant::Hyperparameters] } else { topic.grants() };
        if !grants.is_empty() && !grants.iter().any(|&grant| self.granted.has(grant)) {
            return Err(format!("it needs the `{}` grant", grants[0]));
        }
        if !Array::are_all_whole(argument) {
            return Err("an array's data does not fit its shape and type".into());
        }
        if *topic != Topic::Call {
            return Ok(format!("ask for {}", subject(*topic)));
        }
        let name = argument.get("function").and_then(Value::as_str).unwrap_or_default();
        let is_well_formed = matches!(
            (argument.get("arguments"), argument.get("keywords")),
            (Some(Value::List(_)), Some(Value::Map(_)))
        );
        if !self.functions.iter().any(|handed| handed == name) {
            let name = printable(&name[..name.floor_char_boundary(100)]);
            Err(format!("its config hands it no function `{name}`"))
        } else if is_well_formed {
            Ok(format!("call {}", printable(name)))
        } else {
            Err("a call takes a list of arguments and a mapping of keywords".into())
        }
    }
}

/// Answers the questions of one call to one plugin.
pub struct Desk<'a, 'run> {
    rules: &'a Questions,
    auditor: &'a mut Auditor,
    position: Position,
    services: &'a mut Services<'run>,
    asked: u64,
}

impl<'a, 'run> Desk<'a, 'run> {
    #[inline]
    pub fn new(
        rules: &'a Questions,
        auditor: &'a mut Auditor,
        position: Position,
        services: &'a mut Services<'run>,
    ) -> Self {
        Self { rules, auditor, position, services, asked: 0 }
    }
}

impl Answerer for Desk<'_, '_> {
    fn answer(&mut self, question: Question) -> Result<Reply, Halt> {
        let limits = &self.rules.limits;
        self.asked += 1;
        limits.check(Limit::Questions, self.asked)?;
        limits.check(Limit::Memory, question.argument.footprint() as u64)?;
        let listed = match self.rules.admit(&question) {
            Ok(listed) => listed,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let Question { topic, argument } = question;
        if topic != Topic::Fact {
            self.auditor.routine(&mut self.services.storage.folder, self.position, listed)?;
        }
        let needs_model = !matches!(topic, Topic::Call | Topic::Fact | Topic::Weights);
        if needs_model && let Err(refusal) = self.services.storage.saver.check_whole() {
            return Ok(Err(refusal.to_string()));
        }
        if topic == Topic::Call {
            // The script's function may do anything to the model.
            self.services.storage.saver.note_change();
        }
        match self.services.trainer.answer(topic, &argument) {
            Ok(answer) => {
                limits.check(Limit::Memory, answer.footprint() as u64)?;
                Ok(Ok(answer))
            }
            Err(TrainerError::Unsupported) if topic == Topic::Fact => Ok(Ok(Value::Null)),
            Err(TrainerError::Unsupported) => {
                Ok(Err(format!("this trainer cannot give {}", subject(topic))))
            }
            Err(TrainerError::Failed(error)) => Ok(Err(error.to_string())),
            Err(TrainerError::Interrupted) => Err(Error::Interrupted.into()),
        }
    }
}

fn subject(topic: Topic) -> &'static str {
    match topic {
        Topic::Call => "the results of functions",
        Topic::Predict => "predictions",
        Topic::Validation => "predictions on validation data",
        Topic::Weights => "a list of weights",
        Topic::WeightValues => "the values of weights",
        Topic::GradientNorms => "gradient norms",
        Topic::Fact => "facts",
    }
}
