//! The types of `wasi:filesystem` and `wasi:io`, which must match WASI's case for case.

use callbox_core::Failure;
use callbox_core::plugin::view::{EntryKind, Unseen};
use wasmtime::component::{ComponentType, Lift, Lower, Resource, flags};

/// Every WASI resource has this one type. Its number is 0 or 1 for a standard stream, a key of
/// the file system's table for what is open there, the millisecond at which a pollable is ready,
/// or an error's place in [`ErrorCode::ALL`].
pub struct Any;
pub type Handle = Resource<Any>;

/// Why a call to the file system did not succeed.
#[derive(Debug)]
pub enum Problem {
    /// The guest is told, and carries on.
    Code(ErrorCode),
    /// The guest is ended.
    Fatal(Failure),
}

pub type Outcome<T = ()> = Result<T, Problem>;

impl From<ErrorCode> for Problem {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure)
    }
}

impl From<Unseen> for Problem {
    fn from(_: Unseen) -> Self {
        Self::Code(ErrorCode::Io)
    }
}

macro_rules! wit_enum {
    ($kind:ident: $($case:ident $name:literal),+ $(,)?) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, ComponentType, Lower)]
        #[component(enum)]
        #[repr(u8)]
        pub enum $kind {
            $(#[component(name = $name)] $case),+
        }

        impl $kind {
            #[allow(dead_code, reason = "it also counts as a use of each case")]
            pub const ALL: &[Self] = &[$(Self::$case),+];
        }
    };
}

wit_enum! { ErrorCode:
    Access "access", WouldBlock "would-block", Already "already", BadDescriptor "bad-descriptor",
    Busy "busy", Deadlock "deadlock", Quota "quota", Exist "exist", FileTooLarge "file-too-large",
    IllegalByteSequence "illegal-byte-sequence", InProgress "in-progress",
    Interrupted "interrupted", Invalid "invalid", Io "io", IsDirectory "is-directory", Loop "loop",
    TooManyLinks "too-many-links", MessageSize "message-size", NameTooLong "name-too-long",
    NoDevice "no-device", NoEntry "no-entry", NoLock "no-lock",
    InsufficientMemory "insufficient-memory", InsufficientSpace "insufficient-space",
    NotDirectory "not-directory", NotEmpty "not-empty", NotRecoverable "not-recoverable",
    Unsupported "unsupported", NoTty "no-tty", NoSuchDevice "no-such-device", Overflow "overflow",
    NotPermitted "not-permitted", Pipe "pipe", ReadOnly "read-only", InvalidSeek "invalid-seek",
    TextFileBusy "text-file-busy", CrossDevice "cross-device",
}

wit_enum! { DescriptorType:
    Unknown "unknown", BlockDevice "block-device", CharacterDevice "character-device",
    Directory "directory", Fifo "fifo", SymbolicLink "symbolic-link", RegularFile "regular-file",
    Socket "socket",
}

impl From<EntryKind> for DescriptorType {
    fn from(kind: EntryKind) -> Self {
        match kind {
            EntryKind::File(_) => Self::RegularFile,
            EntryKind::Folder => Self::Directory,
            EntryKind::Other => Self::Unknown,
        }
    }
}

flags! {
    DescriptorFlags {
        #[component(name = "read")] const READ;
        #[component(name = "write")] const WRITE;
        #[component(name = "file-integrity-sync")] const FILE_INTEGRITY_SYNC;
        #[component(name = "data-integrity-sync")] const DATA_INTEGRITY_SYNC;
        #[component(name = "requested-write-sync")] const REQUESTED_WRITE_SYNC;
        #[component(name = "mutate-directory")] const MUTATE_DIRECTORY;
    }
}

flags! {
    PathFlags {
        #[component(name = "symlink-follow")] const SYMLINK_FOLLOW;
    }
}

flags! {
    OpenFlags {
        #[component(name = "create")] const CREATE;
        #[component(name = "directory")] const DIRECTORY;
        #[component(name = "exclusive")] const EXCLUSIVE;
        #[component(name = "truncate")] const TRUNCATE;
    }
}

#[derive(Clone, Copy, ComponentType, Lower, Lift)]
#[component(record)]
pub struct DateTime {
    seconds: u64,
    nanoseconds: u32,
}

impl DateTime {
    pub fn from_millis(millis: u64) -> Self {
        Self { seconds: millis / 1000, nanoseconds: (millis % 1000) as u32 * 1_000_000 }
    }
}

#[derive(ComponentType, Lift)]
#[component(variant)]
pub enum NewTime {
    #[component(name = "no-change")]
    NoChange,
    #[component(name = "now")]
    Now,
    #[component(name = "timestamp")]
    At(#[expect(dead_code, reason = "the type must match WASI's")] DateTime),
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct Stat {
    #[component(name = "type")]
    pub kind: DescriptorType,
    #[component(name = "link-count")]
    pub links: u64,
    pub size: u64,
    #[component(name = "data-access-timestamp")]
    pub accessed: Option<DateTime>,
    #[component(name = "data-modification-timestamp")]
    pub modified: Option<DateTime>,
    #[component(name = "status-change-timestamp")]
    pub changed: Option<DateTime>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct DirectoryEntry {
    #[component(name = "type")]
    pub kind: DescriptorType,
    pub name: String,
}

/// What C libraries make an inode number of.
#[derive(ComponentType, Lower)]
#[component(record)]
pub struct MetadataHash {
    pub lower: u64,
    pub upper: u64,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
pub enum StreamError {
    #[component(name = "last-operation-failed")]
    Failed(Handle),
    #[component(name = "closed")]
    Closed,
}
