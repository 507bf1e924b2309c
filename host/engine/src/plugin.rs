//! One running plugin: its hooks, its state, its log and its lines in the audit log.

use std::sync::Arc;

use callbox_core::config::{Limit, OnError, grant_names};
use callbox_core::plugin::{
    Call, FileRead, Input, Note, Plugin, Profile, Question, Reply, Request,
};
use callbox_core::{Error, Halt, Hook, Level, Map, Position, Result, Usage, Value};
use callbox_store::folder::{Audit, PluginLog, RunFolder, Severity};
use callbox_store::outputs::Auditor;

use crate::outlook::{Outlook, share_done};
use crate::plugin_info::PluginInfo;
use crate::questions::admit;
use crate::time_budget::TimeBudget;

pub struct LoadedPlugin {
    info: Arc<PluginInfo>,
    /// `None` once the plugin is disabled.
    instance: Option<Box<dyn Plugin>>,
    /// Why it was disabled, if it was.
    disabled: Option<String>,
    /// What it cost before its present instance.
    earlier_usage: Usage,
    budget: Option<Box<TimeBudget>>,
    /// How many of its requests have changed what a checkpoint holds.
    changes: u64,
    auditor: Auditor,
    log: PluginLog,
    outlook: Outlook,
}

impl LoadedPlugin {
    pub fn new(info: PluginInfo, instance: Box<dyn Plugin>) -> Self {
        Self {
            auditor: Auditor::new(info.name(), &info.profile.limits),
            log: PluginLog::new(info.name(), &info.profile.limits),
            budget: TimeBudget::of(info.profile.limits),
            changes: 0,
            info: Arc::new(info),
            instance: Some(instance),
            disabled: None,
            earlier_usage: Usage::default(),
            outlook: Outlook::default(),
        }
    }

    /// Holds the plugin's place in a reload that cannot start it again. It has no instance.
    pub fn placeholder(&self) -> Self {
        Self {
            outlook: Outlook::default(),
            auditor: Auditor::new(self.info.name(), &self.info.profile.limits),
            log: PluginLog::new(self.info.name(), &self.info.profile.limits),
            budget: None,
            changes: 0,
            info: self.info.clone(),
            instance: None,
            disabled: None,
            earlier_usage: Usage::default(),
        }
    }

    #[inline]
    pub fn info(&self) -> &Arc<PluginInfo> {
        &self.info
    }

    /// What it has declared and been granted, unless it is disabled.
    #[inline]
    pub fn active(&self) -> Option<&Profile> {
        self.instance.is_some().then_some(&self.info.profile)
    }

    pub fn disabled(&self) -> Option<&str> {
        self.disabled.as_deref()
    }

    pub fn usage(&self) -> Usage {
        let present = self.instance.as_ref().map(|it| (it.usage(), it.cpu_time()));
        let (present, cpu) = present.unwrap_or_default();
        let mut usage = self.earlier_usage.plus(present, cpu);
        usage.total_seconds = self.budget.as_ref().map(|budget| budget.spent_seconds());
        usage
    }

    /// A count that grows whenever it asks for something that a checkpoint would hold.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Counts on from what earlier attempts cost.
    pub fn carry_on(&mut self, earlier: Usage) {
        self.earlier_usage = earlier;
        if let Some(budget) = &mut self.budget {
            budget.carry_on(earlier.total_seconds.unwrap_or(earlier.seconds));
        }
    }

    /// Takes the place of an earlier version of itself.
    pub fn succeed(mut self, earlier: Self) -> Self {
        self.carry_on(earlier.usage());
        Self { auditor: earlier.auditor, ..self }
    }

    /// Runs a hook, passes on what it said, and returns what it asked for. `answer` gets those of
    /// its questions that its grants and limits allow.
    #[inline(always)]
    pub fn call(
        &mut self,
        call: Call<'_>,
        input: &mut Box<Input>,
        folder: &mut RunFolder,
        mut answer: impl FnMut(Question) -> Result<Reply, Halt>,
    ) -> Result<Vec<Request>, Halt> {
        let Self { instance: Some(instance), info, auditor, budget, .. } = self else {
            return Ok(Vec::new());
        };
        input.is_resumable = folder.is_resumable();
        let (position, mut asked) = (input.position, 0);
        let answerer = &mut |question| {
            asked += 1;
            admit(question, asked, info, |question, listed| {
                listed.map_or(Ok(()), |listed| auditor.routine(folder, position, listed))?;
                answer(question)
            })
        };
        let result = match budget {
            None => instance.call(call, input, answerer),
            Some(budget) => budget.spend(&mut **instance, |it| it.call(call, input, answerer)),
        };
        let output = instance.output();
        if output.is_empty() {
            return result.map(|()| Vec::new());
        }
        let requests = std::mem::take(&mut output.requests);
        self.pass_on_notes(folder, position)?;
        result.map(|()| requests)
    }

    /// Takes back a request that has been carried out, for the sake of its buffers.
    pub fn recycle(&mut self, request: Request) {
        if let Some(instance) = &mut self.instance {
            instance.output().recycle(request);
        }
    }

    /// `None` if the plugin is disabled.
    pub fn snapshot(
        &mut self,
        input: &mut Box<Input>,
        folder: &mut RunFolder,
    ) -> Result<Option<Map>, Halt> {
        input.is_resumable = folder.is_resumable();
        let state = self.instance.as_mut().map(|instance| match &mut self.budget {
            None => instance.snapshot(input),
            Some(budget) => budget.spend(&mut **instance, |it| it.snapshot(input)),
        });
        self.pass_on_notes(folder, input.position)?;
        state.transpose()
    }

    #[inline(always)]
    pub fn is_due_a_look(&self, hook: Hook, step: u64) -> bool {
        self.outlook.is_due(hook, step)
    }

    /// Warns of a limit that it is going to pass, and fails if its state is past its limit already.
    /// `on_disk` is what it has used of the limits on its folder.
    pub fn look_ahead(
        &mut self,
        hook: Hook,
        on_disk: impl IntoIterator<Item = (Limit, u64)>,
        input: &mut Box<Input>,
        folder: &mut RunFolder,
    ) -> Result<(), Halt> {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        let (limits, (_, memory), mut state) = (&self.info.profile.limits, instance.usage(), None);
        if self.outlook.begin(input.position.step, memory, limits) {
            // No run resumes from this snapshot, so work that is in progress is no error.
            input.is_resumable = false;
            let taken = match &mut self.budget {
                None => instance.snapshot(input),
                Some(budget) => budget.spend(&mut **instance, |it| it.snapshot(input)),
            };
            state = Some((Limit::State, Value::Map(taken?).footprint() as u64));
        }
        let Some(done) = share_done(hook, input) else { return Ok(()) };
        for (limit, used) in on_disk.into_iter().chain([(Limit::Memory, memory)]).chain(state) {
            if let Some(warning) = self.outlook.note(limit, used, done, limits) {
                folder.reporter.warn(&format!("plugin `{}` {warning}", self.info.name()));
            }
        }
        Ok(())
    }

    pub fn restore(&mut self, state: &Map) -> Result {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        instance.restore(state.clone()).map_err(|halt| halt.blame(self.info.name(), "restore"))
    }

    /// Whether an error is the plugin's own, and `on_error` says to go on without it.
    pub fn is_disabled_by(&self, error: &Error) -> bool {
        self.info.on_error == OnError::Disable && matches!(error, Error::Plugin { .. })
    }

    /// Frees its memory. It is not called again.
    pub fn disable(&mut self, why: String) {
        self.earlier_usage = self.usage();
        (self.instance, self.disabled) = (None, Some(why));
    }

    pub fn audit_load(&mut self, folder: &mut RunFolder, position: Position) -> Result {
        let event = Audit::Load {
            plugin: self.info.name().into(),
            source: self.info.config.source.clone(),
            sha256: self.info.profile.digest.clone(),
            digest: self.info.profile.manifest_digest().map(String::from),
            grants: self.active().map(|it| grant_names(it.declared.granted)),
            isolated: self.active().is_some_and(|profile| profile.is_isolated),
        };
        folder.audit(position, event)?;
        if let Some(why) = &self.disabled {
            self.log.write(folder, position, Severity::Error, &format!("it is disabled: {why}"))?;
        }
        for FileRead { kind, path, is_refused } in &self.info.profile.reads {
            let (plugin, path) = (self.info.name().into(), path.display().to_string());
            let event = match is_refused {
                true => Audit::Denial { plugin, denied: format!("the {kind} {path}") },
                false => Audit::Read { plugin, kind: (*kind).into(), path },
            };
            self.auditor.note(folder, position, event)?;
        }
        self.pass_on_notes(folder, position)
    }

    /// Lists a request that is about to be carried out.
    pub fn audit_request(
        &mut self,
        request: &Request,
        folder: &mut RunFolder,
        position: Position,
    ) -> Result {
        self.changes += u64::from(!matches!(request, Request::Checkpoint | Request::Track(..)));
        if let Request::Stop(_) | Request::Abort(_) = request {
            self.log.write(folder, position, Severity::Info, &format!("it asks to {request}"))?;
        }
        self.auditor.request(folder, position, request)
    }

    /// Puts why it has failed in its log. The failure itself matters more than one to write that.
    pub fn log_failure(&mut self, why: &str, folder: &RunFolder, position: Position) {
        let _ = self.log.write(folder, position, Severity::Error, why);
    }

    /// Lists what has come of a request.
    pub fn audit(&mut self, event: Audit, folder: &mut RunFolder, position: Position) -> Result {
        self.auditor.note(folder, position, event)
    }

    fn pass_on_notes(&mut self, folder: &mut RunFolder, position: Position) -> Result {
        let Some(instance) = &mut self.instance else { return Ok(()) };
        let name = self.info.name();
        for note in std::mem::take(&mut instance.output().notes) {
            if let Note::Message(level, message) = &note {
                folder.reporter.about(name, *level, message);
            }
            match note {
                Note::Message(level, message) | Note::Shown(level, message) => {
                    let level =
                        if level == Level::Warning { Severity::Warning } else { Severity::Info };
                    let text = message.strip_prefix(&format!("[{name}] ")).unwrap_or(&message);
                    self.log.write(folder, position, level, text)?;
                }
                Note::Use(member) => {
                    self.auditor.routine(folder, position, format!("use {member}"))?
                }
                Note::Denial(denied) => {
                    let text = format!("it was denied: {denied}");
                    self.log.write(folder, position, Severity::Warning, &text)?;
                    folder.audit(position, Audit::Denial { plugin: name.into(), denied })?;
                }
            }
        }
        Ok(())
    }
}
