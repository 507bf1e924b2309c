//! What a hook asks to have done to a file in its folder.

use serde::{Deserialize, Serialize};

use crate::data::{Compression, Frames};

#[derive(Serialize, Deserialize)]
pub enum FileRequest {
    Append(#[serde(with = "crate::bytes")] Vec<u8>),
    /// An append that a resume does not undo.
    AppendLive(#[serde(with = "crate::bytes")] Vec<u8>),
    Publish(#[serde(with = "crate::bytes")] Vec<u8>),
    Remove,
    WriteRecords(Compression, Frames),
    FinishRecords(Compression),
    /// Makes an empty folder, unless there is a folder already.
    MakeFolder,
}

impl FileRequest {
    /// Whether it may come at every step.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Append(_) | Self::AppendLive(_) | Self::WriteRecords(..))
    }

    /// Reads well between "cannot" and the file's name.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Append(_) | Self::AppendLive(_) => "append to",
            Self::Publish(_) => "publish",
            Self::MakeFolder => "make the folder",
            Self::Remove => "remove",
            Self::WriteRecords(..) => "write records to",
            Self::FinishRecords(_) => "finish",
        }
    }
}
