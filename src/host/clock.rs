//! The clocks that the engine is told about.

use std::time::Duration;

use jiff::Timestamp;
use nix::time::ClockId;

use crate::engine::{Moment, Now, secs};

fn read(clock: ClockId) -> Duration {
    clock.now().map(Duration::from).unwrap_or_default()
}

pub fn now() -> Now {
    Now { moment: Moment::BOOT + read(ClockId::CLOCK_BOOTTIME), wall: Timestamp::now() }
}

/// Never returns for `None`.
pub async fn sleep_until(moment: Option<Moment>) {
    match moment {
        // Moments are rounded down, so without the extra millisecond the timer could fire early.
        Some(moment) => tokio::time::sleep(moment.since(now().moment) + Duration::from_millis(1)).await,
        None => std::future::pending().await,
    }
}

/// Notices hibernation, which only `CLOCK_BOOTTIME` counts.
pub struct Sleep(Duration);

impl Sleep {
    pub fn so_far() -> Sleep {
        // In this order, a pause between the two readings cannot look like sleep.
        Sleep(read(ClockId::CLOCK_BOOTTIME).saturating_sub(read(ClockId::CLOCK_MONOTONIC)))
    }

    pub fn has_grown(&mut self) -> bool {
        let (before, now) = (self.0, Sleep::so_far().0);
        self.0 = before.max(now);
        now > before + secs(2)
    }
}
