//! The one thread that writes and syncs the log, in order, for all replicas.

use std::time::Duration;

use super::Shared;
use super::segment::{BlockBuffer, OpenSegment, Segment};
use crate::fatal::OrExit;
use crate::watchdog::Watchdog;

/// After this long with no write, an empty frame marks the last one as complete. Without it,
/// later damage to that frame would pass for an unfinished write.
const IDLE: Duration = Duration::from_secs(1);

const HUNG_SECONDS: u32 = 20;

pub fn run(shared: &Shared) {
    let watchdog = Watchdog::start("writing the log", HUNG_SECONDS).or_exit("starting a thread");
    let mut buffer = BlockBuffer::default();
    let mut current: Option<OpenSegment> = None;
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
        let next = state.filling.successor(shared.segment_bytes);
        let frame = std::mem::replace(&mut state.filling, next);
        let waiting = std::mem::take(&mut state.waiting);
        let (floor, closing) = (state.floor, state.closing);
        drop(state);

        current.take_if(|open| open.name != frame.segment);
        let segment = current.get_or_insert_with(|| {
            let spare = shared.state.lock().spares.pop();
            watchdog
                .watch(|| {
                    OpenSegment::create(
                        &shared.directory,
                        frame.segment,
                        spare,
                        shared.segment_bytes,
                    )
                })
                .or_exit("starting a log segment")
        });
        let blocks = buffer.get(segment.write_length(frame.offset as u64, frame.padded_length()));
        frame.seal_into(blocks, &shared.sealer, floor);
        watchdog
            .watch(|| segment.write_and_sync(frame.offset as u64, blocks))
            .or_exit("writing the log");
        let written = Segment { file: segment.reader.clone(), bytes: frame.end() as u64 };
        shared.state.lock().synced(&frame, written);
        waiting.into_iter().for_each(|done| done());
        if frame.offset == 0 {
            shared.grown.notify_one();
        }
        unmarked = !frame.is_empty();
        if closing && !unmarked {
            return;
        }
    }
}
