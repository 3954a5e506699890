//! Logs a lasting fault once, however often it is met.

use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;

use super::log;
use crate::engine::secs;

/// A fault that comes back sooner than this is the same one.
const RELAPSE: Duration = secs(600);

pub struct Complaint {
    subject: String,
    count: Counter,
    last_met: Option<Instant>,
    /// It has been logged, and its end has not.
    standing: bool,
}

impl Complaint {
    pub(super) fn new(subject: &str, count: Counter) -> Complaint {
        Complaint { subject: subject.into(), count, last_met: None, standing: false }
    }

    pub fn raise(&mut self, text: String) {
        self.count.inc();
        if self.last_met.replace(Instant::now()).is_none_or(|met| met.elapsed() > RELAPSE && !self.standing) {
            self.standing = true;
            log::warning(text);
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.standing) {
            log::notice(format!("{} works again", self.subject));
        }
    }

    pub fn note(&mut self, result: Result<(), String>) {
        match result {
            Ok(()) => self.clear(),
            Err(text) => self.raise(text),
        }
    }
}
