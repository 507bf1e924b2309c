use callbox_core::Name;
use callbox_core::config::{Grant, Limit};
use callbox_core::plugin::view::{Entry, EntryKind, Unseen, View};
use callbox_core::plugin::{FileRequest, Request};

use super::wit::files::Host;
use super::wit::types::Error;
use super::{Answer, Context, Phase, Refusal};

impl From<Unseen> for Refusal {
    fn from(Unseen(why): Unseen) -> Self {
        Self::Answer(Error::Io(why))
    }
}

impl Context {
    /// Checks the grant and the path.
    pub(super) fn file(
        &mut self,
        path: &str,
        parse: fn(&str) -> Result<Name, String>,
    ) -> Answer<Name> {
        self.require(Grant::Files)?;
        let name = self.parse_path(path, parse)?;
        if name.is_among_models() {
            self.note_denial("a file among its models".into());
            return Err(Refusal::invalid(format!(
                "the path {name} is refused: that folder holds models"
            )));
        }
        Ok(name)
    }

    pub(super) fn parse_path(
        &mut self,
        path: &str,
        parse: fn(&str) -> Result<Name, String>,
    ) -> Answer<Name> {
        parse(path).map_err(|problem| {
            self.note_denial("a forbidden path".into());
            Refusal::invalid(problem)
        })
    }

    pub(super) fn readable_folder(&self) -> Answer<&dyn View> {
        self.only_in(Phase::Hook)?;
        self.folder.as_deref().ok_or_else(|| Refusal::invalid("this plugin has no folder"))
    }

    pub(super) fn queue_file(&mut self, name: Name, request: FileRequest) -> Answer {
        let bytes = match &request {
            FileRequest::Append(data)
            | FileRequest::AppendLive(data)
            | FileRequest::Publish(data) => data.len(),
            FileRequest::WriteRecords(_, frames) => frames.footprint(),
            FileRequest::Remove | FileRequest::MakeFolder | FileRequest::FinishRecords(_) => 0,
        };
        let bytes = bytes + name.as_str().len();
        self.queue(Request::File(name, request), bytes)
    }
}

impl Host for Context {
    fn append(&mut self, path: String, data: Vec<u8>) -> Answer {
        let name = self.file(&path, Name::entry)?;
        self.queue_file(name, FileRequest::Append(data))
    }

    fn publish(&mut self, path: String, data: Vec<u8>) -> Answer {
        let name = self.file(&path, Name::entry)?;
        self.queue_file(name, FileRequest::Publish(data))
    }

    fn remove(&mut self, path: String) -> Answer {
        let name = self.file(&path, Name::entry)?;
        self.queue_file(name, FileRequest::Remove)
    }

    fn check(&mut self, path: String) -> Answer {
        self.file(&path, Name::entry).map(drop)
    }

    fn entries(&mut self, folder: String) -> Answer<Vec<String>> {
        let name = self.file(&folder, Name::folder)?;
        let mut entries = self.readable_folder()?.entries(&name)?;
        entries.retain(|entry| !name.as_str().is_empty() || entry != Name::MODELS);
        Ok(entries)
    }

    fn exists(&mut self, path: String) -> Answer<bool> {
        let name = self.file(&path, Name::entry)?;
        Ok(self.readable_folder()?.kind(&name)?.is_some())
    }

    fn read(&mut self, path: String) -> Answer<Vec<u8>> {
        let name = self.file(&path, Name::entry)?;
        let folder = self.readable_folder()?;
        let len = match folder.kind(&name)? {
            Some(Entry { kind: EntryKind::File(len), .. }) => len,
            // Reading it gives the error.
            _ => 0,
        };
        self.meter.limits.check(Limit::Memory, len)?;
        Ok(folder.read(&name, 0, len)?)
    }
}
