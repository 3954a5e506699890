//! What follows once `observe` has ended an incident's work: the hooks of a drain that it stopped
//! are kept, and the work begins again when it is lifted.

use super::open_incident::{Incident, IncidentContext};
use crate::engine::drain::DrainStage;
use crate::engine::fleet::ModeInForce;
use crate::engine::protocol::{NodeStep, Outcome, Record};
use crate::engine::{Mode, NoticeAction, Rules};

impl Incident {
    /// Whether `observe` is all that keeps the notices from being acted on.
    pub(super) fn is_observing(&self) -> bool {
        self.finished_at.is_some()
            && self.action >= NoticeAction::Cordon
            && self.drain.mode == Mode::Observe
            && self.last_outcome.is_none_or(|it| it == Outcome::Observed)
    }

    /// Ends the turn, so that `max_wait` does not run while nothing may be done.
    pub(super) fn stop_for_observe(&mut self, step: &mut NodeStep) {
        if self.drain.stage > DrainStage::Cordon && self.has_hooks_to_complete() {
            self.is_stopped_by_observe = true;
            step.record(Record::Warning(
                "observe has stopped a drain; its lifecycle hook is kept while pods remain".into(),
            ));
        }
        self.drain.resume(step.now);
    }

    /// Whether the pods must be followed, since a hook is kept until they have gone.
    pub(super) fn keeps_hooks_for_pods(&self) -> bool {
        self.is_stopped_by_observe && self.has_hooks_to_complete()
    }

    pub(super) fn observe_left_pods(&self, rules: &Rules) -> bool {
        let evictor = &self.drain.evictor;
        self.is_stopped_by_observe
            && (!evictor.are_current() || evictor.to_drain(rules).next().is_some())
    }

    pub(super) fn resume_if_observe_is_lifted(
        &mut self,
        step: &mut NodeStep,
        context: &IncidentContext,
    ) {
        let Some(node) = context.reconciler.node().known() else {
            return;
        };
        let mode = ModeInForce::of(context.rules.mode, Some(node), context.fleet.config()).mode;
        let is_lifted = self.is_observing() && mode != Mode::Observe && context.fleet.is_current();
        if !is_lifted {
            return;
        }
        if step.reached(self.schedule(context.rules, step.now).end()) {
            // No drain will follow, so the hook would be kept for nothing.
            self.is_stopped_by_observe = false;
        } else {
            self.finished_at = None;
            self.drain.look_again(step.now);
            step.store_first = true;
        }
    }
}
