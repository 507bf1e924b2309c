//! What a guest has open, and when its changes count.
//!
//! A plugin is set up before its folder has been rolled back or moved aside, so until its first
//! hook it sees an empty folder. What it writes there waits for that hook.
//!
//! After a resume, set-up and `train-begin` repeat what the first attempt did, such as opening a
//! log with `w`. That must not harm what the checkpoint holds, so only new names are kept from it.

use std::collections::BTreeMap;

use callbox_core::config::Limit;
use callbox_core::plugin::Request;
use callbox_core::plugin::view::{Files, View};
use callbox_core::{Failure, Hook, Name};

use super::overlay::{Overlay, Tree};
use super::types::{DescriptorFlags, ErrorCode, Handle, Outcome, Problem};
use crate::wasm::context::{Context, Phase};

/// The numbers below this are the standard streams'.
pub const FIRST_KEY: u32 = 2;

static NOTHING: Files = Files(BTreeMap::new());

#[derive(Default)]
pub struct FileSystem {
    pub(super) open: BTreeMap<u32, Open>,
    overlay: Overlay,
    /// It stays empty, since nothing may change a script's files.
    code_overlay: Overlay,
    has_seen_disk: bool,
    /// Whether the guest is doing again what its first attempt did at the start.
    pub(super) is_repeating: bool,
    /// How many of the queued requests have been offered to the overlay.
    offered: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Mount {
    Folder,
    /// The files that came with a script.
    Code,
    /// An empty folder above the other two, so that every folder has a parent.
    Root,
}

/// A descriptor, or a stream that was made from one. It holds a name, and nothing of the host's.
#[derive(Clone)]
pub struct Open {
    pub mount: Mount,
    pub name: Name,
    pub flags: DescriptorFlags,
    /// Where a stream goes on. `None` is the file's end.
    pub position: Option<u64>,
    /// What a directory stream has yet to give, last first.
    pub listing: Vec<String>,
    pub gap: Gap,
}

/// The part of a file that earlier attempts wrote. A guest that opened the file again after a
/// resume does not know of it, and would write over it, so its offsets are made to skip it.
#[derive(Clone, Copy, Default)]
pub struct Gap {
    start: u64,
    len: i64,
}

impl Gap {
    pub fn skip(self, offset: u64) -> u64 {
        if offset < self.start { offset } else { offset.saturating_add_signed(self.len) }
    }

    pub fn hide(self, size: u64) -> u64 {
        size.saturating_sub_signed(self.len)
    }
}

impl FileSystem {
    pub fn add(&mut self, mount: Mount, name: Name, flags: DescriptorFlags) -> Handle {
        let gap = Gap::default();
        self.insert(Open { mount, name, flags, position: None, listing: Vec::new(), gap })
    }

    /// wasmtime holds the guest to its `handles` limit, which bounds this table too.
    pub fn insert(&mut self, open: Open) -> Handle {
        let key = (FIRST_KEY..).find(|key| !self.open.contains_key(key)).unwrap_or(FIRST_KEY);
        self.open.insert(key, open);
        Handle::new_own(key)
    }

    pub fn get(&mut self, handle: &Handle) -> Outcome<&mut Open> {
        Ok(self.open.get_mut(&handle.rep()).ok_or(ErrorCode::BadDescriptor)?)
    }
}

impl Context {
    /// A mount as the guest sees it now.
    pub(super) fn tree(&mut self, mount: Mount) -> Outcome<Tree<'_>> {
        if mount != Mount::Folder {
            let script = self.script.as_ref().filter(|_| mount == Mount::Code);
            let below = script.map_or(&NOTHING, |script| &script.files);
            let overlay = &mut self.files.code_overlay;
            return Ok(Tree { overlay, below, limits: &self.meter.limits });
        }
        if self.phase == Phase::Hook {
            self.meet_disk()?;
            self.absorb_requests()?;
        }
        Ok(self.folder_tree())
    }

    fn folder_tree(&mut self) -> Tree<'_> {
        let disk = self.folder.as_deref().filter(|_| self.files.has_seen_disk);
        let below: &dyn View = disk.unwrap_or(&NOTHING);
        Tree { overlay: &mut self.files.overlay, below, limits: &self.meter.limits }
    }

    fn meet_disk(&mut self) -> Outcome {
        if std::mem::replace(&mut self.files.has_seen_disk, true) {
            return Ok(());
        }
        self.folder_tree().rebase()?;
        self.files.is_repeating = self.facts.resumed;
        if self.hook == Hook::TrainBegin { Ok(()) } else { self.undo_repeat() }
    }

    /// Lets the guest read what it has just written through `callbox:plugin/files`, and keeps the
    /// order of the two kinds of write. What it asks for in that way is never taken for a repeat.
    fn absorb_requests(&mut self) -> Outcome {
        if self.files.is_repeating || self.files.offered >= self.output.requests.len() {
            return Ok(());
        }
        for mut request in self.output.requests.split_off(self.files.offered) {
            if let Request::File(name, request) = &mut request
                && self.folder_tree().absorb(name, request).or_else(unless_fatal)?
            {
                continue;
            }
            self.output.requests.push(request);
        }
        self.files.offered = self.output.requests.len();
        Ok(())
    }

    /// Ends the repeat before the hook does, for a guest that has work to do after it.
    pub(in crate::wasm) fn finish_repeat(&mut self) -> Result<(), Failure> {
        if self.phase != Phase::Hook {
            return Ok(());
        }
        self.meet_disk().and_then(|()| self.undo_repeat()).map_err(fatal)
    }

    fn undo_repeat(&mut self) -> Outcome {
        if !std::mem::take(&mut self.files.is_repeating) {
            return Ok(());
        }
        let mut writers = Vec::new();
        // An interpreter knows its own open files, and moves each to where it belongs.
        if self.script.is_none() {
            for (key, open) in self.files.open.clone() {
                if open.flags.contains(DescriptorFlags::WRITE) {
                    writers.push((key, self.folder_tree().len(&open.name)?, open.name));
                }
            }
        }
        self.folder_tree().keep_only_new()?;
        for (key, start, name) in writers {
            let len = self.folder_tree().len(&name)? as i64 - start as i64;
            self.files.open.entry(key).and_modify(|open| open.gap = Gap { start, len });
        }
        Ok(())
    }

    /// Passes on what the guest has printed and, after a hook, what it has written.
    #[inline]
    pub(in crate::wasm) fn end_call(&mut self) -> wasmtime::Result<()> {
        let is_write = |request: &Request| matches!(request, Request::File(..) | Request::Show(..));
        let has_other_writes = self.output.requests.iter().any(is_write);
        if (!self.files.overlay.is_empty() || self.files.is_repeating) && self.phase == Phase::Hook
        {
            self.queue_changes().map_err(fatal)?;
        }
        if has_other_writes {
            self.files.overlay.forget_ends();
        }
        self.files.offered = 0;
        self.end_console_call()
    }

    fn queue_changes(&mut self) -> Outcome {
        self.meet_disk()?;
        self.undo_repeat()?;
        self.absorb_requests()?;
        // They go last, so that a failed save of a model drops them. But a collection runs another
        // hook, which must see them, and a record file may be in a folder that they make anew.
        let requests = &mut self.output.requests;
        let depends =
            |request: &Request| matches!(request, Request::Collect { .. } | Request::File(..));
        let at = requests.iter().position(depends).unwrap_or(requests.len());
        let changes = self.files.overlay.take_requests();
        requests.splice(at..at, changes.into_iter().map(|(name, each)| Request::File(name, each)));
        Ok(self.meter.limits.check(Limit::Requests, requests.len() as u64)?)
    }
}

fn unless_fatal(problem: Problem) -> Outcome<bool> {
    if let Problem::Code(_) = problem { Ok(false) } else { Err(problem) }
}

/// For where the guest cannot be told.
fn fatal(problem: Problem) -> Failure {
    match problem {
        Problem::Fatal(failure) => failure,
        Problem::Code(code) => Failure::Fault(format!("its folder cannot be read ({code:?})")),
    }
}
