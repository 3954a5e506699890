//! The deadline of a spot interruption, whether IMDS or a message tells of it.

use std::time::Duration;

use crate::engine::{Moment, NoticeKind, Rules, secs};

/// How long before a spot interruption EC2 warns of it.
pub const SPOT_WARNING: Duration = secs(120);

/// The time that a notice of this kind gives, if it names a deadline.
pub fn time_given(kind: NoticeKind, rules: &Rules) -> Option<Duration> {
    match kind {
        NoticeKind::Shutdown => Some(rules.shutdown_budget),
        NoticeKind::Spot => Some(SPOT_WARNING),
        _ => None,
    }
}
/// The time that a drain gets when the time that a notice names is past or unreadable.
const FALLBACK: Duration = secs(30);

/// The deadline for a machine that is said to go at `named`.
pub fn notice_deadline(now: Moment, named: Option<Moment>) -> Moment {
    named.filter(|at| *at > now).unwrap_or(now + FALLBACK)
}
