//! Decides, for each offered pod, whether it is released.

use std::collections::BTreeSet;
use std::time::Duration;

use super::eligibility::{
    Eligibility, Obstacle, Unneeded, WorkloadFacts, is_drawn_to_its_own_node, must_share_a_node,
};
use super::followed_workload::{FollowedWorkload, Pace, Plan, Replica, WorkloadContext};
use super::lookups::access_modes;
use super::protocol::{SurgeChange, SurgeStep};
use crate::engine::objects::{
    Gate, HASH_LABEL, Observed, Pod, Reference, Release, ReleaseRecord, SURGE_ANNOTATION,
};
use crate::engine::secs;

/// With less than this left of its wait, a pod is not released: no replacement would be made in time.
pub const SHORTEST_WAIT: Duration = secs(2);

/// A pod that is still there this long after its gate has opened has had its eviction refused.
const EVICTION: Duration = secs(1);

impl FollowedWorkload {
    /// While a budget refuses a pod's eviction, the pods that made it spare can go.
    pub(super) fn reconsider(&mut self, step: &mut SurgeStep, context: &WorkloadContext) {
        if self.keeps_a_ready_pod(context.going) != Some(false) {
            return;
        }
        for offered in self.offered.values_mut() {
            let is_waited_for = offered.until > step.now + SHORTEST_WAIT;
            if is_waited_for && step.reached(offered.spare_since.map(|at| at + EVICTION)) {
                offered.spare_since = None;
                offered.plan = Plan::Undecided;
                offered.gate = Gate::default();
            }
        }
    }

    fn keeps_a_ready_pod(&self, going: Option<&BTreeSet<String>>) -> Option<bool> {
        let going = going?;
        let stays = |it: &Replica| !going.contains(&it.pod.node) && !it.pod.is_released();
        Some(
            self.replicas
                .known()?
                .values()
                .any(|it| it.is_ready() && stays(it)),
        )
    }

    pub(super) fn decide(
        &mut self,
        step: &mut SurgeStep,
        context: &mut WorkloadContext,
        uid: &str,
    ) {
        let Some(replica) = self.replicas.known().and_then(|replicas| replicas.get(uid)) else {
            return;
        };
        // The undoing for an earlier offer goes first.
        if context
            .releases
            .get(uid)
            .is_some_and(|it| it.is_being_undone())
        {
            return;
        }
        let pod = replica.pod.clone();
        let plan = match &pod.surge.release {
            Some(release) => {
                context.releases.adopt(&pod.id, &self.id, release.clone());
                Some(Plan::Release(step.now))
            }
            None if self.id.kind != "Deployment" || pod.is_released() => Some(Plan::Evict {
                why: "it is not a Deployment's".into(),
                pace: match is_drawn_to_its_own_node(&pod) {
                    true => Pace::Together,
                    false => Pace::OneAtATime,
                },
            }),
            None => self.plan_for(step, context, &pod),
        };
        if let Some((offered, plan)) = self.offered.get_mut(uid).zip(plan) {
            offered.plan = plan;
        }
    }

    /// `None` while something that the plan depends on is being read, or if the gate has been opened.
    fn plan_for(
        &mut self,
        step: &mut SurgeStep,
        context: &mut WorkloadContext,
        pod: &Pod,
    ) -> Option<Plan> {
        let offered = self.offered.get(&pod.id.uid)?;
        let replicas = self.replicas.known()?;
        let spec = self.spec.result.last()?;
        let lookups = &mut *context.lookups;
        if let Observed::Forbidden(why) = &lookups.policies.result {
            self.give_up(
                step,
                pod,
                &why.clone(),
                "its namespace's Services and budgets may not be read",
            );
            self.offered.get_mut(&pod.id.uid)?.gate.is_forbidden = true;
            return None;
        }
        let policies = lookups.policies.result.known()?;
        let facts = WorkloadFacts {
            spec,
            policies,
            pods: replicas.len(),
            keeps_a_ready_pod: self.keeps_a_ready_pod(context.going)?,
            surges_all: offered.surges_all,
        };
        let has_time = offered.until > step.now + SHORTEST_WAIT;
        let mut modes = |pvc: &str| {
            access_modes(
                &mut lookups.access_modes,
                step,
                context.in_flight,
                &self.id.namespace,
                pvc,
            )
        };
        let (why, pace) = match Eligibility::of(pod, &facts, &mut modes)? {
            Eligibility::Release if has_time => {
                let release = self.release_of(step, context.overtime, pod)?;
                let quotas = lookups.policies.result.last_mut().map(|it| &mut it.quotas);
                quotas
                    .into_iter()
                    .flatten()
                    .for_each(|quota| quota.reserve_for(pod));
                context.releases.release(&pod.id, &self.id, release);
                return Some(Plan::Release(step.now));
            }
            Eligibility::Release => (
                "there is no time for a replacement".to_owned(),
                Pace::OneAtATime,
            ),
            Eligibility::Prevented(obstacle @ Obstacle::Quota { .. }) => {
                self.warn(step, &obstacle.to_string());
                (obstacle.to_string(), Pace::Together)
            }
            Eligibility::Prevented(obstacle) => {
                let pace = match replicas.len() > 1 && !must_share_a_node(pod, modes)? {
                    true => Pace::OneAtATime,
                    false => Pace::Together,
                };
                (obstacle.to_string(), pace)
            }
            Eligibility::NotNeeded(why) => {
                return Some(Plan::Evict {
                    why: why.to_string(),
                    pace: match why {
                        Unneeded::KeepsAReadyPod => Pace::Spare,
                        Unneeded::NoService => Pace::Together,
                    },
                });
            }
            Eligibility::Mistyped(value) => {
                let warning =
                    format!("{SURGE_ANNOTATION} is {value:?}; write \"true\" or \"false\"");
                self.give_up(
                    step,
                    pod,
                    &warning,
                    "its annotation is neither true nor false",
                );
                return None;
            }
        };
        step.record(self.record(pod, SurgeChange::NotReleased(why.clone())));
        Some(Plan::Evict { why, pace })
    }

    fn give_up(&mut self, step: &mut SurgeStep, pod: &Pod, warning: &str, why: &str) {
        self.warn(step, warning);
        step.record(self.record(pod, SurgeChange::NotReleased(why.into())));
        if let Some(offered) = self.offered.get_mut(&pod.id.uid) {
            offered.open(why);
        }
    }

    fn release_of(&self, step: &SurgeStep, overtime: Duration, pod: &Pod) -> Option<Release> {
        let offered = self.offered.get(&pod.id.uid)?;
        let replicas = self.replicas.known()?.values();
        Some(Release {
            record: ReleaseRecord {
                version: ReleaseRecord::VERSION,
                hash: pod.labels.get(HASH_LABEL)?.clone(),
                replica_set: Reference {
                    name: pod.owner.as_ref()?.name.clone(),
                    uid: pod.surge.controller_uid.clone(),
                },
                incident: offered.incident.clone(),
                expires: step.clock.date_of(offered.until + overtime),
                ready: replicas.filter(|it| it.is_ready()).count(),
            },
            deployment: Reference {
                name: self.id.name.clone(),
                uid: self.spec.result.last()?.uid.clone(),
            },
        })
    }
}
