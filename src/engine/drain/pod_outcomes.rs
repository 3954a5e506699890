//! Which pods a drain concerns, and what has become of each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::objects::{EvictionRefusal, Pod};
use crate::engine::protocol::{NodeStep, PodReport, PodState, Record};
use crate::engine::{Moment, secs};

/// Late pods of one owner are taken on in rounds, so that any number that come together count once.
const ROUND: Duration = secs(1);
/// An owner that puts pods back on the cordoned node more often than this will never stop.
const MOST_ROUNDS: u32 = 8;
/// Bounds the stored state against an endless supply of late pods.
const MOST_PODS: usize = 5_000;
const TOLERATES_CORDON: &str = "it tolerates the cordon, so its replacement would only come back";

/// Whether a drain takes a pod on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Taken,
    /// With the next round of its owner's late pods.
    Soon,
    /// A limit leaves it running, and it has been named.
    PassedOver,
}

/// The pods that a drain has met, and what has become of each.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PodOutcomes {
    pods: BTreeMap<String, PodReport>,
    /// How often late pods of each owner have been taken on.
    late: BTreeMap<String, u32>,
    /// The pods that the drain does not wait for, such as late ones that tolerate the cordon.
    #[serde(rename = "guests")]
    not_awaited: BTreeSet<String>,
    /// The owners whose late pods are left running.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    passed_over: BTreeSet<String>,
    /// The pods that are left running since their work cannot move, until the machine is going.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    spared: BTreeSet<String>,
    /// A pod has been left that the report has no room for.
    #[serde(skip)]
    has_overflowed: bool,
    /// When each owner's last round was.
    #[serde(skip)]
    rounds: BTreeMap<String, Moment>,
}

fn owner_of(pod: &Pod) -> String {
    pod.owner
        .as_ref()
        .map_or_else(|| pod.id.to_string(), ToString::to_string)
}

/// Returns whether that is news.
fn set_state(pod: &mut PodReport, state: PodState) -> bool {
    let before = std::mem::replace(&mut pod.state, state);
    // Why the pod was waited for does not say why it is slow to stop.
    if (before, state) == (PodState::Waiting, PodState::Stopping) {
        pod.reason = None;
    }
    before != state
}

impl PodOutcomes {
    pub fn reports(&self) -> impl Iterator<Item = &PodReport> {
        self.pods.values()
    }

    pub(super) fn report_mut(&mut self, uid: &str) -> Option<&mut PodReport> {
        self.pods.get_mut(uid)
    }

    pub fn state(&self, uid: &str) -> Option<PodState> {
        self.pods.get(uid).map(|pod| pod.state)
    }

    pub fn is_awaited(&self, uid: &str) -> bool {
        !self.not_awaited.contains(uid)
    }

    pub fn admit(&mut self, step: &mut NodeStep, pod: &Pod, is_late: bool) -> Admission {
        let uid = &pod.id.uid;
        match self.state(uid) {
            Some(PodState::Left) if !self.is_awaited(uid) => return Admission::PassedOver,
            Some(_) => return Admission::Taken,
            None if self.pass_over_if_limited(step, pod, is_late) => return Admission::PassedOver,
            None => {}
        }
        if is_late {
            let owner = owner_of(pod);
            match self.rounds.get(&owner) {
                Some(last) if *last == step.now => {}
                Some(last) if !step.reached(*last + ROUND) => return Admission::Soon,
                _ => {
                    *self.late.entry(owner.clone()).or_default() += 1;
                    self.rounds.insert(owner, step.now);
                }
            }
            if pod.tolerates_cordon {
                self.not_awaited.insert(uid.clone());
            }
        }
        self.pods.insert(uid.clone(), PodReport::new(pod));
        Admission::Taken
    }

    /// Names a new pod that a limit leaves running, and returns whether one does.
    pub fn pass_over_if_limited(&mut self, step: &mut NodeStep, pod: &Pod, is_late: bool) -> bool {
        if self.pods.len() >= MOST_PODS {
            self.has_overflowed = true;
            step.record(Record::Warning(format!(
                "{} is left running, as an incident takes on {MOST_PODS} pods at most",
                pod.id
            )));
            return true;
        }
        let owner = owner_of(pod);
        let most_rounds = if pod.tolerates_cordon { 1 } else { MOST_ROUNDS };
        let is_limited = self
            .late
            .get(&owner)
            .is_some_and(|rounds| *rounds >= most_rounds)
            && self.rounds.get(&owner) != Some(&step.now);
        if !is_late || !is_limited {
            return false;
        }
        let reason = match pod.tolerates_cordon {
            true => TOLERATES_CORDON.to_owned(),
            false => format!("{owner} has put pods on the cordoned node {MOST_ROUNDS} times"),
        };
        let report = PodReport {
            state: PodState::Left,
            reason: Some(reason.clone()),
            ..PodReport::new(pod)
        };
        self.pods.insert(pod.id.uid.clone(), report);
        self.not_awaited.insert(pod.id.uid.clone());
        self.passed_over.insert(owner);
        step.record(Record::Left(pod.id.clone(), Some(reason)));
        true
    }

    /// A further notice means that the machine is going, so a pod that was passed over is told after all.
    pub fn take_back(&mut self, pod: &Pod) {
        let uid = &pod.id.uid;
        let is_passed_over = self.not_awaited.contains(uid) && !self.is_spared(uid);
        if let Some(report) = self
            .pods
            .get_mut(uid)
            .filter(|report| is_passed_over && report.state == PodState::Left)
        {
            report.state = PodState::Pending;
            report.reason = None;
            if !pod.tolerates_cordon {
                self.not_awaited.remove(uid);
            }
        }
    }

    pub fn is_spared(&self, uid: &str) -> bool {
        self.spared.contains(uid)
    }

    /// Names a pod that is left running since its work cannot move. With `fails`, the drain is incomplete.
    pub fn spare(&mut self, step: &mut NodeStep, pod: &Pod, reason: String, fails: bool) {
        let uid = &pod.id.uid;
        if fails {
            self.not_awaited.remove(uid);
        } else {
            self.not_awaited.insert(uid.clone());
            self.passed_over.insert(pod.id.to_string());
        }
        self.spared.insert(uid.clone());
        let is_news = self.set(uid, PodState::Left) | self.explain(uid, &reason);
        if is_news {
            step.record(Record::Left(pod.id.clone(), Some(reason)));
        }
    }

    /// Takes the spared pods on again, since the machine is going. Returns whether any was still left.
    pub fn take_back_spared(&mut self) -> bool {
        let mut has_any = false;
        for uid in std::mem::take(&mut self.spared) {
            let report = self.pods.get_mut(&uid);
            if let Some(report) = report.filter(|report| report.state == PodState::Left) {
                report.state = PodState::Pending;
                report.reason = None;
                self.not_awaited.remove(&uid);
                has_any = true;
            }
        }
        has_any
    }

    /// Names a pod that is left to finish.
    pub fn wait_for(
        &mut self,
        step: &mut NodeStep,
        uid: &str,
        reason: String,
        until: Option<Moment>,
    ) {
        self.not_awaited.remove(uid);
        self.explain(uid, &reason);
        if self.set(uid, PodState::Waiting) {
            step.record(Record::LeftAlone {
                pod: self.pods[uid].id.clone(),
                reason,
                at_most: until.map(|at| at.since(step.now)),
            });
        }
    }

    /// The pod is about to be told to stop, which has these `costs`. They are named once.
    pub fn removing(&mut self, step: &mut NodeStep, uid: &str, costs: Vec<String>) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        if pod.state == PodState::Waiting || self.spared.remove(uid) {
            pod.state = PodState::Pending;
            pod.reason = None;
        }
        if pod.costs.is_empty() && !costs.is_empty() {
            step.record(Record::EvictionCosts(pod.id.clone(), costs.clone()));
            pod.costs = costs;
        }
    }

    pub fn has_awaited_pods(&self) -> bool {
        self.pods
            .values()
            .any(|pod| pod.state != PodState::Gone && self.is_awaited(&pod.id.uid))
    }

    pub fn owners_passed_over(&self) -> usize {
        self.passed_over.len()
    }

    /// Returns whether that is news.
    pub fn explain(&mut self, uid: &str, reason: &str) -> bool {
        self.pods
            .get_mut(uid)
            .is_some_and(|pod| pod.reason.replace(reason.into()).as_deref() != Some(reason))
    }

    /// The pod is long past its grace. On a node that is not Ready, that is no failure of the drain.
    pub fn stuck(&mut self, step: &mut NodeStep, pod: &Pod, node_is_ready: bool) {
        let reason = match pod.finalizers.first() {
            _ if !node_is_ready => "it is past its grace, and its node is not Ready".to_owned(),
            Some(finalizer) => format!("it is past its grace, and has finalizer {finalizer}"),
            None => {
                "it is past its grace, and kubelet has not removed it; a volume may fail to unmount"
                    .to_owned()
            }
        };
        if !node_is_ready {
            self.not_awaited.insert(pod.id.uid.clone());
        }
        self.set(&pod.id.uid, PodState::Overrun);
        if self.explain(&pod.id.uid, &reason) {
            step.record(Record::Overrun(pod.id.clone(), Some(reason)));
        }
    }

    /// Returns whether that is news.
    pub fn set(&mut self, uid: &str, state: PodState) -> bool {
        (self.pods.get_mut(uid)).is_some_and(|pod| set_state(pod, state))
    }

    pub fn refused(
        &mut self,
        step: &mut NodeStep,
        uid: &str,
        by: &EvictionRefusal,
        forced_in: Option<Duration>,
    ) {
        let first = self.pods.values().all(|pod| pod.refused.is_none());
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        pod.state = PodState::Blocked;
        pod.refused.get_or_insert(step.clock.wall);
        if pod.refused_by.replace(by.to_string()) != pod.refused_by {
            step.store_first |= first;
            step.record(Record::Refused {
                pod: pod.id.clone(),
                by: by.clone(),
                forced_in,
                first,
            });
        }
    }

    pub fn evicted(&mut self, step: &mut NodeStep, uid: &str, grace: Duration) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        set_state(pod, PodState::Stopping);
        pod.evicted = Some(step.clock.wall);
        pod.grace_given_seconds = Some(grace.as_secs());
        step.record(Record::Evicted {
            pod: pod.id.clone(),
            grace,
            asked: secs(pod.grace_asked_seconds),
        });
    }

    pub fn forced(
        &mut self,
        step: &mut NodeStep,
        uid: &str,
        grace: Duration,
        over: Option<EvictionRefusal>,
    ) {
        let first = self.pods.values().all(|pod| pod.forced.is_none());
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        set_state(pod, PodState::Stopping);
        pod.forced = Some(step.clock.wall);
        pod.grace_given_seconds = Some(grace.as_secs());
        step.store_first |= first;
        step.record(Record::Forced {
            pod: pod.id.clone(),
            grace,
            asked: secs(pod.grace_asked_seconds),
            over,
            first,
        });
    }

    /// Returns whether that is news.
    pub fn gone(&mut self, step: &mut NodeStep, uid: &str) -> bool {
        let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.state != PodState::Gone)
        else {
            return false;
        };
        pod.state = PodState::Gone;
        pod.gone = Some(step.clock.wall);
        let after = pod
            .forced
            .or(pod.evicted)
            .and_then(|told| step.clock.wall.duration_since(told).try_into().ok());
        step.record(Record::Gone {
            pod: pod.id.clone(),
            after,
        });
        true
    }

    /// The drain is over. Returns whether any pod that it waited for is still there.
    pub fn close(&mut self, step: &mut NodeStep) -> bool {
        let mut incomplete = self.has_overflowed;
        for pod in self
            .pods
            .values_mut()
            .filter(|pod| pod.state != PodState::Gone)
        {
            let is_awaited = !self.not_awaited.contains(&pod.id.uid);
            incomplete |= is_awaited;
            match pod.state {
                PodState::Left | PodState::Overrun => {}
                PodState::Stopping if !is_awaited => {}
                PodState::Stopping => {
                    pod.state = PodState::Overrun;
                    step.record(Record::Overrun(pod.id.clone(), pod.reason.clone()));
                }
                _ => {
                    pod.state = PodState::Left;
                    pod.reason = (!is_awaited).then(|| TOLERATES_CORDON.into());
                    if !is_awaited {
                        self.passed_over.insert(pod.id.to_string());
                    }
                    step.record(Record::Left(pod.id.clone(), pod.reason.clone()));
                }
            }
        }
        incomplete
    }

    /// How many times a pod has been told to stop; tells whether a further pass changed anything.
    pub fn removals(&self) -> usize {
        self.pods
            .values()
            .filter(|pod| pod.evicted.or(pod.forced).is_some())
            .count()
    }
}
