//! Tells formats apart.

use std::path::Path;

use super::file::SourceFile;
use crate::error::{Result, refuse};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    IpcFile,
    IpcStream,
    Parquet,
    Npy,
}

impl Format {
    /// The format that a file's extension announces.
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "arrow" | "arrows" | "ipc" | "feather" => Some(Self::IpcStream),
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }

    /// The contents decide, since extensions are often wrong: Hugging Face's `.arrow` files are streams.
    pub fn of_file(path: &Path, file: &SourceFile) -> Result<Self> {
        let start = file.peek(0, 64)?;
        let starts = |magic: &[u8]| start.starts_with(magic);
        Ok(match Self::of_name(path) {
            _ if start.is_empty() => refuse!("the file is empty"),
            _ if starts(b"ARROW1") => Self::IpcFile,
            _ if starts(b"PAR1") => Self::Parquet,
            _ if starts(b"\x93NUMPY") => Self::Npy,
            _ if starts(b"\xff\xff\xff\xff") => Self::IpcStream,
            _ if starts(b"FEA1") => {
                refuse!("it is Feather version 1; write it again with pyarrow.feather.write_feather")
            }
            Some(Self::IpcStream) => Self::IpcStream,
            Some(Self::Parquet) => refuse!("it does not begin as a Parquet file does; it is corrupt or misnamed"),
            Some(Self::Npy) => refuse!("it does not begin as an .npy file does; it is corrupt or misnamed"),
            _ => refuse!("its format is unknown; the known ones are Arrow IPC, Feather, Parquet and .npy"),
        })
    }
}
