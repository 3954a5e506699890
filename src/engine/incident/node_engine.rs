//! The engine of one node: takes in events, and advances its incident, slot and inhibitor locks.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

use super::open_incident::{Incident, IncidentContext, is_awaited};
use super::rehearsal::Rehearsal;
use super::stored_state::StoredState;
use crate::engine::drain::{DrainStage, NodeReconciler};
use crate::engine::fleet::{ModeInForce, ObservedFleet};
use crate::engine::notices::{AwsClock, Notice, Shutdown};
use crate::engine::objects::{Node, NodeIdentity, Role};
use crate::engine::protocol::{Action, Event, InhibitorState, NodeStep, Outcome, Record, Report};
use crate::engine::{Mode, Moment, NoticeAction, NoticeKind, Now, RequestBudget, Rules, secs};

/// After a boot or a resume, how long a silent source can keep the node from being restored.
const SETTLE: Duration = secs(60);

/// Where an incident stands, for people who ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IncidentStatus {
    /// `None` while no drain is in progress.
    pub stage: Option<DrainStage>,
    pub waits_for: Vec<String>,
    /// Set while a pause holds the drain or a hook, to its cause.
    #[serde(default)]
    pub paused: Option<String>,
    #[serde(flatten)]
    pub report: Report,
}

/// The engine of one node.
pub struct NodeEngine {
    pub(super) role: Role,
    pub(super) rules: Rules,
    pub(in crate::engine) state: StoredState,
    /// An incident that the machine went down in, still to be reported.
    pub(super) interrupted: Option<Incident>,
    pub(super) rehearsal: Option<Rehearsal>,
    pub(super) reconciler: NodeReconciler,
    pub(super) fleet: ObservedFleet,
    pub(super) budget: RequestBudget,
    pub(super) aws_clock: AwsClock,
    /// The process runs a surge of its own for the engine, as `drain` does.
    pub(super) surges_in_process: bool,
    pub(super) watching: bool,
    pub(super) watching_pods: bool,
    /// In queue mode, each hook that a message names is ours.
    pub(super) takes_named_hooks: bool,
    /// The out-of-service taint has been set, or found to be forbidden.
    pub(super) is_out_of_service_settled: bool,
    pub(super) inhibitors: InhibitorState,
    pub(super) last_contact: Moment,
    pub(super) started: Moment,
    /// The sources that have said nothing since `started`.
    pub(super) unheard: BTreeSet<NoticeKind>,
    pub(super) rng: fastrand::Rng,
}

impl NodeEngine {
    pub fn daemon(
        rules: Rules,
        boot_id: &str,
        mut state: StoredState,
        now: Moment,
        seed: u64,
    ) -> NodeEngine {
        let mut interrupted = None;
        if state.boot_id != boot_id {
            state.notices.reset();
            state.shutdown = None;
            interrupted = state.incident.take();
        }
        // The settings may have changed, and an ignored source will never withdraw anything.
        let sources = rules.sources();
        state
            .notices
            .active
            .retain(|notice| sources.contains(&notice.kind));
        state.shutdown = state
            .shutdown
            .and_then(|it| it.recalled(now))
            .filter(|_| sources.contains(&NoticeKind::Shutdown));
        state.resume_hooks(&rules);
        let manual = NodeEngine::manual(rules, boot_id, now, seed);
        let state = StoredState {
            boot_id: boot_id.to_owned(),
            ..state
        };
        // A daemon cannot know what an earlier boot left on the Node without looking.
        NodeEngine {
            role: Role::Daemon,
            state,
            interrupted,
            reconciler: NodeReconciler::new(Role::Daemon, true),
            unheard: sources,
            ..manual
        }
    }

    pub fn manual(rules: Rules, boot_id: &str, now: Moment, seed: u64) -> NodeEngine {
        let mut reconciler = NodeReconciler::new(Role::Manual, false);
        reconciler.claimant.id = format!("{:012x}", seed >> 16);
        NodeEngine {
            role: Role::Manual,
            rules,
            state: StoredState {
                boot_id: boot_id.to_owned(),
                ..StoredState::default()
            },
            interrupted: None,
            rehearsal: None,
            reconciler,
            fleet: ObservedFleet::default(),
            budget: RequestBudget::for_one_node(),
            aws_clock: AwsClock::default(),
            surges_in_process: false,
            watching: false,
            watching_pods: false,
            takes_named_hooks: false,
            is_out_of_service_settled: false,
            inhibitors: InhibitorState::Idle,
            last_contact: now,
            started: now,
            unheard: BTreeSet::new(),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// Makes the engine count its requests with those of the others in its process.
    pub fn share_budget(&mut self, budget: RequestBudget) {
        self.budget = budget;
    }

    /// Makes the engine offer its pods in its progress, and take its gates as events.
    pub fn surge_in_this_process(&mut self) {
        self.surges_in_process = true;
    }

    /// Keeps the engine from acting on another machine that takes its Node's name.
    pub fn bind_to(&mut self, machine: NodeIdentity) {
        self.reconciler.machine = Some(machine);
    }

    /// Sets the time by which the engine's command will have ended, for its claim.
    pub fn expires_at(&mut self, date: Timestamp) {
        self.reconciler.claimant.expires = Some(date);
    }

    pub fn state(&self) -> &StoredState {
        &self.state
    }

    pub fn incident(&self) -> Option<(&str, NoticeKind)> {
        self.state
            .incident
            .as_ref()
            .map(|incident| (incident.id.as_str(), incident.kind()))
    }

    pub fn incident_status(&self, clock: Now) -> Option<IncidentStatus> {
        let incident = self.state.incident.as_ref()?;
        Some(IncidentStatus {
            stage: incident
                .is_working()
                .then_some(incident.drain.shown_stage()),
            waits_for: self.state.slot.waits_for().to_vec(),
            paused: incident.pause.cause().map(ToString::to_string),
            report: incident.report(
                clock,
                incident.schedule(&self.rules, clock.moment).deadline(),
            ),
        })
    }

    /// The mode that would apply to `node` now, as far as that is known.
    pub fn mode_of(&self, node: Option<&Node>) -> Mode {
        ModeInForce::of(self.rules.mode, node, self.fleet.config()).mode
    }

    pub fn holds_the_machine(&self) -> bool {
        matches!(self.inhibitors, InhibitorState::Delaying { .. })
    }

    /// No drain is in progress, and no slot is held.
    pub fn is_idle(&self) -> bool {
        !self.is_working() && !self.awaits_out_of_service_taint() && self.state.slot.is_out()
    }

    /// A cordon or a drain is in progress.
    pub fn is_working(&self) -> bool {
        self.state
            .incident
            .as_ref()
            .is_some_and(Incident::is_working)
    }

    pub fn may_have_claim(&self) -> bool {
        self.reconciler.may_have_claim()
    }

    pub fn step(&mut self, clock: Now, events: impl IntoIterator<Item = Event>) -> NodeStep {
        let mut step = NodeStep::with_budget(clock, self.rng.u64(..), self.budget.clone());
        step.aws_clock = self.aws_clock.read(clock);
        // The API server has not been silent while nobody asked it.
        if !self.is_working() {
            self.last_contact = step.now;
        }
        for event in events {
            self.apply(&mut step, event);
        }
        self.advance(&mut step);
        step
    }

    fn advance(&mut self, step: &mut NodeStep) {
        if let Some(incident) = self.interrupted.take() {
            incident.close(step, Outcome::Interrupted);
            self.watch(step, false, false);
        }
        let settled = self.unheard.is_empty() || step.reached(self.started + SETTLE);
        self.state
            .shutdown
            .take_if(|shutdown| shutdown.doubted && settled);
        self.review_rehearsal(step);
        let live = self.update_incident(step);
        (self.state.announced_maintenance).announce_new(step, &self.state.notices);
        self.watch_what_is_needed(step);

        let StoredState {
            incident,
            slot,
            boot_id,
            ..
        } = &mut self.state;

        let mut context = IncidentContext {
            role: self.role,
            rules: &self.rules,
            live: &live,
            boot_id,
            reconciler: &mut self.reconciler,
            slot,
            fleet: &self.fleet,
            last_contact: self.last_contact,
            started: self.started,
            surges_in_process: self.surges_in_process,
        };
        let may_go = incident
            .as_mut()
            .is_some_and(|incident| incident.advance(step, &mut context));
        let demand = incident
            .as_ref()
            .map(Incident::slot_wanted)
            .unwrap_or_default();
        let was_granted = slot.is_granted(step.now);
        let was_out = slot.is_out();
        let deleted = slot
            .remembered_node()
            .filter(|_| self.reconciler.is_absent());
        slot.advance(
            step,
            demand,
            self.fleet
                .config()
                .zip(self.reconciler.last_seen().or(deleted.as_ref())),
        );
        // The incident has had its pass, and needs another if it was waiting for this.
        if (slot.is_granted(step.now) && !was_granted) || (slot.is_out() && !was_out) {
            step.reached(step.now + Duration::from_millis(1));
        }
        // A person waits for the restore that follows a rehearsal.
        if (settled || self.rehearsal.is_some())
            && incident
                .as_ref()
                .is_none_or(|incident| incident.action < NoticeAction::Cordon)
        {
            self.reconciler.restore(step);
        }
        self.mark_out_of_service(step);
        self.watch_what_is_needed(step);
        self.set_inhibitors(step, may_go);
        self.report_on_rehearsal(step);
    }

    /// Opens, joins and closes the incident according to the notices that are live, and returns those.
    fn update_incident(&mut self, step: &mut NodeStep) -> Vec<Notice> {
        let StoredState {
            notices,
            shutdown,
            incident,
            message_history,
            ..
        } = &mut self.state;
        match self.role {
            Role::Queue => message_history.get_or_insert_default().review(
                step,
                notices,
                incident.as_ref().and_then(Incident::finished),
            ),
            Role::Daemon | Role::Manual => notices.replace(
                NoticeKind::Shutdown,
                shutdown
                    .as_ref()
                    .map(|shutdown| shutdown.notice(&self.rules)),
            ),
        }
        let mut live: Vec<&mut Notice> = Vec::new();
        for notice in &mut notices.active {
            if notice.is_live(step) {
                live.push(notice)
            } else {
                notice.seen = None
            }
        }
        live.extend(self.rehearsal.as_mut().and_then(Rehearsal::notice_mut));
        let copies = |live: &[&mut Notice]| {
            live.iter()
                .map(|notice| (**notice).clone())
                .collect::<Vec<_>>()
        };
        let strongest = live.iter().map(|notice| notice.action).max();
        if let Some(incident) = incident {
            incident.note_changes(step, self.role, &self.rules, &copies(&live));
        }
        let closed = incident
            .take_if(|incident| strongest < Some(incident.action))
            .map(|incident| incident.close(step, Outcome::Withdrawn));

        for notice in &mut live {
            // What remains of a closed incident opens another only if it still calls for work.
            if notice.seen.is_none()
                || (closed.is_some()
                    && (notice.action >= NoticeAction::Cordon || is_awaited(notice)))
            {
                notice.seen.get_or_insert(step.now);
                incident
                    .get_or_insert_with(|| Incident::open(step))
                    .join(step, self.role, notice);
            }
        }
        let live = copies(&live);
        if let Some(incident) = incident {
            incident.note_changes(step, self.role, &self.rules, &live);
        }
        if closed.is_some() {
            self.watch(step, false, false);
        }
        live
    }

    /// A cordon needs no pods, so a node that only waits its turn in a group drain follows none.
    fn watch_what_is_needed(&mut self, step: &mut NodeStep) {
        let incident = self.state.incident.as_ref();
        let followed =
            incident.filter(|incident| incident.is_working() || incident.follows_after_drain());
        let drains = followed.is_some_and(|incident| incident.action == NoticeAction::Drain)
            || incident.is_some_and(Incident::keeps_hooks_for_pods);
        // Only a restart lifts the `observe` of the settings.
        let may_be_lifted = self.rules.mode != Mode::Observe;
        let awaits_mode = incident.is_some_and(|incident| {
            incident.has_hooks_to_complete() || (incident.is_observing() && may_be_lifted)
        });
        self.watch(
            step,
            followed.is_some() || awaits_mode || self.awaits_out_of_service_taint(),
            drains,
        );
    }

    pub(super) fn watch(&mut self, step: &mut NodeStep, node: bool, pods: bool) {
        if node != self.watching {
            self.watching = node;
            self.last_contact = step.now;
            self.fleet = ObservedFleet::default();
            self.reconciler.forget();
            step.act(Action::WatchNode(node));
        }
        if pods != self.watching_pods {
            self.watching_pods = pods;
            if let Some(incident) = &mut self.state.incident {
                incident.drain.evictor.forget();
            }
            step.act(Action::WatchPods(pods));
        }
    }

    fn set_inhibitors(&mut self, step: &mut NodeStep, may_go: bool) {
        if let Some(shutdown) = self
            .state
            .shutdown
            .as_mut()
            .filter(|shutdown| !shutdown.unlocked)
            && (may_go || step.reached(shutdown.deadline()))
        {
            shutdown.unlocked = true;
            step.announce(Record::InhibitorsUnlocked);
        }
        let inhibitors = self
            .state
            .shutdown
            .as_ref()
            .map_or(InhibitorState::Idle, Shutdown::inhibitors);
        if std::mem::replace(&mut self.inhibitors, inhibitors) != inhibitors {
            step.store_first = true;
            // First of all, so that the machine goes down even if the daemon dies now.
            step.actions.insert(0, Action::SetInhibitors(inhibitors));
        }
    }
}
