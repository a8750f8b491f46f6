//! The log's files.
//!
//! Syncing a write that makes a file longer costs twice as much as syncing one that does not. So
//! old segments are used again, and a new one is extended with zeros ahead of small frames.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::frame::BLOCK;

pub const SPARE_EXTENSION: &str = "spare";
const SMALL_FRAME_BYTES: usize = 64 << 10;
const ZERO_AHEAD_BYTES: u64 = 1 << 20;
#[cfg(target_os = "linux")]
const BYPASS_CACHE: i32 = libc::O_DIRECT;
#[cfg(not(target_os = "linux"))]
const BYPASS_CACHE: i32 = 0;

pub fn segment_path(directory: &Path, segment: u64) -> PathBuf {
    directory.join(format!("{segment:020}"))
}

/// A segment as readers see it.
pub struct Segment {
    pub file: Arc<File>,
    /// Of frames. The file may be longer.
    pub bytes: u64,
}

/// The segment that is being written.
pub struct OpenSegment {
    pub name: u64,
    pub reader: Arc<File>,
    writer: File,
    length: u64,
    full_length: u64,
}

impl OpenSegment {
    /// What a spare file holds does no harm, since a frame opens only under its own segment's name.
    pub fn create(
        directory: &Path,
        name: u64,
        spare: Option<PathBuf>,
        full_length: u64,
    ) -> io::Result<Self> {
        let path = segment_path(directory, name);
        match spare {
            Some(spare) => fs::rename(spare, &path)?,
            None => drop(File::create_new(&path)?),
        }
        File::open(directory)?.sync_all()?;
        let open = |flags| File::options().write(true).custom_flags(flags).open(&path);
        let writer = match open(BYPASS_CACHE) {
            // Some file systems have no direct writes.
            Err(error) if error.kind() == ErrorKind::InvalidInput => open(0),
            opened => opened,
        }?;
        let length = writer.metadata()?.len();
        Ok(Self { name, reader: File::open(&path)?.into(), writer, length, full_length })
    }

    /// How many bytes to write for a frame: its own, and perhaps zeros after them.
    pub fn write_length(&self, offset: u64, frame_bytes: usize) -> usize {
        let extends = offset + frame_bytes as u64 > self.length;
        let ahead = ZERO_AHEAD_BYTES.min(self.full_length.saturating_sub(offset)) as usize;
        if extends && frame_bytes <= SMALL_FRAME_BYTES {
            ahead.next_multiple_of(BLOCK).max(frame_bytes)
        } else {
            frame_bytes
        }
    }

    pub fn write_and_sync(&mut self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.writer.write_all_at(blocks, offset)?;
        self.length = self.length.max(offset + blocks.len() as u64);
        self.writer.sync_data()
    }
}

/// Memory that starts on a block boundary, as a direct write needs.
#[derive(Default)]
pub struct BlockBuffer(Vec<u8>);

impl BlockBuffer {
    /// The contents are whatever was there before.
    pub fn get(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length + BLOCK {
            self.0 = vec![0; length.next_power_of_two() + BLOCK];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % BLOCK;
        &mut self.0[start..start + length]
    }
}
