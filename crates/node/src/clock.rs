//! The time that a leader puts in its entries.
//!
//! That time never runs backwards, so one wrong clock must not be able to move it forward.

use tokio::time::Instant;

#[derive(Default)]
pub struct Clock {
    /// The latest time that was taken from the voters or from the log, and when.
    anchor: Option<(u64, Instant)>,
}

impl Clock {
    /// The latest time that a majority of the voters' clocks have reached: of three, the median.
    /// None if too few clocks are known. `floor_ms` is the time of the group's latest entry.
    pub fn read(&mut self, voters: &[Option<u64>], floor_ms: u64, now: Instant) -> Option<u64> {
        let mut readings = voters.to_vec();
        readings.sort_unstable();
        let agreed_ms = (*readings.get(readings.len().checked_sub(1)? / 2)?)?.max(floor_ms);
        // If the clocks have gone back, leases must still run out. So time goes on, a little slow,
        // until they catch up with it.
        let carried_ms = self.anchor.map_or(0, |(anchor_ms, then)| {
            anchor_ms + now.duration_since(then).as_millis() as u64 * 99 / 100
        });
        if agreed_ms > carried_ms {
            self.anchor = Some((agreed_ms, now));
        }
        Some(agreed_ms.max(carried_ms))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_minority_of_clocks_cannot_move_time_forward() {
        let read = |voters: &[Option<u64>]| Clock::default().read(voters, 0, Instant::now());
        assert_eq!(read(&[Some(9_000_000), Some(1000), Some(1001)]), Some(1001));
        assert_eq!(read(&[Some(9_000_000), Some(1000), None]), Some(1000));
        assert_eq!(read(&[Some(9_000_000), None, None]), None);
        assert_eq!(read(&[Some(5)]), Some(5));
    }

    #[test]
    fn time_goes_on_while_the_clocks_are_behind_it() {
        let (mut clock, start) = (Clock::default(), Instant::now());
        let mut floor_ms = 500_000;
        for elapsed_ms in 0..=10_000 {
            let now = start + Duration::from_millis(elapsed_ms);
            floor_ms = clock.read(&[Some(elapsed_ms); 3], floor_ms, now).unwrap();
        }
        assert_eq!(floor_ms, 509_900);
    }
}
