//! The pods that a drain does not evict for now, and what follows for the others.

use jiff::Timestamp;

use super::eviction_pass::EvictionContext;
use super::evictor::Evictor;
use super::stop_order::stops_last;
use super::tracked_pod::TrackedPod;
use super::treatment::{DrainCause, Treatment};
use crate::engine::Rules;
use crate::engine::protocol::{NodeStep, PodState};

impl TrackedPod {
    /// Maintenance sets no deadline, yet a pod that is waited for must have its grace before it.
    pub(super) fn treatment(&self, step: &mut NodeStep, context: &EvictionContext) -> Treatment {
        let treatment = Treatment::of(&self.pod, context.rules, context.cause, step.clock.wall);
        let limit = context.before_maintenance.last_safe_moment(self.pod.grace);
        match (treatment, limit) {
            // An eviction that has been sent cannot be called back.
            _ if self.eviction.is_some() => Treatment::Evict,
            (Treatment::Leave(why), _) if context.is_rehearsal => Treatment::Keep(why),
            (Treatment::Wait(..), Some(limit)) if step.reached(limit) => Treatment::Evict,
            (Treatment::Wait(why, until), Some(limit)) => {
                Treatment::Wait(why, until.min(step.clock.date_of(limit)))
            }
            _ => treatment,
        }
    }
}

impl Evictor {
    /// Whether the node is known to have no pod to move for now, but some that are left or waited for.
    pub fn has_only_spared_pods(&self, rules: &Rules, cause: DrainCause, now: Timestamp) -> bool {
        let (spared, moved): (Vec<_>, Vec<_>) = self
            .to_drain(rules)
            .partition(|pod| Treatment::of(pod, rules, cause, now) != Treatment::Evict);
        let holds_up_the_last = spared.iter().any(|pod| !stops_last(pod));
        let has_pods_to_move = moved.iter().any(|pod| {
            let uid = &pod.id.uid;
            let is_held_up = holds_up_the_last && stops_last(pod) && pod.terminating.is_none();
            let is_stuck = self.outcomes.state(uid) == Some(PodState::Overrun);
            self.outcomes.is_awaited(uid) && !is_held_up && !is_stuck
        });
        self.are_current() && !spared.is_empty() && !has_pods_to_move
    }

    /// Leaves the pods that stop `last`, and returns true, if a pod that is left may depend on them.
    pub(super) fn spare_the_last(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        last: &[&mut TrackedPod],
        first: &[String],
    ) -> bool {
        if !first.iter().any(|uid| self.outcomes.is_spared(uid)) {
            return false;
        }
        let fails = context.cause != DrainCause::Rebalance;
        for tracked in last.iter().filter(|tracked| tracked.is_untold()) {
            let reason = "pods that are left running may depend on it".to_owned();
            self.outcomes.spare(step, &tracked.pod, reason, fails);
        }
        true
    }
}
