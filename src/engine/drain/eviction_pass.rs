//! One pass over a node's pods: evicts, retries refusals, and deletes at the last safe moment.

use std::cmp::Reverse;
use std::time::Duration;

use super::evictor::{Evictor, KUBELET_REMOVES_WITHIN};
use super::last_safe_moments::last_safe_moments;
use super::pod_action::PodAction;
use super::pod_outcomes::Admission;
use super::stop_order::{schedule_of_first, stops_last};
use super::surge_gates::SurgeContext;
use super::tracked_pod::TrackedPod;
use super::treatment::{DrainCause, eviction_costs};
use crate::engine::objects::{Pod, SkipReason};
use crate::engine::protocol::{NodeStep, PodState, Record};
use crate::engine::{Mode, Moment, RequestClass, Rules, Schedule, secs};

/// Whose the pods are that the drain has not met yet. Another machine can take a deleted Node's name.
#[derive(Clone, Copy, PartialEq)]
pub enum NewPods {
    Ours,
    /// The Node has been deleted, so only the pods of the first list are ours.
    NodeIsGone,
    /// They are left until the Node has been read.
    NotKnown,
}

/// What a pass over the pods depends on.
#[derive(Clone, Copy)]
pub struct EvictionContext<'a> {
    pub rules: &'a Rules,
    pub schedule: &'a Schedule,
    pub before_maintenance: &'a Schedule,
    pub cause: DrainCause,
    pub mode: Mode,
    pub is_urgent: bool,
    pub is_rehearsal: bool,
    pub shutting_down: bool,
    pub node_is_ready: bool,
    pub pods_are_current: bool,
    pub new_pods: NewPods,
    pub surge: SurgeContext<'a>,
}

impl Evictor {
    /// Sends what is due. Returns whether the drain has no pod left to wait for.
    pub fn advance(&mut self, step: &mut NodeStep, context: &EvictionContext) -> bool {
        let mut on_node = std::mem::take(&mut self.on_node);
        let done = on_node
            .last_mut()
            .is_some_and(|pods| self.pass(step, context, pods.values_mut()));
        self.on_node = on_node;
        done && self.are_current()
    }

    fn pass<'a>(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        pods: impl Iterator<Item = &'a mut TrackedPod>,
    ) -> bool {
        if !self.begun && context.new_pods == NewPods::NotKnown {
            return false;
        }
        let begun = std::mem::replace(&mut self.begun, true);
        let rescan = std::mem::take(&mut self.rescan);
        let mut done = true;
        let (drained, staying): (Vec<_>, Vec<_>) = pods.partition(|tracked| {
            let pod = &tracked.pod;
            let is_drained =
                pod.skip_reason(context.rules).is_none() || is_shutdown_leftover(pod, context);
            let is_new = self.outcomes.state(&pod.id.uid).is_none();
            let takes_new_pods = context.new_pods == NewPods::Ours
                || (context.new_pods == NewPods::NodeIsGone && !begun);
            let is_ours = !is_new || (is_drained && takes_new_pods);
            done &= !(is_new && is_drained && context.new_pods == NewPods::NotKnown);
            if rescan {
                self.outcomes.take_back(pod);
            }
            let is_late = begun && (!rescan || pod.tolerates_cordon);
            let admission = is_ours.then(|| self.outcomes.admit(step, pod, is_late));
            done &= admission != Some(Admission::Soon);
            admission == Some(Admission::Taken)
        });
        if !begun {
            let deadline = context.schedule.deadline();
            step.announce(Record::Draining {
                pods: drained.len(),
                staying: staying.len(),
                left: deadline.map(|deadline| deadline.since(step.now)),
            });
        }

        let [first_key, last_key] = *self
            .budget_keys
            .get_or_insert_with(|| [step.random(), step.random()]);
        let (last, first): (Vec<_>, Vec<_>) = drained
            .into_iter()
            .partition(|tracked| stops_last(&tracked.pod));
        let running_first: Vec<String> = (first.iter().chain(&staying))
            .filter(|tracked| !last.is_empty() && tracked.is_untold() && !stops_last(&tracked.pod))
            .map(|tracked| tracked.pod.id.uid.clone())
            .collect();
        let untold = last
            .iter()
            .filter(|tracked| tracked.is_untold())
            .map(|tracked| &tracked.pod);
        let schedule = &schedule_of_first(context.schedule, untold);
        done &= self.advance_pods(
            step,
            &EvictionContext {
                schedule,
                ..*context
            },
            first,
            &staying,
            first_key,
        );
        if !last.is_empty() && (done || step.reached(schedule.end())) {
            let mut last = last;
            if self.spare_the_last(step, context, &last, &running_first) {
                last.retain(|tracked| !tracked.is_untold());
            }
            done &= self.advance_pods(step, context, last, &staying, last_key);
        }
        done
    }

    fn advance_pods(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        mut drained: Vec<&mut TrackedPod>,
        staying: &[&mut TrackedPod],
        budget_key: u64,
    ) -> bool {
        drained.sort_by_key(|tracked| (!tracked.is_untold(), Reverse(tracked.pod.priority)));
        let untold = drained.iter().take_while(|tracked| tracked.is_untold());
        let graces: Vec<Duration> = untold.map(|tracked| tracked.pod.grace).collect();

        let mut moments = last_safe_moments(step, context.schedule, budget_key, &graces);
        moments.resize(drained.len(), None);
        let mut drained: Vec<_> = drained.into_iter().zip(moments).collect();
        // The pod that was tried longest ago is next: verdicts can differ, and deletions that keep
        // failing must not take the whole request budget.
        drained.sort_by_key(|(tracked, last_safe_moment)| {
            let can_wait = last_safe_moment.is_none_or(|at| at > step.now);
            let refused = tracked.refused.as_ref().map(|(_, at)| *at);
            (can_wait, refused.max(Some(tracked.deletion_sent)))
        });

        let waits_for_volumes =
            context.mode != Mode::Teardown && !context.rules.volume_timeout.is_zero();
        let mut done = true;
        for (tracked, last_safe_moment) in drained {
            let own_pvcs = || own_pvcs(&tracked.pod, staying);
            let may_go = !waits_for_volumes
                || self
                    .volumes
                    .are_known(step, &tracked.pod, last_safe_moment, own_pvcs);
            done &= may_go && self.advance_pod(step, context, tracked, last_safe_moment);
        }
        done
    }

    /// Returns whether the drain need not wait for this pod.
    fn advance_pod(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        tracked: &mut TrackedPod,
        last_safe_moment: Option<Moment>,
    ) -> bool {
        let uid = tracked.pod.id.uid.clone();
        let is_due = step.reached(last_safe_moment);
        tracked.read_if_in_doubt(step, is_due);
        if !tracked.is_untold() {
            return self.await_pod(step, context, tracked);
        }
        let is_awaited = self.outcomes.is_awaited(&uid);
        // A pod that would only come back is not worth a wait, unless the machine is about to go.
        let is_refused = tracked
            .refused
            .as_ref()
            .is_some_and(|(refusal, _)| refusal.is_verdict());
        if !is_awaited && is_refused && !context.is_urgent && context.mode != Mode::Teardown {
            return true;
        }

        let grace = context.schedule.grace(step.now, tracked.pod.grace);
        tracked.warn_if_unanswered(step);
        let history = tracked.history(step, is_due);
        let action = PodAction::decide(
            tracked.treatment(step, context),
            history,
            last_safe_moment,
            context.rules,
            context.mode,
            step.clock,
        );
        if action == PodAction::Evict
            && is_awaited
            && self.waits_at_gate(step, context, tracked, last_safe_moment)
        {
            return false;
        }
        if matches!(action, PodAction::Evict | PodAction::Delete) {
            let costs = eviction_costs(&tracked.pod, context.rules, step.clock.wall);
            self.outcomes.removing(step, &uid, costs);
        }
        match action {
            PodAction::Delete => tracked.delete(step, grace, true),
            PodAction::Abandon => {
                if self.outcomes.set(&uid, PodState::Left) {
                    step.record(Record::Left(tracked.pod.id.clone(), None));
                }
                return true;
            }
            PodAction::Leave(why) => {
                self.outcomes
                    .spare(step, &tracked.pod, why.to_string(), false);
                return true;
            }
            PodAction::Refuse(why) => {
                let flag = why.flag().unwrap_or_default();
                let reason = format!("{why}; pass {flag} to evict it all the same");
                self.outcomes.spare(step, &tracked.pod, reason, true);
                return true;
            }
            PodAction::LeaveToFinish { why, until } => {
                step.reached(until);
                self.outcomes.wait_for(step, &uid, why.to_string(), until);
            }
            PodAction::Evict if tracked.eviction.is_none() => {
                let interval = context.schedule.retry_interval(step.now);
                let may_send = match &tracked.refused {
                    Some((refusal, _)) => self.retries.start(step, refusal, interval, is_due),
                    None if is_due => step.may_evict(RequestClass::Due),
                    None => step.may_evict(RequestClass::FirstEviction),
                };
                if may_send {
                    tracked.evict(step, grace);
                    // Sets the timers after which the eviction counts as unanswered.
                    tracked.warn_if_unanswered(step);
                    tracked.history(step, is_due);
                }
            }
            PodAction::Evict => {}
        }
        false
    }

    /// Waiting for a replacement is progress, for the fleet's slot.
    fn waits_at_gate(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        tracked: &TrackedPod,
        last_safe_moment: Option<Moment>,
    ) -> bool {
        let hold = self.gates.holds(
            step,
            context,
            &tracked.pod,
            last_safe_moment,
            &mut self.outcomes,
        );
        if hold.holds || hold.held {
            self.progress = self.progress.max(step.now);
        }
        hold.holds
    }

    /// For a pod that is stopping or has finished. Returns whether the drain need not wait for it.
    fn await_pod(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        tracked: &mut TrackedPod,
    ) -> bool {
        let uid = tracked.pod.id.uid.clone();
        let has_finished_alone = !tracked.stopping && !is_shutdown_leftover(&tracked.pod, context);
        if tracked.pod.terminating == Some(Duration::ZERO) || has_finished_alone {
            if self.outcomes.gone(step, &uid) {
                self.progress = self.progress.max(step.now);
            }
            if let Some(finalizer) = tracked.pod.finalizers.first().filter(|_| tracked.stopping) {
                self.outcomes.explain(
                    &uid,
                    &format!("it has stopped, but finalizer {finalizer} keeps its object"),
                );
            }
            return true;
        }
        if context.pods_are_current && tracked.is_stuck(step) {
            self.outcomes
                .stuck(step, &tracked.pod, context.node_is_ready);
            return true;
        }
        match tracked.finished {
            // Nothing runs in it any more, and its object would keep a StatefulSet from replacing it.
            Some(finished) => {
                if !tracked.stopping || step.reached(finished + KUBELET_REMOVES_WITHIN) {
                    tracked.delete(step, secs(1), false);
                }
            }
            None => {
                self.outcomes.set(&uid, PodState::Stopping);
            }
        }
        !self.outcomes.is_awaited(&uid)
    }
}

/// The pod's claims that no staying pod uses, and that will therefore detach.
fn own_pvcs(pod: &Pod, staying: &[&mut TrackedPod]) -> Vec<String> {
    let is_shared = |pvc: &String| {
        staying.iter().map(|other| &other.pod).any(|other| {
            other.id.namespace == pod.id.namespace && !other.finished && other.pvcs.contains(pvc)
        })
    };
    pod.pvcs
        .iter()
        .filter(|pvc| !is_shared(pvc))
        .cloned()
        .collect()
}

/// A pod that kubelet's own shutdown has ended, and that its controller cannot replace yet.
fn is_shutdown_leftover(pod: &Pod, context: &EvictionContext) -> bool {
    let finished = pod.skip_reason(context.rules) == Some(SkipReason::Finished);
    context.shutting_down && finished && pod.killed_by_kubelet && pod.has_controller()
}
