//! The surge of a whole process: takes each node's offers, and answers with that node's gates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::followed_workload::{FollowedWorkload, Plan, WorkloadContext};
use super::in_flight::InFlight;
use super::lookups::NamespaceLookups;
use super::offers::OfferingNode;
use super::protocol::{SurgeAction, SurgeEvent, SurgeStep};
use super::releases::{PatchOutcome, Releases};
use crate::engine::objects::{ApiError, Gates, NodeOffers, Observed, Owner, PodId, WatchEvent};
use crate::engine::{Moment, Now, RequestBudget, secs};

/// How long after the end of its wait a released pod may still be evicted, before it is given back.
const EVICTION_TIME: Duration = secs(60);

/// Decides which offered pods are released, and when each may be evicted.
#[derive(Debug)]
pub struct Surge {
    budget: RequestBudget,
    rng: fastrand::Rng,
    pub(super) overtime: Duration,
    /// The names of the cordoned nodes. A node that offers pods is going, whatever the watch says.
    cordoned: Observed<BTreeSet<String>>,
    is_watching_nodes: bool,
    pub(super) nodes: BTreeMap<String, OfferingNode>,
    /// The cordoned nodes and the offering ones; `None` when it must be worked out again.
    pub(super) going: Option<BTreeSet<String>>,
    pub(super) workloads: BTreeMap<Owner, FollowedWorkload>,
    namespaces: BTreeMap<String, NamespaceLookups>,
    pub(super) releases: Releases,
    in_flight: InFlight,
    /// The workloads that have not read since their last pass, by when their first wait ends.
    readers: BTreeSet<(Moment, Owner)>,
    last_creation: Moment,
    /// The nodes whose gates have changed since they were last taken.
    pub(super) changed: BTreeSet<String>,
}

impl Surge {
    /// `waits_for_room` is how much longer than it offers a drain may wait, for a replacement's node.
    pub fn new(budget: RequestBudget, waits_for_room: Duration, seed: u64) -> Surge {
        Surge {
            budget,
            rng: fastrand::Rng::with_seed(seed),
            overtime: waits_for_room + EVICTION_TIME,
            cordoned: Observed::Unknown,
            is_watching_nodes: false,
            nodes: BTreeMap::new(),
            going: None,
            workloads: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            releases: Releases::default(),
            in_flight: InFlight::default(),
            readers: BTreeSet::new(),
            last_creation: Moment::BOOT,
            changed: BTreeSet::new(),
        }
    }

    /// One pass, for the engines of this process.
    pub fn step(&mut self, clock: Now, events: impl IntoIterator<Item = SurgeEvent>) -> SurgeStep {
        let mut step = self.begin_step(clock);
        for event in events {
            self.apply(&mut step, event);
        }
        if !self.nodes.is_empty() && !std::mem::replace(&mut self.is_watching_nodes, true) {
            step.act(SurgeAction::WatchCordonedNodes);
        }
        self.advance(&mut step);
        for (node, gates) in self.take_changed_gates() {
            step.act(SurgeAction::TellGates(node, gates.unwrap_or_default()));
        }
        step
    }

    /// The pods that are released, or may be.
    pub fn released_pods(&self) -> impl Iterator<Item = &PodId> {
        self.releases.pods().map(|release| &release.pod)
    }

    pub(super) fn begin_step(&mut self, clock: Now) -> SurgeStep {
        SurgeStep::with_budget(clock, self.rng.u64(..), self.budget.clone())
    }

    pub(super) fn apply(&mut self, step: &mut SurgeStep, event: SurgeEvent) {
        self.in_flight.see(&event);
        match event {
            SurgeEvent::Offered(node, offer) => {
                self.set_offers(step, &node, offer.as_slice(), None)
            }
            SurgeEvent::Nodes(change) => self.see_nodes(&change),
            SurgeEvent::Workload(id, result) => {
                if let Some(workload) = self.workloads.get_mut(&id) {
                    workload.spec.see(step, result);
                    workload.touch();
                }
            }
            SurgeEvent::Pods(id, change) => {
                let workload = self.workloads.get_mut(&id).filter(|it| it.is_watched);
                if workload.is_some_and(|workload| workload.see_pods(step, *change)) {
                    self.last_creation = step.now;
                }
            }
            SurgeEvent::Policies(namespace, result) => {
                if let Some(lookups) = self.lookups_that_changed(&namespace) {
                    lookups.policies.see(step, result);
                }
            }
            SurgeEvent::AccessModes {
                namespace,
                pvc,
                result,
            } => {
                if let Some(lookups) = self.lookups_that_changed(&namespace) {
                    lookups
                        .access_modes
                        .entry(pvc)
                        .or_default()
                        .see(step, result);
                }
            }
            SurgeEvent::Patched { uid, result } => self.see_patched(step, &uid, result),
            SurgeEvent::GatesWritten(..) | SurgeEvent::Announced(_) => {}
        }
    }

    fn lookups_that_changed(&mut self, namespace: &str) -> Option<&mut NamespaceLookups> {
        let workloads = self.workloads.values_mut();
        workloads
            .filter(|workload| workload.id.namespace == namespace)
            .for_each(FollowedWorkload::touch);
        self.namespaces.get_mut(namespace)
    }

    pub(super) fn see_nodes(&mut self, change: &WatchEvent<NodeOffers>) {
        let has_changed = match (change, self.cordoned.last_mut()) {
            (WatchEvent::Listed(nodes), _) => {
                let cordoned = nodes.iter().filter(|node| node.cordoned);
                self.cordoned = Observed::Known(cordoned.map(|it| it.name.clone()).collect());
                true
            }
            (WatchEvent::Applied(node), Some(names)) if node.cordoned => {
                names.insert(node.name.clone())
            }
            (WatchEvent::Applied(node) | WatchEvent::Deleted(node), Some(names)) => {
                names.remove(&node.name)
            }
            // Whoever may not list Nodes goes by the nodes that it drains itself.
            (WatchEvent::Failed(ApiError::Denied(_)), None) => {
                self.cordoned = Observed::Known(BTreeSet::new());
                true
            }
            _ => false,
        };
        self.going.take_if(|_| has_changed);
    }

    fn see_patched(&mut self, step: &mut SurgeStep, uid: &str, result: Result<(), ApiError>) {
        let Some((id, outcome)) = self.releases.answered(step, uid, result) else {
            return;
        };
        let Some(workload) = self.workloads.get_mut(&id) else {
            return;
        };
        match outcome {
            PatchOutcome::Refused(why) => {
                workload.warn(step, &format!("a release was refused: {why}"));
                workload.not_released(uid, "its release was refused");
            }
            PatchOutcome::Ended => workload.not_released(uid, "it got no replacement"),
            PatchOutcome::Released | PatchOutcome::Retried => workload.touch(),
        }
    }

    /// Drops all that is followed, and leaves the releases to another process.
    pub(super) fn stand_down(&mut self, step: &mut SurgeStep) {
        for (id, workload) in std::mem::take(&mut self.workloads) {
            if workload.is_watched {
                step.act(SurgeAction::StopWatchingPods(id));
            }
        }
        self.nodes.clear();
        self.namespaces.clear();
        self.changed.clear();
        self.releases = Releases::default();
        self.going = None;
    }

    pub(super) fn is_on_offer(&self, workload: &Owner, uid: &str) -> bool {
        let offered = self
            .workloads
            .get(workload)
            .and_then(|it| it.offered.get(uid));
        offered.is_some_and(|offered| offered.plan != Plan::Done)
    }

    pub(super) fn advance(&mut self, step: &mut SurgeStep) {
        if self.going.is_none()
            && let Some(cordoned) = self.cordoned.last()
        {
            self.going = Some(cordoned.iter().chain(self.nodes.keys()).cloned().collect());
            self.workloads
                .values_mut()
                .for_each(FollowedWorkload::touch);
        }
        let due: Vec<Owner> = (self.workloads.values())
            .filter(|workload| step.reached(workload.wake))
            .map(|workload| workload.id.clone())
            .collect();
        for id in &due {
            self.advance_workload(step, id);
        }
        if !due.is_empty() {
            let in_use: BTreeSet<&String> = self.workloads.keys().map(|id| &id.namespace).collect();
            self.namespaces
                .retain(|namespace, _| in_use.contains(namespace));
        }
        self.releases.advance(step, &mut self.in_flight);
        while !self.readers.is_empty() && self.in_flight.has_room(step) {
            if let Some((_, id)) = self.readers.pop_first()
                && let Some(workload) = self.workloads.get_mut(&id)
            {
                let lookups = self.namespaces.entry(id.namespace).or_default();
                let others_wake = std::mem::replace(&mut step.wake, workload.wake);
                workload.read(step, &mut self.in_flight, lookups);
                workload.wake = step.wake;
                step.reached(others_wake);
            }
        }
    }

    fn advance_workload(&mut self, step: &mut SurgeStep, id: &Owner) {
        let others = self.workloads.len().saturating_sub(1) as u32;
        let Some(workload) = self.workloads.get_mut(id) else {
            return;
        };
        let mut context = WorkloadContext {
            going: self.going.as_ref(),
            lookups: self.namespaces.entry(id.namespace.clone()).or_default(),
            releases: &mut self.releases,
            in_flight: &mut self.in_flight,
            overtime: self.overtime,
            last_creation: self.last_creation,
            others,
        };
        // The workload keeps its own wake-up, so that a step costs only the workloads that have work.
        let others_wake = step.wake.take();
        let over = match workload.offered.is_empty() {
            true => Vec::new(),
            false => workload.advance(step, &mut context),
        };
        workload.wake = step.wake;
        step.reached(others_wake);
        for (uid, offered) in &workload.offered {
            let gate =
                (self.nodes.get_mut(&offered.node)).and_then(|it| it.gates.pods.get_mut(uid));
            if let Some(gate) = gate.filter(|gate| **gate != offered.gate) {
                gate.clone_from(&offered.gate);
                self.changed.insert(offered.node.clone());
            }
        }
        workload.offered.retain(|uid, _| !over.contains(uid));
        if let Some(until) = workload.offered.values().map(|it| it.until).min() {
            self.readers.insert((until, id.clone()));
        } else {
            if workload.is_watched {
                step.act(SurgeAction::StopWatchingPods(id.clone()));
            }
            self.workloads.remove(id);
        }
    }

    /// `None` for a node that offers nothing any more.
    pub(super) fn take_changed_gates(&mut self) -> Vec<(String, Option<Gates>)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed
            .map(|node| {
                let gates = self.nodes.get(&node).map(|it| it.gates.clone());
                (node, gates)
            })
            .collect()
    }
}
