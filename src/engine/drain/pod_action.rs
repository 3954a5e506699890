//! The fate of a running pod: what a drain does with it at a given moment. `plan` asks the same.

use jiff::Timestamp;

use super::treatment::{Immovable, Treatment};
use crate::engine::objects::EvictionRefusal;
use crate::engine::{AtDeadline, Mode, Moment, Now, Rules};

/// What a drain does next with a running pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodAction {
    Evict,
    /// Let it finish by itself; `None` if for as long as it takes.
    LeaveToFinish {
        why: Immovable,
        until: Option<Moment>,
    },
    /// Leave it running, since the machine may never go.
    Leave(Immovable),
    /// Leave it running and fail, since `drain` was not told that it may go.
    Refuse(Immovable),
    /// Delete it, whatever its budget says.
    Delete,
    /// Leave it running for good, as `drain.at_deadline` asks.
    Abandon,
}

/// What has come of the attempts to evict a pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastEvictionResult {
    /// None has been made, or the first may still be answered.
    NotRefused,
    /// A budget, a webhook or the like has refused it.
    Refused,
    /// The API server gave no verdict.
    Unanswered,
}

impl LastEvictionResult {
    pub fn after(refusal: Option<&EvictionRefusal>) -> LastEvictionResult {
        match refusal {
            None => LastEvictionResult::NotRefused,
            Some(refusal) if refusal.is_verdict() => LastEvictionResult::Refused,
            Some(_) => LastEvictionResult::Unanswered,
        }
    }
}

impl PodAction {
    pub fn decide(
        treatment: Treatment,
        history: LastEvictionResult,
        last_safe_moment: Option<Moment>,
        rules: &Rules,
        mode: Mode,
        now: Now,
    ) -> PodAction {
        if mode == Mode::Teardown {
            return PodAction::Delete;
        }
        let is_due = last_safe_moment.is_some_and(|at| at <= now.moment);
        match treatment {
            Treatment::Refuse(why) => PodAction::Refuse(why),
            Treatment::Keep(why) => PodAction::Leave(why),
            _ if is_due => match (rules.at_deadline, history) {
                (_, LastEvictionResult::NotRefused) => PodAction::Evict,
                (AtDeadline::Delete, _) => PodAction::Delete,
                (AtDeadline::Leave, LastEvictionResult::Refused) => PodAction::Abandon,
                // An outage is no verdict, so the pod is asked until the end.
                (AtDeadline::Leave, LastEvictionResult::Unanswered) => PodAction::Evict,
            },
            Treatment::Wait(why, date) => {
                let own_end = (date != Timestamp::MAX).then(|| now.moment_of(date));
                let until = own_end.into_iter().chain(last_safe_moment).min();
                if until.is_some_and(|until| until <= now.moment) {
                    return PodAction::Evict;
                }
                PodAction::LeaveToFinish { why, until }
            }
            Treatment::Leave(why) => PodAction::Leave(why),
            Treatment::Evict => PodAction::Evict,
        }
    }
}
