//! Finds the released pods that no drain is going to evict, and has them given back to their ReplicaSets.

use std::collections::BTreeMap;
use std::time::Duration;

use super::protocol::{SurgeRecord, SurgeStep};
use super::state_machine::Surge;
use crate::engine::objects::{NodeOffers, Observed, Pod, WatchEvent};
use crate::engine::{Moment, secs};

/// How long a pod must look left behind, since the watches of Nodes and of pods can trail each other.
const WATCH_LAG: Duration = secs(5);

/// Every released pod in the cluster that is still running, by UID.
#[derive(Debug, Default)]
pub struct Leftovers(Observed<BTreeMap<String, ReleasedPod>>);

#[derive(Debug)]
struct ReleasedPod {
    pod: Pod,
    /// Since when no drain has been going to evict it.
    left_since: Option<Moment>,
    has_warned: bool,
}

impl Leftovers {
    pub fn count(&self) -> usize {
        self.0.last().map_or(0, BTreeMap::len)
    }

    pub fn see(&mut self, change: WatchEvent<Pod>) {
        match change {
            WatchEvent::Listed(pods) => {
                let mut earlier = self.0.last_mut().map(std::mem::take).unwrap_or_default();
                earlier.retain(|uid, _| pods.iter().any(|pod| pod.id.uid == *uid));
                self.0 = Observed::Known(earlier);
                pods.into_iter().for_each(|pod| self.put(pod));
            }
            WatchEvent::Applied(pod) => self.put(pod),
            WatchEvent::Deleted(pod) => drop(self.0.last_mut().map(|it| it.remove(&pod.id.uid))),
            WatchEvent::Failed(_) => self.0.mark_stale(),
        }
    }

    fn put(&mut self, pod: Pod) {
        let Some(pods) = self.0.last_mut() else {
            return;
        };
        let earlier = pods.remove(&pod.id.uid);
        if pod.is_released() && pod.terminating.is_none() {
            let released = ReleasedPod {
                left_since: earlier.as_ref().and_then(|it| it.left_since),
                has_warned: earlier.is_some_and(|it| it.has_warned),
                pod,
            };
            pods.insert(released.pod.id.uid.clone(), released);
        }
    }

    pub fn advance(
        &mut self,
        step: &mut SurgeStep,
        nodes: &BTreeMap<String, NodeOffers>,
        surge: &mut Surge,
    ) {
        let Observed::Known(pods) = &mut self.0 else {
            return;
        };
        for (uid, released) in pods {
            // Most are the surge's own, and may be thousands.
            if surge.releases.get(uid).is_some() {
                released.left_since = None;
                continue;
            }
            let pod = &released.pod;
            let (Some(release), Some(workload)) = (&pod.surge.release, pod.workload()) else {
                if !std::mem::replace(&mut released.has_warned, true) {
                    step.records
                        .extend(pod.garbled_release().map(SurgeRecord::Warning));
                }
                continue;
            };
            if surge.is_on_offer(&workload, uid) {
                released.left_since = None;
                continue;
            }
            let has_expired = step.reached(step.clock.moment_of(release.record.expires));
            // Kubernetes removes the pods of a node that is lost. Undoing would stop their replacements.
            let is_attended = nodes
                .get(&pod.node)
                .is_none_or(|node| !node.ready || node.will_evict(&release.record.incident, uid));
            if is_attended && !has_expired {
                released.left_since = None;
            } else if step.reached(*released.left_since.get_or_insert(step.now) + WATCH_LAG) {
                surge.releases.adopt(&pod.id, &workload, release.clone());
                surge.releases.undo(uid, "no drain is going to evict it");
            }
        }
    }
}

impl NodeOffers {
    fn will_evict(&self, incident: &str, uid: &str) -> bool {
        let mut offered = self.offers.iter().flat_map(|(_, offer)| offer.pods());
        self.manual_incidents.iter().any(|it| it == incident) || offered.any(|(_, it, _)| it == uid)
    }
}
