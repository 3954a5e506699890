//! Limits a surge's unanswered requests. A busy API server serves one client's requests in order of
//! arrival, so a backlog there would delay the gates and the Lease until daemons stop waiting.

use std::collections::BTreeMap;
use std::time::Duration;

use super::lookups::LISTS_OF_POLICIES;
use super::protocol::{SurgeAction, SurgeEvent, SurgeStep};
use crate::engine::objects::{Owner, WatchEvent};
use crate::engine::{Moment, secs};

const MOST_IN_FLIGHT: u32 = 32;
/// A request that is unanswered for this long no longer holds up the next.
const SLOW: Duration = secs(1);

/// What an action and its answer have in common.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Request {
    Workload(Owner),
    Pods(Owner),
    Policies(String),
    AccessModes { namespace: String, pvc: String },
    Patch { uid: String },
}

impl Request {
    fn of(action: &SurgeAction) -> Option<Request> {
        Some(match action {
            SurgeAction::ReadWorkload(id) => Request::Workload(id.clone()),
            SurgeAction::WatchPods { workload, .. } => Request::Pods(workload.clone()),
            SurgeAction::ReadPolicies(namespace) => Request::Policies(namespace.clone()),
            SurgeAction::ReadAccessModes { namespace, pvc } => Request::AccessModes {
                namespace: namespace.clone(),
                pvc: pvc.clone(),
            },
            SurgeAction::Release(pod, _) | SurgeAction::Undo(pod, _) => Request::Patch {
                uid: pod.uid.clone(),
            },
            _ => return None,
        })
    }

    fn answered_by(event: &SurgeEvent) -> Option<Request> {
        Some(match event {
            SurgeEvent::Workload(id, _) => Request::Workload(id.clone()),
            SurgeEvent::Pods(id, change) => match **change {
                WatchEvent::Listed(_) | WatchEvent::Failed(_) => Request::Pods(id.clone()),
                _ => return None,
            },
            SurgeEvent::Policies(namespace, _) => Request::Policies(namespace.clone()),
            SurgeEvent::AccessModes { namespace, pvc, .. } => Request::AccessModes {
                namespace: namespace.clone(),
                pvc: pvc.clone(),
            },
            SurgeEvent::Patched { uid, .. } => Request::Patch { uid: uid.clone() },
            _ => return None,
        })
    }

    fn size(&self) -> u32 {
        match self {
            Request::Policies(_) => LISTS_OF_POLICIES,
            _ => 1,
        }
    }
}

/// When each read or patch was sent that is unanswered, and not yet slow.
#[derive(Debug, Default)]
pub struct InFlight(BTreeMap<Request, Moment>);

impl InFlight {
    /// If there is none, the surge is woken when a request becomes slow.
    pub fn has_room(&mut self, step: &mut SurgeStep) -> bool {
        self.0.retain(|_, sent| step.now < *sent + SLOW);
        let has_room = self.0.keys().map(Request::size).sum::<u32>() < MOST_IN_FLIGHT;
        if !has_room {
            step.reached(self.0.values().min().map(|sent| *sent + SLOW));
        }
        has_room
    }

    pub fn send(&mut self, step: &mut SurgeStep, action: SurgeAction) {
        (self.0).extend(Request::of(&action).map(|request| (request, step.now)));
        step.act(action);
    }

    pub fn see(&mut self, event: &SurgeEvent) {
        if let Some(request) = Request::answered_by(event) {
            self.0.remove(&request);
        }
    }
}
