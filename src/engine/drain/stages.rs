//! The one drain: a sequence of stages, each with a time at which it is given up.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::DrainContext;
use super::eviction_pass::{EvictionContext, NewPods};
use super::evictor::Evictor;
use super::load_balancers::LoadBalancerWait;
use super::pod_outcomes::Admission;
use super::surge_gates::SurgeContext;
use super::treatment::{DrainCause, Treatment};

use crate::engine::objects::{Observed, Role};
use crate::engine::protocol::{Action, CommandTiming, NodeStep, Outcome, PodState, Record};
use crate::engine::{LoadBalancers, Mode, Moment, NoticeAction, secs};

/// How long a write to the Node may hold up a drain that has a deadline.
const NODE_WRITE: Duration = secs(3);
/// The same, where the evictions are overdue.
const HURRIED_NODE_WRITE: Duration = secs(1);
/// How long `observe` waits for the pods that it reports on.
const OBSERVE: Duration = secs(1);

/// The stages of a drain, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainStage {
    #[default]
    Cordon,
    Slot,
    BeforeCommands,
    LoadBalancersFirst,
    Evict,
    LoadBalancers,
    Volumes,
    AfterCommands,
}

/// The drain of one node, and how far it has come.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Drain {
    pub stage: DrainStage,
    /// When the stage began.
    pub(super) entered: Moment,
    /// When the node's turn began.
    pub turn: Option<Moment>,
    pub mode: Mode,

    #[serde(rename = "pods")]
    pub evictor: Evictor,
    pub(super) takes_slot: bool,
    /// Before the turn, when the Node and its pods were last known.
    #[serde(rename = "in_line")]
    pub(super) last_reachable: Option<Moment>,
    /// When the node was taken out of its load balancers.
    pub(super) excluded: Option<Moment>,
    #[serde(skip)]
    pub load_balancers: LoadBalancerWait,
    /// The commands that have been started: a crash must not run them twice.
    commands_begun: Vec<CommandTiming>,
    #[serde(skip)]
    commands_running: Option<CommandTiming>,
    /// When the mode was first learnt since the drain began or was resumed.
    #[serde(skip)]
    pub(super) mode_learnt: Option<Moment>,
    /// While the mode is in doubt, since when the API server has been answering other reads.
    #[serde(skip)]
    pub(super) answering_since: Option<Moment>,
    #[serde(skip)]
    pub(super) is_reachable: bool,
    #[serde(skip)]
    pub(super) asking_since: Option<Moment>,
    #[serde(skip)]
    pub(super) last_ping: Moment,
    /// While the drain is left to the node's daemon, since when the node has been empty.
    #[serde(skip)]
    pub(super) delegated: Option<Moment>,
}

impl Drain {
    pub fn new(now: Moment, mode: Mode) -> Drain {
        Drain {
            entered: now,
            mode,

            ..Drain::default()
        }
    }

    /// Back at its first stage, with only what must not happen twice.
    pub fn restarted(&self) -> Drain {
        Drain {
            commands_begun: self.commands_begun.clone(),

            ..Drain::new(Moment::BOOT, self.mode)
        }
    }

    /// Goes through the stages again. On a node that is still empty and cordoned, none does anything.
    pub fn look_again(&mut self, now: Moment) {
        self.resume(now);
        self.evictor.look_again();
    }

    /// The same within one notice, so that pods that have come since count as late.
    pub fn resume(&mut self, now: Moment) {
        self.stage = DrainStage::Cordon;
        self.entered = now;
        self.turn = None;
        self.takes_slot = false;
        self.last_reachable = None;
    }

    pub fn stop(&mut self, step: &mut NodeStep) {
        self.stop_commands(step);
        self.evictor.stop(step);
        self.mode_learnt = None;
        self.answering_since = None;
        self.is_reachable = false;
        self.asking_since = None;
    }

    pub(super) fn stop_commands(&mut self, step: &mut NodeStep) {
        if self.commands_running.take().is_some() {
            step.act(Action::StopCommands);
        }
    }

    pub fn commands_done(&mut self, timing: CommandTiming) {
        self.commands_running.take_if(|running| *running == timing);
    }

    /// Returns the outcome once there is one.
    pub fn advance(&mut self, step: &mut NodeStep, context: &mut DrainContext) -> Option<Outcome> {
        if context.cause >= DrainCause::Planned {
            self.evictor.outcomes.take_back_spared();
        }
        if context.role == Role::Queue
            && let ControlFlow::Break(outcome) = self.leave_to_daemon(step, context)
        {
            return outcome;
        }
        self.delegated = None;
        if let Some(outcome) = self.give_up(step, context) {
            return Some(outcome);
        }
        if self.learn_mode(step, context)? == Mode::Observe {
            self.evictor.gates.withdraw();
            return self.observe(step, context);
        }

        while self.stage_is_over(step, context) {
            let next = match self.stage {
                DrainStage::Cordon if context.action < NoticeAction::Drain => {
                    return Some(Outcome::Cordoned);
                }
                DrainStage::Cordon => DrainStage::Slot,
                DrainStage::Slot => DrainStage::BeforeCommands,
                DrainStage::BeforeCommands => DrainStage::LoadBalancersFirst,
                DrainStage::LoadBalancersFirst => DrainStage::Evict,
                DrainStage::Evict => DrainStage::LoadBalancers,
                DrainStage::LoadBalancers => DrainStage::Volumes,
                DrainStage::Volumes => DrainStage::AfterCommands,
                DrainStage::AfterCommands => return Some(self.conclude(step, context)),
            };
            self.stage = next;
            self.entered = step.now;
            if next == DrainStage::BeforeCommands {
                // The turn starts `max_wait`, so the schedule must be drawn up again.
                self.turn = Some(step.now);
                step.store_first = true;
                return None;
            }
        }
        None
    }

    pub(super) fn conclude(&mut self, step: &mut NodeStep, context: &DrainContext) -> Outcome {
        if self.evictor.close(step, context.rules) {
            Outcome::Incomplete
        } else if self.evictor.are_current() {
            Outcome::Drained
        } else {
            Outcome::Unreachable
        }
    }

    pub(super) fn evictions_start_by(&self, context: &DrainContext) -> Option<Moment> {
        let graces = self.evictor.to_drain(context.rules).map(|pod| pod.grace);
        context
            .schedule
            .evictions_start_by(graces.max().unwrap_or_default())
    }

    /// With no deadline, pods evicted from a node that is not cordoned would only come back.
    fn cordon_is_overdue(&self, step: &mut NodeStep, context: &DrainContext) -> bool {
        let (Some(start_by), Some(began)) = (self.evictions_start_by(context), self.mode_learnt)
        else {
            return false;
        };
        step.reached(start_by.clamp(began + HURRIED_NODE_WRITE, began + NODE_WRITE))
    }

    fn observe(&mut self, step: &mut NodeStep, context: &DrainContext) -> Option<Outcome> {
        if self.stage <= DrainStage::Slot && context.action == NoticeAction::Drain {
            if !self.evictor.are_listed() && !step.reached(self.entered + OBSERVE) {
                return None;
            }
            for pod in self
                .evictor
                .to_drain(context.rules)
                .cloned()
                .collect::<Vec<_>>()
            {
                if self.evictor.outcomes.state(&pod.id.uid).is_none()
                    && self.evictor.outcomes.admit(step, &pod, false) == Admission::Taken
                {
                    let now = step.clock.wall;
                    step.record(
                        match Treatment::of(&pod, context.rules, context.cause, now) {
                            Treatment::Evict => Record::WouldEvict(pod.id),
                            Treatment::Wait(why, _)
                            | Treatment::Leave(why)
                            | Treatment::Keep(why)
                            | Treatment::Refuse(why) => Record::WouldLeave(pod.id, why.to_string()),
                        },
                    );
                }
            }
        }
        Some(Outcome::Observed)
    }

    fn stage_is_over(&mut self, step: &mut NodeStep, context: &mut DrainContext) -> bool {
        let exclude = self.wants_exclusion(step, context);
        self.add_offer_to_claim(step, context);
        let marked = context.reconciler.claim(step, &context.claim, exclude)
            || (context.reconciler.is_absent() && self.stage > DrainStage::Cordon);
        if exclude && marked {
            self.excluded.get_or_insert(step.now);
        }
        if self.pauses_for_lifecycle_action(step, context) || self.is_held_in_turn(step, context) {
            return false;
        }
        if self.stage > DrainStage::Slot {
            self.look_up_services(step, context);
        }
        // A pod can be bound to the node at any time, also while its volumes detach.
        let empty = self.stage >= DrainStage::Evict && self.evict(step, context);
        if self.add_offer_to_claim(step, context) {
            context.reconciler.claim(step, &context.claim, exclude);
        }
        if self.evictor.gates.take_need_for_node() {
            context.reconciler.read(step);
        }
        match self.stage {
            DrainStage::Cordon => marked || self.cordon_is_overdue(step, context),
            DrainStage::Slot => self.has_turn(step, context),
            DrainStage::BeforeCommands => self.commands(
                step,
                CommandTiming::Before,
                context.rules.before_commands,
                self.evictions_start_by(context),
            ),
            DrainStage::LoadBalancersFirst
                if context.rules.load_balancers != LoadBalancers::Before =>
            {
                true
            }
            DrainStage::LoadBalancersFirst => {
                self.is_excluded_for(step, self.delay_before_evictions(context))
                    || step.reached(self.evictions_start_by(context))
            }
            DrainStage::Evict => empty,
            DrainStage::LoadBalancers => {
                context.rules.load_balancers != LoadBalancers::After
                    || self.is_excluded_for(step, Duration::ZERO)
            }
            DrainStage::Volumes if self.mode == Mode::Teardown => true,
            DrainStage::Volumes => {
                let Evictor {
                    volumes, outcomes, ..
                } = &mut self.evictor;
                let is_gone = |uid: &str| outcomes.state(uid) == Some(PodState::Gone);
                volumes.wait(
                    step,
                    is_gone,
                    context.reconciler.node().known(),
                    context
                        .schedule
                        .cut_short(self.entered, context.rules.volume_timeout),
                )
            }
            DrainStage::AfterCommands => {
                self.commands(
                    step,
                    CommandTiming::After,
                    context.rules.after_commands,
                    context.schedule.end(),
                ) && empty
                    && self.has_left_load_balancers(step, context)
            }
        }
    }

    fn evict(&mut self, step: &mut NodeStep, context: &DrainContext) -> bool {
        let published = context.published_offer();
        let eviction_context = EvictionContext {
            surge: SurgeContext {
                surger: context.surger(step),
                incident: &context.claim.incident,
                published: published.as_ref(),
                gates: context
                    .reconciler
                    .node()
                    .last()
                    .and_then(|it| it.gates.as_ref()),
                node_answered: context.reconciler.node_answered(),
            },
            rules: context.rules,
            schedule: context.schedule,
            before_maintenance: &context.before_maintenance,
            cause: context.cause,
            mode: self.mode,
            is_urgent: context.is_urgent,
            is_rehearsal: context.claim.rehearsal,
            shutting_down: context.silent_since.is_some(),
            node_is_ready: context
                .reconciler
                .node()
                .last()
                .is_some_and(|node| node.ready),
            pods_are_current: self.evictor.are_current(),
            new_pods: match context.reconciler.node() {
                _ if context.reconciler.machine.is_none() => NewPods::Ours,
                Observed::Known(_) => NewPods::Ours,
                Observed::Absent => NewPods::NodeIsGone,
                _ => NewPods::NotKnown,
            },
        };
        let done = self.evictor.advance(step, &eviction_context);
        self.takes_slot &= self.mode != Mode::Teardown;
        if !done {
            self.yield_slot_if_stuck(step, context);
        }
        done
    }

    fn commands(
        &mut self,
        step: &mut NodeStep,
        timing: CommandTiming,
        allowed: Duration,
        limit: Option<Moment>,
    ) -> bool {
        let until = limit.map_or(self.entered + allowed, |limit| {
            limit.min(self.entered + allowed)
        });
        if until > step.now && !self.commands_begun.contains(&timing) {
            self.commands_begun.push(timing);
            self.commands_running = Some(timing);
            step.store_first = true;
            step.act(Action::RunCommands { timing, until });
        }
        if self.commands_running.is_some() && step.reached(until) {
            step.record(Record::Warning(
                "there is no more time for commands; the one that was running is killed".into(),
            ));
            self.stop_commands(step);
        }
        self.commands_running.is_none()
    }
}
