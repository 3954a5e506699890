//! A drain's side of a surge: offers pods, and keeps each from eviction until its gate opens.
//!
//! The drain stays in charge of the time. Whatever a gate says, its wait ends at `drain.surge_timeout`,
//! or when the pod needs what is left for its whole grace.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller_silence::ControllerSilence;
use super::eviction_pass::EvictionContext;
use super::pod_outcomes::PodOutcomes;
use crate::engine::objects::{Gate, GateState, Gates, MOST_OFFERED_PODS, Offer, Owner, Pod};
use crate::engine::protocol::{NodeStep, Record, SurgeReport, SurgeResult};
use crate::engine::{Moment, Rules, Schedule, millis, secs};

/// A wait ends this much early, so that the eviction still gives the pod its whole grace.
const EVICTION_LEAD: Duration = secs(1);
/// What each further pod adds to that, should all the waits end together.
const LEAD_PER_POD: Duration = millis(20);
/// The end of a wait is published again only if it has moved by more.
const SAME_END: Duration = secs(2);

pub const NO_TIME: &str = "its grace needs the time that is left";

/// Who answers a drain's offers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surger {
    /// `drainlock controller`, by way of the Node.
    Controller,
    /// The process that runs the engine.
    ThisProcess,
}

/// What the gates depend on, in one pass.
#[derive(Clone, Copy)]
pub struct SurgeContext<'a> {
    /// `None` if no pod is to be offered.
    pub surger: Option<Surger>,
    pub incident: &'a str,
    /// The offer that is in this incident's claim on the Node.
    pub published: Option<&'a Offer>,
    pub gates: Option<&'a Gates>,
    /// When a request for the Node last succeeded.
    pub node_answered: Moment,
}

/// The pods that one drain has offered. The claim is their store, so nothing here is stored.
#[derive(Debug, Default)]
pub struct SurgeGates {
    offer: Option<Offer>,
    /// By UID.
    waits: BTreeMap<String, Wait>,
    has_read_claim: bool,
    /// The answers of this process's own surge.
    pub told: Option<Gates>,
    needs_node: bool,
}

#[derive(Debug)]
struct Wait {
    offered: Moment,
    /// The end that the offer names.
    until: Moment,
    lead: Duration,
    silence: ControllerSilence,
    no_room: Option<String>,
    is_holding: bool,
}

impl Wait {
    fn new(now: Moment, until: Moment, lead: Duration) -> Wait {
        Wait {
            offered: now,
            until,
            lead,
            silence: ControllerSilence::default(),
            no_room: None,
            is_holding: false,
        }
    }
}

impl SurgeGates {
    pub fn offer(&self) -> Option<&Offer> {
        self.offer.as_ref()
    }

    /// Why a pod that is waited for has no node, in a drain that waits for room.
    pub fn no_room(&self) -> Option<&String> {
        self.waits.values().find_map(|wait| wait.no_room.as_ref())
    }

    /// Whether the last pass has a verdict that waits for a read of the Node.
    pub fn take_need_for_node(&mut self) -> bool {
        std::mem::take(&mut self.needs_node)
    }

    /// After a restart, carries on with the offer that is on the Node, so that nothing is undone.
    pub fn recall(
        &mut self,
        step: &NodeStep,
        published: impl FnOnce() -> Option<Offer>,
        timeout: Duration,
    ) {
        if std::mem::replace(&mut self.has_read_claim, true) || self.offer.is_some() {
            return;
        }
        let published = published();
        self.offer.clone_from(&published);
        for (_, uid, until) in published.iter().flat_map(Offer::pods) {
            let until = step.aws_clock.moment_of(until).min(step.now + timeout);
            let lead = self.lead(step);
            self.waits
                .insert(uid.clone(), Wait::new(step.now, until, lead));
        }
    }

    /// Takes the offer back, which has the released pods given back to their ReplicaSets.
    pub fn withdraw(&mut self) {
        *self = SurgeGates {
            has_read_claim: true,
            ..SurgeGates::default()
        };
    }

    /// For a pod that has been told to stop, or has gone.
    pub fn end_wait(&mut self, uid: &str) {
        if let Some(wait) = self.waits.get_mut(uid) {
            wait.no_room = None;
        }
    }

    fn lead(&self, step: &NodeStep) -> Duration {
        EVICTION_LEAD + step.budget.latency() * 2 + LEAD_PER_POD * self.waits.len() as u32
    }

    /// Whether a pod that is due for eviction waits. Returns too whether it did until now.
    pub fn holds(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        pod: &Pod,
        last_safe_moment: Option<Moment>,
        outcomes: &mut PodOutcomes,
    ) -> Hold {
        let uid = &pod.id.uid;
        if !self.waits.contains_key(uid) {
            self.make_offer(step, context, pod, outcomes);
        }
        let Some(wait) = self.waits.get_mut(uid) else {
            return Hold::default();
        };
        let surge = &context.surge;
        let is_published = || {
            surge
                .published
                .is_some_and(|it| it.pods().any(|(_, it, _)| it == uid))
        };
        let gates = self.told.as_ref().or(surge.gates);
        let gate = gates.and_then(|gates| gates.of(surge.incident, uid));
        let offered_until = wait.until;
        wait.follow_room(step, context, gate);
        let needed_at = needs_the_time_at(context, pod, wait.lead);
        // The last safe moment allows for the other nodes that share the request budget.
        let needed_at = needed_at.into_iter().chain(last_safe_moment).min();
        if let Some(needed_at) = needed_at.filter(|at| *at + SAME_END < wait.until) {
            wait.until = needed_at;
        }
        if let Some((offer, workload)) = self.offer.as_mut().zip(pod.workload())
            && wait.until < offered_until
        {
            offer.insert(workload, uid, step.aws_clock.date_of(wait.until));
        }
        let is_over =
            step.reached(needed_at) || (wait.no_room.is_none() && step.reached(wait.until));
        // A controller that has released the pod is not silent, though it may have died since.
        let is_unanswered =
            gate.is_none() && surge.surger != Some(Surger::ThisProcess) && !pod.is_released();
        let is_silent = is_unanswered
            && (wait.silence).is_established(step, wait.offered, is_published, surge.node_answered);
        let report = judge(step, pod, gate, is_over, is_silent);
        self.needs_node |= report.is_none() && is_unanswered && wait.silence.needs_node();
        let holds = report
            .as_ref()
            .is_none_or(|(result, _)| *result == SurgeResult::Waiting);
        if let Some((result, why)) = report {
            let waited = step.now.since(wait.offered);
            outcomes.surged(step, uid, SurgeReport::new(result, why, waited));
        }
        Hold {
            holds,
            held: std::mem::replace(&mut wait.is_holding, holds),
        }
    }

    fn make_offer(
        &mut self,
        step: &mut NodeStep,
        context: &EvictionContext,
        pod: &Pod,
        outcomes: &mut PodOutcomes,
    ) {
        let rules = context.rules;
        let uid = &pod.id.uid;
        if let Some(warning) = pod.garbled_release() {
            return step.record(Record::Warning(warning));
        }
        let (Some(surger), Some(workload)) = (context.surge.surger, pod.offered_for()) else {
            return;
        };
        let expires = pod.surge.release.as_ref().map(|it| it.record.expires);
        let has_expired = expires.is_some_and(|date| date <= step.aws_clock.wall);
        if has_expired && surger == Surger::Controller {
            return;
        }
        let lead = self.lead(step);
        let timeout = step.now + rules.surge_timeout;
        let until = needs_the_time_at(context, pod, lead).map_or(timeout, |at| at.min(timeout));
        let is_full = self.waits.len() >= MOST_OFFERED_PODS;
        if until <= step.now || is_full {
            let why = match is_full {
                true => format!("a node offers {MOST_OFFERED_PODS} pods at most"),
                false => NO_TIME.to_owned(),
            };
            let report = SurgeReport::new(SurgeResult::NotReplaced, why, Duration::ZERO);
            return outcomes.surged(step, uid, report);
        }
        let offer = self.offer.get_or_insert_with(|| Offer::under(rules));
        offer.insert(workload, uid, step.aws_clock.date_of(until));
        self.waits
            .insert(uid.clone(), Wait::new(step.now, until, lead));
    }
}

/// Whether a pod waits at its gate, and whether it did in the pass before.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hold {
    pub holds: bool,
    pub held: bool,
}

impl Wait {
    /// A `drain` with no deadline waits for room until `--schedule-timeout`, and its wait then starts anew.
    fn follow_room(&mut self, step: &NodeStep, context: &EvictionContext, gate: Option<&Gate>) {
        let waits_for_room =
            context.surge.surger == Some(Surger::ThisProcess) && context.schedule.end().is_none();
        match gate.filter(|gate| gate.state == GateState::NoRoom && waits_for_room) {
            Some(gate) => self.no_room = Some(gate.why.clone()),
            None if self.no_room.take().is_some() => {
                self.until = step.now + context.rules.surge_timeout
            }
            None => {}
        }
    }
}

/// How a pod's wait stands, and why. `None` while the answer is on its way.
fn judge(
    step: &mut NodeStep,
    pod: &Pod,
    gate: Option<&Gate>,
    is_over: bool,
    is_silent: bool,
) -> Option<(SurgeResult, String)> {
    let not_replaced = |why: &str| Some((SurgeResult::NotReplaced, why.to_owned()));
    let Gate { state, why, .. } = gate.cloned().unwrap_or_default();
    match state {
        GateState::Replaced => Some((SurgeResult::Replaced, why)),
        GateState::Open => not_replaced(&why),
        _ if !pod.ready => not_replaced("it is no longer ready"),
        GateState::Deciding if is_over => not_replaced("the wait ended with no answer"),
        _ if is_over => not_replaced(&format!("the wait ended while {why}")),
        _ if is_silent => {
            let warning = "the controller is installed, but has not answered; pods are evicted without a surge";
            step.record(Record::Warning(warning.into()));
            not_replaced("the controller did not answer")
        }
        GateState::Deciding => None,
        _ => Some((SurgeResult::Waiting, why)),
    }
}

/// When the pod must be evicted, to have its whole grace, its volumes and the last commands in time.
fn needs_the_time_at(context: &EvictionContext, pod: &Pod, lead: Duration) -> Option<Moment> {
    Some(wait_ends_by(context.rules, context.schedule, pod)? - lead)
}

/// The same, less what the eviction itself takes. `plan` asks this too.
pub fn wait_ends_by(rules: &Rules, schedule: &Schedule, pod: &Pod) -> Option<Moment> {
    let volumes = match pod.pvcs.is_empty() {
        true => Duration::ZERO,
        false => rules.volume_timeout,
    };
    let in_time = schedule.end_after_a_wait()? - (pod.grace + volumes + rules.after_commands);
    Some(in_time.min(schedule.last_safe_moment(pod.grace)?))
}

impl Pod {
    /// The workload for which a drain offers the pod. A Job's pod is not replaced while it runs.
    pub fn offered_for(&self) -> Option<Owner> {
        self.workload().filter(|it| self.ready && it.kind != "Job")
    }
}

impl PodOutcomes {
    fn surged(&mut self, step: &mut NodeStep, uid: &str, surge: SurgeReport) {
        let Some(pod) = self.report_mut(uid) else {
            return;
        };
        let is_known = |it: &SurgeReport| (it.result, &it.why) == (surge.result, &surge.why);
        if !pod.surge.as_ref().is_some_and(is_known) {
            step.record(Record::Surge(pod.id.clone(), surge.clone()));
            pod.surge = Some(surge);
        }
    }
}
