//! Ends the process when its disk hangs.
//!
//! Such a node still answers pings, so it would keep its leads while it could do nothing with them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, thread};

use crate::fatal;

/// The count is odd while watched work is running.
pub struct Watchdog(Arc<AtomicU64>);

impl Watchdog {
    pub fn start(doing: &'static str, limit_seconds: u32) -> io::Result<Self> {
        let count = Arc::new(AtomicU64::new(0));
        let watched = Arc::downgrade(&count);
        thread::Builder::new().name("watchdog".into()).spawn(move || {
            // It counts its own sleeps, so that a pause of the whole process is not blamed on the
            // disk.
            let (mut last, mut seconds) = (0, 0);
            while let Some(now) = watched.upgrade().map(|count| count.load(Relaxed)) {
                seconds = if now == last && now % 2 == 1 { seconds + 1 } else { 0 };
                if seconds >= limit_seconds {
                    fatal(doing, format_args!("the disk has not answered for {seconds} seconds"));
                }
                last = now;
                thread::sleep(Duration::from_secs(1));
            }
        })?;
        Ok(Self(count))
    }

    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Relaxed);
        let result = work();
        self.0.fetch_add(1, Relaxed);
        result
    }
}
