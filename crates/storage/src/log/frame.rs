//! The log's layout on disk.
//!
//! A segment is a file of frames, named by the sequence number of its first. A frame is what one
//! sync writes: a sealed header, then records that are each a length and a sealed `LogRecord`, then
//! padding to a whole block, so that a torn write cannot damage an earlier frame.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use prost::Message as _;
use zoneq_proto::disk::LogRecord;

use crate::seal::{Damaged, HEAD, Sealer, TAG};

pub const BLOCK: usize = 4096;
const HEADER: usize = HEAD + 20 + TAG;
const LENGTH: usize = 4;

pub fn segment_path(directory: &Path, segment: u64) -> PathBuf {
    directory.join(format!("{segment:020}"))
}

/// Where a sealed record is. Later records have greater places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub segment: u64,
    pub offset: u32,
    pub length: u32,
}

impl Place {
    fn new(segment: u64, bytes: Range<usize>) -> Self {
        Self { segment, offset: bytes.start as u32, length: bytes.len() as u32 }
    }

    fn label(self) -> [u8; 16] {
        (u128::from(self.segment) << 32 | u128::from(self.offset)).to_be_bytes()
    }

    fn range(self) -> Range<usize> {
        self.offset as usize..(self.offset + self.length) as usize
    }

    pub fn open(self, sealer: &Sealer, sealed: Vec<u8>) -> Result<LogRecord, Damaged> {
        LogRecord::decode(sealer.open(&self.label(), sealed)?).or(Err(Damaged))
    }
}

pub struct Header {
    pub sequence: u64,
    /// The oldest segment that the log needs.
    pub floor: u64,
    length: usize,
}

impl Header {
    pub fn read(sealer: &Sealer, segment: u64, file: &[u8], offset: usize) -> Option<Self> {
        let place = Place::new(segment, offset..offset + HEADER);
        let mut plain = sealer.open(&place.label(), file.get(place.range())?.to_vec()).ok()?;
        let (sequence, floor) = (plain.get_u64(), plain.get_u64());
        Some(Self { sequence, floor, length: plain.get_u32() as usize })
    }

    pub fn padded_length(&self) -> usize {
        self.length.next_multiple_of(BLOCK)
    }

    /// All of the frame's records, or none.
    pub fn records(
        &self,
        sealer: &Sealer,
        segment: u64,
        file: &[u8],
        offset: usize,
    ) -> Option<Vec<(Place, LogRecord)>> {
        let mut rest = file.get(offset + HEADER..offset + self.length)?;
        let mut records = Vec::new();
        while !rest.is_empty() {
            let length = rest.try_get_u32().ok()? as usize;
            let start = offset + self.length - rest.len();
            let place = Place::new(segment, start..start + length);
            records.push((place, place.open(sealer, rest.split_off(..length)?.to_vec()).ok()?));
        }
        Some(records)
    }
}

/// A frame that is being filled. Its place is fixed already, and so is that of each record.
pub struct Frame {
    pub sequence: u64,
    pub segment: u64,
    pub offset: usize,
    bytes: Vec<u8>,
    records: Vec<Place>,
}

impl Frame {
    pub fn first_of_segment(sequence: u64) -> Self {
        Self { sequence, segment: sequence, offset: 0, bytes: vec![0; HEADER], records: Vec::new() }
    }

    /// The frame after this one, in the memory of one that has been written.
    pub fn successor(&self, segment_bytes: u64, mut spare: Self) -> Self {
        spare.bytes.resize(HEADER, 0);
        spare.records.clear();
        let (sequence, end) = (self.sequence + 1, self.end());
        let full = end as u64 >= segment_bytes;
        let (segment, offset) = if full { (sequence, 0) } else { (self.segment, end) };
        Self { sequence, segment, offset, ..spare }
    }

    pub fn start(&self) -> Place {
        Place::new(self.segment, self.offset..self.offset)
    }

    pub fn end(&self) -> usize {
        self.offset + self.bytes.len().next_multiple_of(BLOCK)
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, record: &LogRecord) -> Place {
        let length = HEAD + record.encoded_len() + TAG;
        let start = self.offset + self.bytes.len() + LENGTH;
        self.bytes.reserve(LENGTH + length);
        self.bytes.put_u32(length as u32);
        self.bytes.put_bytes(0, HEAD);
        record.encode_raw(&mut self.bytes);
        self.bytes.put_bytes(0, TAG);
        let place = Place::new(self.segment, start..start + length);
        self.records.push(place);
        place
    }

    pub fn seal(&mut self, sealer: &Sealer, floor: u64) -> &[u8] {
        let length = self.bytes.len();
        let mut header = &mut self.bytes[HEAD..];
        header.put_u64(self.sequence);
        header.put_u64(floor);
        header.put_u32(length as u32);
        let header = Place::new(self.segment, self.offset..self.offset + HEADER);
        for place in self.records.iter().chain([&header]) {
            let Range { start, end } = place.range();
            let record = &mut self.bytes[start - self.offset..end - self.offset];
            sealer.seal_in_place(&place.label(), record);
        }
        self.bytes.resize(length.next_multiple_of(BLOCK), 0);
        &self.bytes
    }
}
