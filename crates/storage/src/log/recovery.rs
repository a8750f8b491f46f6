//! Reads the log back, telling an unfinished last write from damage.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::frame::{BLOCK, Header};
use super::index::ReplicaIndex;
use super::segment::{SPARE_EXTENSION, Segment, segment_path};
use crate::OpenError;
use crate::seal::Sealer;

pub struct Recovered {
    pub replicas: HashMap<u64, ReplicaIndex>,
    pub segments: BTreeMap<u64, Segment>,
    pub spares: Vec<PathBuf>,
    pub next_sequence: u64,
    pub floor: u64,
}

pub fn recover(directory: &Path, sealer: &Sealer, is_new: bool) -> Result<Recovered, OpenError> {
    let (mut names, mut spares) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        names.extend(path.file_name().and_then(|name| name.to_str()?.parse::<u64>().ok()));
        spares.extend(Some(path).filter(|path| path.extension() == Some(SPARE_EXTENSION.as_ref())));
    }
    names.sort_unstable();
    let first = names.first().copied().unwrap_or(1);
    let (replicas, segments) = Default::default();
    let mut log = Recovered { replicas, segments, spares, next_sequence: first, floor: 1 };
    for (position, &segment) in names.iter().enumerate() {
        log.replay(directory, sealer, segment, names.get(position + 1).copied())?;
    }
    if !is_new && (log.segments.is_empty() || log.floor < first) {
        return Err(OpenError::Damaged("the start of its log is missing".into()));
    }
    for name in names.into_iter().filter(|name| !log.segments.contains_key(name)) {
        fs::remove_file(segment_path(directory, name))?;
    }
    Ok(log)
}

impl Recovered {
    fn replay(
        &mut self,
        directory: &Path,
        sealer: &Sealer,
        segment: u64,
        next_segment: Option<u64>,
    ) -> Result<(), OpenError> {
        let path = segment_path(directory, segment);
        let file = fs::read(&path)?;
        let header_at = |offset| Header::read(sealer, segment, &file, offset);
        let mut offset = 0;
        while Some(self.next_sequence) != next_segment
            && let Some(header) = header_at(offset).filter(|h| h.sequence == self.next_sequence)
            && let Some(records) = header.records(sealer, segment, &file, offset)
        {
            for (place, record) in records {
                let replica = self.replicas.entry(record.replica).or_default();
                record.kind.inspect(|change| replica.note(change, place));
            }
            self.next_sequence += 1;
            self.floor = header.floor;
            offset += header.padded_length();
        }
        // A frame is written only once the one before it is synced. So if a later one exists, the
        // one that cannot be read was complete once, and may have been acknowledged.
        let has_later_frame = match next_segment {
            Some(next) => next != self.next_sequence,
            None => (offset + BLOCK..file.len()).step_by(BLOCK).any(|at| header_at(at).is_some()),
        };
        if has_later_frame {
            let problem = format!("its log breaks off at byte {offset} of {}", path.display());
            return Err(OpenError::Damaged(problem));
        }
        if offset > 0 {
            let file = File::open(&path)?;
            // After a crash of the process alone, the last frame may be only in the page cache.
            file.sync_data()?;
            self.segments.insert(segment, Segment { file: file.into(), bytes: offset as u64 });
        }
        Ok(())
    }
}
