//! When each offered pod of a workload may go.

use std::cmp::Reverse;
use std::time::Duration;

use super::followed_workload::{
    FollowedWorkload, OfferedPod, Pace, Plan, Replica, WorkloadContext,
};
use super::protocol::{SurgeChange, SurgeStep};
use crate::engine::objects::{Gate, GateState};
use crate::engine::{Moment, millis, secs};

/// A ReplicaSet that has made no pod this long after any controller last did is not going to.
const CREATION: Duration = secs(20);
/// What each other workload may add to the ReplicaSet controller's backlog: four requests, at its
/// default of 20 a second.
const BACKLOG_PER_WORKLOAD: Duration = millis(200);
/// A release that got no replacement is undone this long before the pod is evicted regardless.
const UNDO_AHEAD: Duration = secs(2);
/// While a workload is short of pods, it is read this often, since it may have been scaled down.
const REREAD: Duration = secs(3);
/// How long a controller gets to create a pod after its predecessor has gone.
const RECREATION: Duration = secs(5);
/// The same for a controller that does not say how many pods it wants, whose pods may run once.
const RECREATION_IN_DOUBT: Duration = secs(60);

/// The scheduler's messages can be very long, and gates are kept on a Node.
const LONGEST_WHY: usize = 200;

/// How a workload stands, leaving out its released pods and those that are about to be evicted.
#[derive(Debug, Default)]
struct Census {
    /// The pods that are neither stopping nor finished.
    active: usize,
    /// Those that are ready on nodes that are going.
    going: usize,
    /// Those that are ready on nodes that stay.
    staying: usize,
    /// Of those, the ones that have been ready for `minReadySeconds` and the warm-up.
    available: usize,
    starting: usize,
    /// Why one of those that are starting has no node.
    unschedulable: Vec<String>,
    /// The nodes of the ready pods whose gates are open.
    leaving: Vec<String>,
    has_stopping: bool,
}

impl Census {
    fn serving(&self) -> usize {
        self.going + self.available
    }

    /// The gate of a pod that waits for another.
    fn closed(&self, state: GateState, why: &str) -> Gate {
        let has_prospect =
            self.starting > self.unschedulable.len() || self.staying > self.available;
        let (state, why) = match self.unschedulable.first() {
            Some(unschedulable) if !has_prospect => (GateState::NoRoom, unschedulable.as_str()),
            _ => (state, why),
        };
        Gate::new(state, &why.chars().take(LONGEST_WHY).collect::<String>())
    }
}

impl FollowedWorkload {
    pub(super) fn set_gates(&mut self, step: &mut SurgeStep, context: &mut WorkloadContext) {
        let mut census = self.census(step, context);
        self.gate_unreleased(step, &mut census);
        self.gate_released(step, context, &census);
    }

    fn census(&self, step: &mut SurgeStep, context: &WorkloadContext) -> Census {
        let min_ready = self.spec.result.last().map(|spec| spec.min_ready);
        let warmup = self.offered.values().map(|offered| offered.warmup).max();
        let warm_after = min_ready.unwrap_or_default() + warmup.unwrap_or_default();
        let first_release = self
            .offered
            .values()
            .filter_map(OfferedPod::released_at)
            .min();
        let mut census = Census::default();
        for (uid, replica) in self.replicas.known().into_iter().flatten() {
            let pod = &replica.pod;
            let plan = self.offered.get(uid).map(|offered| &offered.plan);
            census.has_stopping |= pod.terminating.is_some();
            if !replica.is_active() || matches!(plan, Some(Plan::Release(_))) {
                continue;
            }
            // The watch can trail the undoing of a release.
            if pod.is_released() && !matches!(plan, Some(Plan::Evict { .. })) {
                continue;
            }
            census.active += 1;
            let is_going = context.going.is_some_and(|it| it.contains(&pod.node));
            // A node may stay cordoned for long, and its own drain will offer the replacement.
            let is_replacement =
                |ready_since| plan.is_none() && first_release.is_some_and(|at| at < ready_since);
            match replica.ready_since {
                Some(_) if plan == Some(&Plan::Done) => census.leaving.push(pod.node.clone()),
                Some(since) if is_going && !is_replacement(since) => census.going += 1,
                Some(since) => {
                    census.staying += 1;
                    census.available += usize::from(step.reached(since + warm_after));
                }
                None if is_broken(step, replica) => {}
                None => {
                    census.starting += 1;
                    let why = pod.unschedulable.as_ref();
                    let why = why.map(|why| format!("{} has found no node: {why}", pod.id));
                    census.unschedulable.extend(why);
                }
            }
        }
        census
    }

    /// How many pods the workload wants, but no more than `were_ready`.
    fn wanted(&self, were_ready: usize) -> usize {
        let replicas = self.spec.result.last().and_then(|spec| spec.replicas);
        replicas.map_or(were_ready, |replicas| replicas.min(were_ready))
    }

    fn reread(&mut self, step: &mut SurgeStep, not_before: Moment) {
        let due = self.spec.answered.max(not_before) + REREAD;
        if self.spec.result.is_current() && step.reached(due) {
            self.spec.result.mark_stale();
        }
    }

    /// The UIDs of the offered pods with such a plan: the one whose wait ends first is first, and
    /// then a StatefulSet's highest ordinal.
    fn in_order(&self, has_plan: impl Fn(&Plan) -> bool) -> Vec<String> {
        let replicas = self.replicas.known();
        let name = |uid: &String| Some(&replicas?.get(uid)?.pod.id.name);
        let mut pods: Vec<(&String, &OfferedPod)> = (self.offered.iter())
            .filter(|(_, offered)| has_plan(&offered.plan))
            .collect();
        pods.sort_by_key(|(uid, offered)| (offered.until, Reverse(name(uid))));
        pods.into_iter().map(|(uid, _)| uid.clone()).collect()
    }

    fn is_ready(&self, uid: &str) -> bool {
        let replica = self.replicas.known().and_then(|replicas| replicas.get(uid));
        replica.is_some_and(Replica::is_ready)
    }

    fn is_released(&self, uid: &str) -> bool {
        let replica = self.replicas.last().and_then(|replicas| replicas.get(uid));
        replica.is_some_and(|replica| replica.pod.is_released())
    }

    fn gate_unreleased(&mut self, step: &mut SurgeStep, census: &mut Census) {
        let order = self.in_order(|plan| matches!(plan, Plan::Evict { .. }));
        let is_one_at_a_time = |uid: &String| {
            matches!(
                self.offered[uid].plan,
                Plan::Evict {
                    pace: Pace::OneAtATime,
                    ..
                }
            )
        };
        let ready = census.going + census.leaving.len();
        if census.staying == 0 && ready > 1 && order.iter().any(is_one_at_a_time) {
            self.ready_before.get_or_insert(ready);
        }
        for uid in order {
            let Plan::Evict { why, pace } = self.offered[&uid].plan.clone() else {
                continue;
            };
            let is_ready = self.is_ready(&uid);
            let node = self.offered[&uid].node.clone();
            let waits_for = match self.ready_before.filter(|_| pace == Pace::OneAtATime) {
                _ if !is_ready => None,
                Some(ready_before) => self.waits_its_turn(step, census, ready_before),
                None => None,
            };
            let waits_for =
                waits_for.or_else(|| self.is_needed(step, census, &node).filter(|_| is_ready));
            let Some(offered) = self.offered.get_mut(&uid) else {
                continue;
            };
            if let Some(waits_for) = waits_for {
                offered.gate =
                    census.closed(GateState::Waiting, &format!("{waits_for}, and {why}"));
                continue;
            }
            offered.open(&why);
            offered.spare_since = (pace == Pace::Spare).then_some(step.now);
            if is_ready {
                census.going = census.going.saturating_sub(1);
                census.leaving.push(node);
            }
        }
    }

    fn waits_its_turn(
        &mut self,
        step: &mut SurgeStep,
        census: &Census,
        ready_before: usize,
    ) -> Option<&'static str> {
        let mut wanted = self.wanted(ready_before);
        if census.active < wanted && self.replaces_no_pods(step, census) {
            self.ready_before = Some(0);
            wanted = 0;
        }
        if census.active < wanted {
            self.reread(step, Moment::BOOT);
        }
        let waits = !census.leaving.is_empty() || census.serving() < wanted;
        waits.then_some("its workload's pods go one at a time")
    }

    fn replaces_no_pods(&self, step: &mut SurgeStep, census: &Census) -> bool {
        let says_nothing = self
            .spec
            .result
            .last()
            .is_some_and(|spec| spec.replicas.is_none());
        let given_up = self.last_removal.map(|at| at + RECREATION_IN_DOUBT);
        says_nothing && !census.has_stopping && step.reached(given_up)
    }

    /// Whether the pods of `node` are the last to serve, while another is on its way.
    fn is_needed(&self, step: &mut SurgeStep, census: &Census, node: &str) -> Option<&'static str> {
        let is_here = |(uid, offered): &(&String, &OfferedPod)| {
            offered.node == node && matches!(offered.plan, Plan::Evict { .. }) && self.is_ready(uid)
        };
        let here = self.offered.iter().filter(is_here).count();
        if census.serving() > here || self.wanted(1) == 0 {
            return None;
        }
        let is_short = self.wanted(census.active + 1) > census.active;
        let was_removed = self
            .last_removal
            .is_some_and(|at| !step.reached(at + RECREATION));
        let is_on_its_way = census.starting + census.staying > 0
            || census.leaving.iter().any(|other| other != node)
            || (is_short && (census.has_stopping || was_removed));
        is_on_its_way.then_some("it is the last ready pod while another is starting")
    }

    fn gate_released(
        &mut self,
        step: &mut SurgeStep,
        context: &mut WorkloadContext,
        census: &Census,
    ) {
        let order = self.in_order(|plan| matches!(plan, Plan::Release(_)));
        let releases = order.iter().filter_map(|uid| context.releases.get(uid));
        let were_ready = releases.map(|it| it.release.record.ready.max(1)).max();
        let wanted = self.wanted(were_ready.unwrap_or_default());
        let lacks_pods = census.active < wanted;
        let held = match wanted {
            1.. if census.available == 0 => order.len(),
            _ => wanted.saturating_sub(census.serving()),
        };
        if lacks_pods {
            // While other workloads get their pods, this one is more likely to be in the backlog.
            self.reread(
                step,
                context.last_creation.max(self.spec.answered) + backlog(context),
            );
        }
        // Those whose waits end last are the ones that are held.
        for (position, uid) in order.iter().rev().enumerate() {
            let offered = &self.offered[uid];
            let Plan::Release(since) = offered.plan else {
                continue;
            };
            let has_no_replacement = lacks_pods && position < wanted - census.active;
            if has_no_replacement && step.reached(self.undo_at(offered, since, context)) {
                // A relative budget allows nothing while only released pods match it.
                context
                    .releases
                    .undo(uid, "its ReplicaSet made no replacement");
                if self.is_released(uid) {
                    self.warn(
                        step,
                        "its ReplicaSet made no replacement; see the ReplicaSet's Events",
                    );
                }
            }
            let Some(release) = context.releases.get(uid) else {
                self.not_released(uid, "there was no time to release it");
                step.reached(step.now + Duration::from_millis(1));
                continue;
            };
            let is_being_undone = release.is_being_undone();
            // The undoing goes on being tried, in case a patch has taken effect after all.
            if is_being_undone && release.is_failing() && !self.is_released(uid) {
                self.warn(step, "a release has failed");
                self.not_released(uid, "its release has failed");
                step.reached(step.now + Duration::from_millis(1));
                continue;
            }
            let gate = if is_being_undone || (position < held && self.is_ready(uid)) {
                census.closed(GateState::Replacing, "its replacement is starting")
            } else if position < held {
                Gate::new(GateState::Open, "it is no longer ready")
            } else {
                Gate::new(GateState::Replaced, "")
            };
            self.set_released_gate(step, uid, since, gate);
        }
    }

    /// When many nodes go at once, the ReplicaSet controller can be minutes behind, and still at work.
    fn undo_at(&self, offered: &OfferedPod, released: Moment, context: &WorkloadContext) -> Moment {
        let short_since = released.max(self.last_removal.unwrap_or(released));
        let given_up = short_since.max(context.last_creation) + CREATION + backlog(context);
        given_up
            .min(offered.until - UNDO_AHEAD)
            .max(released + UNDO_AHEAD / 2)
    }

    fn set_released_gate(&mut self, step: &mut SurgeStep, uid: &str, since: Moment, gate: Gate) {
        let Some(offered) = self.offered.get_mut(uid) else {
            return;
        };
        let is_replaced = gate.state == GateState::Replaced;
        let before = std::mem::replace(&mut offered.gate, gate);
        offered.gate.is_released = true;
        let replica = self.replicas.known().and_then(|replicas| replicas.get(uid));
        if let Some(replica) =
            replica.filter(|_| is_replaced && before.state != GateState::Replaced)
        {
            step.record(self.record(&replica.pod, SurgeChange::Replaced(step.now.since(since))));
        }
    }
}

fn backlog(context: &WorkloadContext) -> Duration {
    BACKLOG_PER_WORKLOAD * context.others
}

/// A pod that has no node is not broken, however long it has waited.
fn is_broken(step: &mut SurgeStep, replica: &Replica) -> bool {
    replica.pod.unschedulable.is_none() && step.reached(replica.starts_by(step))
}
