//! When a controller that has not answered an offer counts as silent.
//!
//! When many nodes go at once, the API server can turn slow after the offer and hold up the answer.
//! So the Node is read before that verdict, and a slow read prolongs the wait.

use std::time::Duration;

use crate::engine::protocol::NodeStep;
use crate::engine::{Moment, secs};

/// How long the controller gets to answer an offer that is on the Node, besides the round trips.
const ANSWER: Duration = secs(2);
/// The controller's watch, its write and the drain's watch, and one to spare.
const ROUND_TRIPS_OF_ANSWER: u32 = 4;
/// The most that a slow offer or read makes each of those round trips count for.
const LONGEST_ROUND_TRIP: Duration = secs(5);
/// How long an offer gets to reach the Node. A busy API server queues a request for up to 15 s.
const PUBLICATION: Duration = secs(20);

/// The wait for the controller's first answer about one pod.
#[derive(Debug, Default)]
pub struct ControllerSilence {
    /// When the offer was first seen on the Node.
    published: Option<Moment>,
    /// The longest that the offer, or a read of the Node, has taken.
    round_trip: Duration,
    /// Since when the verdict has waited for a read of the Node.
    reading_since: Option<Moment>,
}

impl ControllerSilence {
    /// Whether the verdict waits for a read of the Node.
    pub fn needs_node(&self) -> bool {
        self.reading_since.is_some()
    }

    /// `node_answered` is when a request for the Node last succeeded.
    pub fn is_established(
        &mut self,
        step: &mut NodeStep,
        offered: Moment,
        is_published: impl FnOnce() -> bool,
        node_answered: Moment,
    ) -> bool {
        if self.published.is_none() && is_published() {
            self.published = Some(step.now);
            self.round_trip = step.now.since(offered);
        }
        let Some(published) = self.published else {
            return step.reached(offered + PUBLICATION);
        };
        let reading_since = self.reading_since.take();
        if let Some(since) = reading_since {
            self.round_trip = self.round_trip.max(node_answered.since(since));
        }
        let latency = step.budget.latency();
        let due = |round_trip| published + ANSWER + latency.max(round_trip) * ROUND_TRIPS_OF_ANSWER;
        let answer_due = due(self.round_trip.min(LONGEST_ROUND_TRIP));
        if !step.reached(answer_due) {
            return false;
        }
        let is_silent = node_answered >= answer_due || step.reached(due(LONGEST_ROUND_TRIP));
        self.reading_since = reading_since.or(Some(step.now)).filter(|_| !is_silent);
        is_silent
    }
}
