//! The log's layout on disk.
//!
//! A segment is a file of frames, named by the sequence number of its first. A frame is what one
//! sync writes: a sealed header, then records that are each a length and a sealed `LogRecord`, then
//! padding to a whole block, so that a torn write cannot damage an earlier frame.

use std::ops::Range;

use bytes::{Buf, BufMut};
use prost::Message as _;
use zoneq_proto::disk::LogRecord;

use crate::seal::{Damaged, HEAD, Sealer, TAG};

pub const BLOCK: usize = 4096;
const HEADER: usize = HEAD + 20 + TAG;
const LENGTH: usize = 4;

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
    length: usize,
    records: Vec<(Place, LogRecord)>,
}

impl Frame {
    pub fn first_of_segment(sequence: u64) -> Self {
        Self { sequence, segment: sequence, offset: 0, length: HEADER, records: Vec::new() }
    }

    pub fn successor(&self, segment_bytes: u64) -> Self {
        let next = Self::first_of_segment(self.sequence + 1);
        if self.end() as u64 >= segment_bytes {
            return next;
        }
        Self { segment: self.segment, offset: self.end(), ..next }
    }

    pub fn start(&self) -> Place {
        Place::new(self.segment, self.offset..self.offset)
    }

    pub fn end(&self) -> usize {
        self.offset + self.padded_length()
    }

    pub fn padded_length(&self) -> usize {
        self.length.next_multiple_of(BLOCK)
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn push(&mut self, record: LogRecord) -> Place {
        let start = self.offset + self.length + LENGTH;
        let place = Place::new(self.segment, start..start + HEAD + record.encoded_len() + TAG);
        self.length += LENGTH + place.length as usize;
        self.records.push((place, record));
        place
    }

    /// Fills all of `blocks`, with zeros after the frame.
    pub fn seal_into(&self, blocks: &mut [u8], sealer: &Sealer, floor: u64) {
        let mut header = &mut blocks[HEAD..];
        header.put_u64(self.sequence);
        header.put_u64(floor);
        header.put_u32(self.length as u32);
        sealer.seal_in_place(&self.start().label(), &mut blocks[..HEADER]);
        for (place, record) in &self.records {
            let mut rest = &mut blocks[place.offset as usize - self.offset - LENGTH..];
            rest.put_u32(place.length);
            let sealed = &mut rest[..place.length as usize];
            record.encode_raw(&mut &mut sealed[HEAD..]);
            sealer.seal_in_place(&place.label(), sealed);
        }
        blocks[self.length..].fill(0);
    }
}
