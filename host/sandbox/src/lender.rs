//! Takes a plugin's questions about handles to the trainer's objects.
//!
//! It runs in the trainer's process, also for an isolated plugin. The engine is not asked, because a
//! plugin uses handles outside its hooks too: its constructor makes tensors, and its state holds them.

use std::sync::Arc;

use callbox_core::config::{Grants, Limit, Limits, PluginConfig};
use callbox_core::plugin::{Answerer, Handles, Holder, Note, Objects, Question, Reply};
use callbox_core::{Halt, Options, Topic, Value};

use crate::access::Access;

pub struct Lender {
    objects: Option<Arc<dyn Objects>>,
    holder: Holder,
    /// Opened at the first use, which most plugins never make.
    handles: Option<Box<dyn Handles>>,
    is_used_in_call: bool,
}

impl Lender {
    pub fn new(config: &PluginConfig, access: &Access, limits: Limits, options: &Options) -> Self {
        let lacking = Grants::all() - access.granted();
        let holder = Holder {
            name: config.name.clone(),
            denials: lacking.iter().map(|grant| (grant, access.denial(grant))).collect(),
            limits,
            has_peers: options.rank_and_ranks().1 > 1,
            is_on_every_rank: config.sandbox.every_rank,
        };
        Self { objects: options.objects.clone(), holder, handles: None, is_used_in_call: false }
    }

    /// Answers a question about handles, and leaves any other to `others`.
    #[inline]
    pub fn answer(&mut self, question: Question, others: &mut dyn Answerer) -> Result<Reply, Halt> {
        if question.topic == Topic::Handles {
            self.operate(&question.argument)
        } else {
            others.answer(question)
        }
    }

    #[inline]
    pub fn is_used_in_call(&self) -> bool {
        self.is_used_in_call
    }

    pub fn end_call(&mut self) -> Result<Vec<Note>, Halt> {
        self.is_used_in_call = false;
        self.handles.as_mut().map_or(Ok(Vec::new()), |handles| handles.end_call())
    }

    fn operate(&mut self, operation: &Value) -> Result<Reply, Halt> {
        let handles = match (&mut self.handles, &self.objects) {
            (Some(handles), _) => handles,
            (none, Some(objects)) => none.insert(objects.open(self.holder.clone())?),
            (_, None) => return Ok(Err("only a trainer in Python has objects to lend".into())),
        };
        self.is_used_in_call = true;
        let result = handles.operate(operation)?;
        self.holder.limits.check(Limit::Memory, result.footprint() as u64)?;
        Ok(Ok(result))
    }
}
