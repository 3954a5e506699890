//! Sends the patches that release pods and undo that, one at a time for each pod.

use std::collections::BTreeMap;
use std::time::Duration;

use super::in_flight::InFlight;
use super::protocol::{SurgeAction, SurgeChange, SurgeRecord, SurgeStep};
use crate::engine::objects::{ApiError, Owner, PodId, Release};
use crate::engine::requests::RetryPacer;
use crate::engine::secs;

const LONGEST_RETRY: Duration = secs(2);
/// An API server that has just started can refuse wrongly, and a policy can be mended.
const LONGEST_REFUSED_RETRY: Duration = secs(30);

/// The pods that are released or may be, by UID.
#[derive(Debug, Default)]
pub struct Releases(BTreeMap<String, PodRelease>);

/// The release of one pod, and what is wanted of it.
#[derive(Debug)]
pub struct PodRelease {
    pub pod: PodId,
    pub workload: Owner,
    pub release: Release,
    /// Set, to the reason, once it is to be undone.
    undo: Option<String>,
    state: ReleaseState,
    /// Whether the patch in flight is the undoing.
    sent_undo: bool,
    pacer: RetryPacer,
    has_warned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ReleaseState {
    NotSent,
    /// A patch is in flight, or has got no verdict, and so may have taken effect.
    InDoubt,
    Released,
}

/// What the answer to a patch means for the pod's workload.
#[derive(Debug, PartialEq)]
pub enum PatchOutcome {
    Released,
    Refused(String),
    /// The pod is back in its ReplicaSet, or has gone.
    Ended,
    Retried,
}

impl Releases {
    pub fn release(&mut self, pod: &PodId, workload: &Owner, release: Release) {
        self.insert(pod, workload, release, ReleaseState::NotSent);
    }

    /// Takes on a pod that is released already.
    pub fn adopt(&mut self, pod: &PodId, workload: &Owner, release: Release) {
        self.insert(pod, workload, release, ReleaseState::Released);
    }

    fn insert(&mut self, pod: &PodId, workload: &Owner, release: Release, state: ReleaseState) {
        self.0.entry(pod.uid.clone()).or_insert_with(|| PodRelease {
            pod: pod.clone(),
            workload: workload.clone(),
            release,
            undo: None,
            state,
            sent_undo: false,
            pacer: RetryPacer::default(),
            has_warned: false,
        });
    }

    /// Does nothing for a pod that is not released.
    pub fn undo(&mut self, uid: &str, why: &str) {
        match self.0.get_mut(uid) {
            Some(pod) if pod.state == ReleaseState::NotSent => self.forget(uid),
            Some(pod) => drop(pod.undo.get_or_insert_with(|| why.to_owned())),
            None => {}
        }
    }

    /// For a pod that is stopping or gone, or whose release is another's to finish.
    pub fn forget(&mut self, uid: &str) {
        self.0.remove(uid);
    }

    pub fn get(&self, uid: &str) -> Option<&PodRelease> {
        self.0.get(uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodRelease> {
        self.0.values()
    }

    pub fn advance(&mut self, step: &mut SurgeStep, in_flight: &mut InFlight) {
        for pod in self.0.values_mut() {
            let has_work = pod.undo.is_some() || pod.state != ReleaseState::Released;
            if has_work && !in_flight.has_room(step) {
                return;
            }
            if has_work && pod.pacer.start(step) {
                pod.sent_undo = pod.undo.is_some();
                pod.state = ReleaseState::InDoubt;
                let patch = match pod.sent_undo {
                    true => SurgeAction::Undo,
                    false => SurgeAction::Release,
                };
                in_flight.send(step, patch(pod.pod.clone(), pod.release.clone()));
            }
        }
    }

    pub fn answered(
        &mut self,
        step: &mut SurgeStep,
        uid: &str,
        result: Result<(), ApiError>,
    ) -> Option<(Owner, PatchOutcome)> {
        let pod = self.0.get_mut(uid).filter(|pod| pod.pacer.in_flight())?;
        let outcome = pod.answered(step, result);
        let workload = pod.workload.clone();
        if matches!(outcome, PatchOutcome::Refused(_) | PatchOutcome::Ended) {
            self.forget(uid);
        }
        Some((workload, outcome))
    }
}

impl PodRelease {
    pub fn is_being_undone(&self) -> bool {
        self.undo.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.pacer.failures() > 0
    }

    fn answered(&mut self, step: &mut SurgeStep, result: Result<(), ApiError>) -> PatchOutcome {
        match (result, self.sent_undo) {
            (Ok(()), false) => {
                self.pacer.succeeded();
                self.state = ReleaseState::Released;
                step.record(self.record(SurgeChange::Released));
                return PatchOutcome::Released;
            }
            (Ok(()), true) => {
                let why = self.undo.clone().unwrap_or_default();
                step.record(self.record(SurgeChange::Undone(why)));
                return PatchOutcome::Ended;
            }
            (Err(ApiError::NotFound), _) => return PatchOutcome::Ended,
            (Err(ApiError::Denied(why)), false) if self.pacer.failures() == 0 => {
                return PatchOutcome::Refused(why);
            }
            // An earlier attempt may have taken effect, so there may be something to undo.
            (Err(ApiError::Denied(why)), false) => {
                self.pacer.answered();
                self.undo = Some(format!("its release was refused: {why}"));
            }
            (Err(ApiError::Denied(why)), true) => {
                self.pacer.failed(step, LONGEST_REFUSED_RETRY);
                if !std::mem::replace(&mut self.has_warned, true) {
                    let text = format!("cannot give {} back to its ReplicaSet: {why}", self.pod);
                    step.record(SurgeRecord::Warning(text));
                }
            }
            (Err(failure), _) => (self.pacer).throttled(step, failure.retry_after(), LONGEST_RETRY),
        }
        PatchOutcome::Retried
    }

    fn record(&self, change: SurgeChange) -> SurgeRecord {
        SurgeRecord::Pod {
            pod: self.pod.clone(),
            workload: self.workload.clone(),
            workload_uid: self.release.deployment.uid.clone(),
            change,
        }
    }
}
