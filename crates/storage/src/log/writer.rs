//! The one thread that writes and syncs the log, in order, for all replicas.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use super::frame::{Frame, segment_path};
use super::{Segment, Shared};
use crate::fatal::OrExit;

/// After this long with no write, an empty frame marks the last one as complete. Without it,
/// later damage to that frame would pass for an unfinished write.
const IDLE: Duration = Duration::from_secs(1);

pub fn run(shared: &Shared) {
    let mut spare = Frame::first_of_segment(0);
    let mut unmarked = false;
    loop {
        let mut state = shared.state.lock();
        while state.waiting.is_empty() && !state.closing {
            if !unmarked && state.filling.is_empty() {
                shared.work.wait(&mut state);
            } else if shared.work.wait_for(&mut state, IDLE).timed_out() {
                break;
            }
        }
        state.save_committed();
        let next = state.filling.successor(shared.segment_bytes, spare);
        let mut frame = std::mem::replace(&mut state.filling, next);
        let waiting = std::mem::take(&mut state.waiting);
        let (floor, closing) = (state.floor, state.closing);
        let file = state.segments.get(&frame.segment).map(|segment| segment.file.clone());
        drop(state);

        let file = write(shared, file, &mut frame, floor).or_exit("writing the log");
        shared.state.lock().synced(&frame, Segment { file, bytes: frame.end() as u64 });
        waiting.into_iter().for_each(|done| done());
        if frame.offset == 0 {
            shared.grown.notify_one();
        }
        unmarked = !frame.is_empty();
        if closing && !unmarked {
            return;
        }
        spare = frame;
    }
}

fn write(
    shared: &Shared,
    file: Option<Arc<File>>,
    frame: &mut Frame,
    floor: u64,
) -> io::Result<Arc<File>> {
    let file = match file {
        Some(file) => file,
        None => {
            let file = File::create_new(segment_path(&shared.directory, frame.segment))?;
            File::open(&shared.directory)?.sync_all()?;
            file.into()
        }
    };
    let offset = frame.offset as u64;
    file.write_all_at(frame.seal(&shared.sealer, floor), offset)?;
    file.sync_data()?;
    Ok(file)
}
