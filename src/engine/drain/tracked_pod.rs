//! One pod on the node, and the requests that have been sent about it.

use std::time::Duration;

use super::pod_action::LastEvictionResult;
use crate::engine::objects::{DeleteResult, EvictionRefusal, Pod};
use crate::engine::protocol::{Action, NodeStep, Record};
use crate::engine::requests::RetryPacer;
use crate::engine::{Moment, RequestClass, secs};

/// Beyond the usual latency, how long a first eviction may stay unanswered at the last safe moment.
const FIRST_ANSWER: Duration = secs(1);
/// Beyond the usual latency, how long a deletion may stay unanswered before it is sent again.
const DELETION_ANSWER: Duration = secs(3);

/// How long the watch gets to show an eviction that was accepted, before the pod is read.
const WATCH_LAG: Duration = secs(2);
/// How long after its grace a pod is waited for.
const STUCK_AFTER: Duration = secs(45);
/// The API server itself retries an eviction for up to 10 s.
const SLOW_ANSWER: Duration = secs(12);

/// A pod as it was last seen, and how far its removal has come.
#[derive(Debug, Default)]
pub struct TrackedPod {
    pub pod: Pod,
    pub eviction: Option<PendingEviction>,
    /// The last refusal, and when it came.
    pub refused: Option<(EvictionRefusal, Moment)>,
    /// The grace of the last forced deletion to be sent.
    pub forced_with: Option<Duration>,
    pub deletion: RetryPacer,
    pub deletion_sent: Moment,
    /// When to read the pod, since a reply has left in doubt what became of it.
    pub read_at: Option<Moment>,
    pub read: RetryPacer,
    pub stopping: bool,
    /// When the grace of a pod that is stopping ends.
    pub grace_ends: Moment,
    pub finished: Option<Moment>,
}

/// An eviction that has been sent, and has been neither refused nor seen to take effect.
#[derive(Debug)]
pub struct PendingEviction {
    pub sent: Moment,
    /// When the reply came, and what it said.
    pub reply: Option<(Moment, DeleteResult)>,
    is_reported: bool,
    pub grace: Duration,
}

impl TrackedPod {
    /// Whether it runs, and has not been told to stop.
    pub fn is_untold(&self) -> bool {
        !self.stopping && self.finished.is_none()
    }

    pub fn is_stuck(&self, step: &mut NodeStep) -> bool {
        self.stopping && step.reached(self.grace_ends + STUCK_AFTER)
    }

    /// An eviction that the request budget has kept back was never sent, so it is not unanswered.
    pub fn history(&self, step: &mut NodeStep, is_due: bool) -> LastEvictionResult {
        let refusal = self.refused.as_ref().map(|(refusal, _)| refusal);
        let awaited_since =
            self.eviction
                .as_ref()
                .and_then(|eviction| match (refusal, eviction.reply) {
                    (Some(EvictionRefusal::NoEffect), _) | (Some(_), None) => None,
                    (_, Some((replied, _))) => Some(replied),
                    (None, None) => Some(eviction.sent),
                });
        match awaited_since.filter(|_| is_due) {
            Some(since)
                if step.reached(since + FIRST_ANSWER + step.budget.latency().min(FIRST_ANSWER)) =>
            {
                LastEvictionResult::Unanswered
            }
            Some(_) => LastEvictionResult::NotRefused,
            None => LastEvictionResult::after(refusal),
        }
    }

    /// The request may take a minute, and the log should not be silent for that long.
    pub fn warn_if_unanswered(&mut self, step: &mut NodeStep) {
        let unanswered = self
            .eviction
            .as_mut()
            .filter(|eviction| eviction.reply.is_none() && !eviction.is_reported);
        if let Some(eviction) =
            unanswered.filter(|eviction| step.reached(eviction.sent + SLOW_ANSWER))
        {
            eviction.is_reported = true;
            step.record(Record::Warning(format!("evictions get no answer within {}s, as when an admission webhook hangs; they are still waited for", SLOW_ANSWER.as_secs())));
        }
    }

    pub fn eviction_answered(&mut self, step: &NodeStep, result: DeleteResult) {
        if let Some(eviction) = &mut self.eviction {
            step.budget.eviction_ended(eviction.sent);
            eviction.reply = Some((step.now, result));
            let lag = if result == DeleteResult::Begun {
                WATCH_LAG
            } else {
                Duration::ZERO
            };
            self.read_at = Some(step.now + lag);
        }
    }

    /// A pod that is due is read without waiting for the watch.
    pub fn read_if_in_doubt(&mut self, step: &mut NodeStep, is_due: bool) {
        let Some(read_at) = self.read_at else { return };
        let class = match &self.refused {
            Some((EvictionRefusal::NoEffect, _)) => RequestClass::Retry,
            _ if self.read.failures() > 0 => RequestClass::Retry,
            _ => RequestClass::FirstEviction,
        };
        if (is_due || step.reached(read_at)) && self.read.start_as(step, class, 1) {
            step.act(Action::ReadPod(self.pod.id.clone()));
        }
    }

    pub fn evict(&mut self, step: &mut NodeStep, grace: Duration) {
        self.eviction = Some(PendingEviction {
            sent: step.now,
            reply: None,
            is_reported: false,
            grace,
        });
        self.forced_with = None;
        step.act(Action::Evict {
            pod: self.pod.id.clone(),
            grace,
        });
    }

    pub fn take_eviction(&mut self, step: &NodeStep) -> Option<PendingEviction> {
        self.read_at = None;
        let eviction = self.eviction.take()?;
        if eviction.reply.is_none() {
            step.budget.eviction_ended(eviction.sent);
        }
        Some(eviction)
    }

    /// `disrupt` is set for a pod that still runs.
    pub fn delete(&mut self, step: &mut NodeStep, grace: Duration, disrupt: bool) {
        let patience = |pacer: &RetryPacer, step: &NodeStep| {
            (DELETION_ANSWER + step.budget.latency() * 2) * (1 << pacer.failures().min(4))
        };
        if self.deletion.in_flight()
            && step.reached(self.deletion_sent + patience(&self.deletion, step))
        {
            self.deletion.retry_at(step.now);
        }
        let (class, requests) = if disrupt {
            (RequestClass::Due, 2)
        } else {
            (RequestClass::FirstEviction, 1)
        };
        if self.deletion.start_as(step, class, requests) {
            self.deletion_sent = step.now;
            self.forced_with = disrupt.then_some(grace);
            step.reached(step.now + patience(&self.deletion, step));
            step.act(Action::Delete {
                pod: self.pod.id.clone(),
                grace,
                disrupt,
            });
        }
    }
}
