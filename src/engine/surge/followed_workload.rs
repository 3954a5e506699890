//! One workload with pods on offer: follows its pods, and makes the passes over those on offer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::in_flight::InFlight;
use super::lookups::{Lookup, NamespaceLookups};
use super::protocol::{SurgeAction, SurgeChange, SurgeRecord, SurgeStep};
use super::releases::Releases;
use crate::engine::objects::{
    Gate, GateState, HASH_LABEL, Observed, Owner, Pod, WatchEvent, WorkloadSpec,
};
use crate::engine::{Moment, RequestClass, secs};

/// A pod that is older, and still not ready, is broken rather than starting.
const LONGEST_START: Duration = secs(600);

/// What a workload borrows from its surge for one pass.
pub struct WorkloadContext<'a> {
    /// The names of the nodes that are going; `None` until the Nodes have been listed.
    pub going: Option<&'a BTreeSet<String>>,
    pub lookups: &'a mut NamespaceLookups,
    pub releases: &'a mut Releases,
    pub in_flight: &'a mut InFlight,
    /// How long after the end of its wait a release expires.
    pub overtime: Duration,
    /// When any workload last got a new pod.
    pub last_creation: Moment,
    /// How many other workloads have pods on offer.
    pub others: u32,
}

/// A pod that a drain has offered.
#[derive(Clone, Debug)]
pub struct OfferedPod {
    pub node: String,
    pub incident: String,
    /// When its drain stops waiting.
    pub until: Moment,
    pub warmup: Duration,
    pub surges_all: bool,
    pub plan: Plan,
    pub gate: Gate,
    /// Since when its gate has been open only because its Deployment keeps a ready pod.
    pub spare_since: Option<Moment>,
}

/// What is done with an offered pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    Undecided,
    /// It has been released since then, or is about to be.
    Release(Moment),
    /// It is not released, for this reason, and goes when the workload can spare it.
    Evict {
        why: String,
        pace: Pace,
    },
    /// Its gate is open.
    Done,
}

/// How a pod that is not released goes, beside the others of its workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Together,
    OneAtATime,
    /// Together, but only for as long as its Deployment keeps a ready pod.
    Spare,
}

/// A pod of the workload, on whatever node.
#[derive(Debug)]
pub struct Replica {
    pub pod: Pod,
    /// By this process's clock, where the change was seen.
    pub ready_since: Option<Moment>,
}

impl Replica {
    pub fn is_active(&self) -> bool {
        self.pod.terminating.is_none() && !self.pod.finished
    }

    pub fn starts_by(&self, step: &SurgeStep) -> Option<Moment> {
        Some(step.clock.moment_of(self.pod.created?) + LONGEST_START)
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.pod.ready
    }
}

/// A workload that is followed for as long as one of its pods is on offer.
#[derive(Debug)]
pub struct FollowedWorkload {
    pub(super) id: Owner,
    pub(super) spec: Lookup<WorkloadSpec>,
    /// By UID.
    pub(super) replicas: Observed<BTreeMap<String, Replica>>,
    pub(super) offered: BTreeMap<String, OfferedPod>,
    pub(super) is_watched: bool,
    /// When one of its pods last began to stop, or went.
    pub(super) last_removal: Option<Moment>,
    /// While its pods go one at a time: how many were ready before the first.
    pub(super) ready_before: Option<usize>,
    /// When it needs its next pass.
    pub(super) wake: Option<Moment>,
    has_warned: bool,
}

impl OfferedPod {
    pub fn released_at(&self) -> Option<Moment> {
        match self.plan {
            Plan::Release(since) => Some(since),
            _ => None,
        }
    }

    pub fn open(&mut self, why: &str) {
        self.plan = Plan::Done;
        self.spare_since = None;
        self.gate = Gate::new(GateState::Open, why);
    }
}

impl FollowedWorkload {
    pub fn new(id: Owner) -> FollowedWorkload {
        FollowedWorkload {
            id,
            spec: Lookup::default(),
            replicas: Observed::Unknown,
            offered: BTreeMap::new(),
            is_watched: false,
            last_removal: None,
            ready_before: None,
            wake: Some(Moment::BOOT),
            has_warned: false,
        }
    }

    /// Has the next step make a pass.
    pub fn touch(&mut self) {
        self.wake = Some(Moment::BOOT);
    }

    /// Returns whether a pod has been created.
    pub fn see_pods(&mut self, step: &SurgeStep, change: WatchEvent<Pod>) -> bool {
        self.touch();
        match change {
            WatchEvent::Listed(pods) => {
                let mut earlier = self
                    .replicas
                    .last_mut()
                    .map(std::mem::take)
                    .unwrap_or_default();
                let replicas = pods.into_iter().map(|pod| {
                    let earlier = earlier.remove(&pod.id.uid);
                    (pod.id.uid.clone(), replica_of(step, pod, earlier))
                });
                self.replicas = Observed::Known(replicas.collect());
            }
            WatchEvent::Applied(pod) => {
                let Some(replicas) = self.replicas.last_mut() else {
                    return false;
                };
                let earlier = replicas.remove(&pod.id.uid);
                let is_new = earlier.is_none();
                if pod.terminating.is_some() && earlier.as_ref().is_some_and(Replica::is_active) {
                    self.last_removal = Some(step.now);
                }
                replicas.insert(pod.id.uid.clone(), replica_of(step, pod, earlier));
                return is_new;
            }
            WatchEvent::Deleted(pod) => {
                self.replicas.last_mut().map(|it| it.remove(&pod.id.uid));
                self.last_removal = Some(step.now);
            }
            // A refusal after a list is more likely the API server's fault than a change of rights.
            WatchEvent::Failed(_) if self.replicas.last().is_some() => self.replicas.mark_stale(),
            WatchEvent::Failed(failure) => self.replicas.see(Err(failure)),
        }
        false
    }

    /// Returns the UIDs of the offered pods that need nothing more.
    pub fn advance(&mut self, step: &mut SurgeStep, context: &mut WorkloadContext) -> Vec<String> {
        self.reconsider(step, context);
        if self.needs_policies() {
            context.lookups.expire_policies(step.now);
        }
        if let Some(why) = self.why_it_cannot_be_followed(step) {
            for (uid, offered) in &mut self.offered {
                offered.open(&why);
                offered.gate.is_forbidden = self.has_warned;
                context.releases.undo(uid, &why);
            }
            return self.offered.keys().cloned().collect();
        }
        let over = self.pods_that_are_over(step, context);
        if self.replicas.known().is_some() && context.going.is_some() {
            for uid in self.offered.keys().cloned().collect::<Vec<_>>() {
                if self.offered[&uid].plan == Plan::Undecided {
                    self.decide(step, context, &uid);
                }
            }
            self.set_gates(step, context);
        }
        over
    }

    fn needs_policies(&self) -> bool {
        self.id.kind == "Deployment" && self.offered.values().any(|it| it.plan == Plan::Undecided)
    }

    /// Asks for whatever the last pass lacked.
    pub fn read(
        &mut self,
        step: &mut SurgeStep,
        in_flight: &mut InFlight,
        lookups: &mut NamespaceLookups,
    ) {
        if self.needs_policies() {
            lookups.ask_for_policies(step, in_flight, &self.id.namespace);
        }
        (self.spec).ask(step, in_flight, || {
            SurgeAction::ReadWorkload(self.id.clone())
        });
        if let Some(spec) = self.spec.result.last()
            && !self.is_watched
            && step.may_send(RequestClass::FirstEviction, 1)
        {
            self.is_watched = true;
            in_flight.send(
                step,
                SurgeAction::WatchPods {
                    workload: self.id.clone(),
                    selector: spec.selector.query_without(HASH_LABEL),
                },
            );
        }
    }

    fn why_it_cannot_be_followed(&mut self, step: &mut SurgeStep) -> Option<String> {
        match (&self.spec.result, &self.replicas) {
            (Observed::Absent, _) | (_, Observed::Absent) => Some("its workload is gone".into()),
            (Observed::Forbidden(why), _) | (_, Observed::Forbidden(why)) => {
                let why = why.clone();
                self.warn(step, &why);
                Some("its workload may not be read".into())
            }
            _ => None,
        }
    }

    pub(super) fn warn(&mut self, step: &mut SurgeStep, why: &str) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let text = format!("the pods of {} are evicted without a surge: {why}", self.id);
            step.record(SurgeRecord::Warning(text));
        }
    }

    /// Those that are stopping or gone, are not on the node that offers them, or have expired.
    fn pods_that_are_over(
        &mut self,
        step: &mut SurgeStep,
        context: &mut WorkloadContext,
    ) -> Vec<String> {
        let mut over = Vec::new();
        let last_start = self.last_start(step);
        for (uid, offered) in &mut self.offered {
            let is_there =
                |replica: &Replica| replica.is_active() && replica.pod.node == offered.node;
            let has_left = |replicas: &BTreeMap<_, _>| !replicas.get(uid).is_some_and(is_there);
            // A budget may refuse the eviction for as long as the replacement starts, and undoing would stop that.
            let replaced_by = offered
                .released_at()
                .and(last_start)
                .unwrap_or(offered.until);
            let wait_ends = replaced_by.clamp(offered.until, offered.until + LONGEST_START);
            if self.replicas.known().is_some_and(has_left) {
                context.releases.forget(uid);
            } else if step.reached(wait_ends + context.overtime) {
                context.releases.undo(uid, "it was not evicted in time");
            } else {
                continue;
            }
            offered.plan = Plan::Done;
            if !offered.gate.state.is_open() {
                offered.open("it is no longer waited for");
            }
            over.push(uid.clone());
        }
        over
    }

    /// When the last of the pods that have a node became ready, or will have at the latest.
    fn last_start(&self, step: &SurgeStep) -> Option<Moment> {
        let replicas = self.replicas.last()?.values();
        let bound = replicas.filter(|it| it.is_active() && !it.pod.node.is_empty());
        bound
            .filter_map(|it| it.ready_since.or(it.starts_by(step)))
            .max()
    }

    /// The pod is in its ReplicaSet after all, so it goes as it would without a surge.
    pub fn not_released(&mut self, uid: &str, why: &str) {
        self.touch();
        let offered = self.offered.get_mut(uid);
        if let Some(offered) = offered.filter(|it| matches!(it.plan, Plan::Release(_))) {
            offered.plan = Plan::Evict {
                why: why.to_owned(),
                pace: Pace::Together,
            };
        }
    }

    pub(super) fn record(&self, pod: &Pod, change: SurgeChange) -> SurgeRecord {
        let spec = self.spec.result.last();
        SurgeRecord::Pod {
            pod: pod.id.clone(),
            workload: self.id.clone(),
            workload_uid: spec.map(|spec| spec.uid.clone()).unwrap_or_default(),
            change,
        }
    }
}

/// The pod's own date is by its kubelet's clock, so it is used only where the change was not seen.
fn replica_of(step: &SurgeStep, pod: Pod, earlier: Option<Replica>) -> Replica {
    let named = pod.ready_since.map(|date| step.clock.moment_of(date));
    let since = match earlier {
        Some(earlier) => earlier.ready_since,
        None => named.map(|since| since.min(step.now)),
    };
    Replica {
        ready_since: pod.ready.then(|| since.unwrap_or(step.now)),
        pod,
    }
}
