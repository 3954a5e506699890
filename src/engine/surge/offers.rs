//! Takes a node's offers into the surge, and drops those that it has withdrawn.

use std::collections::BTreeMap;
use std::time::Duration;

use super::followed_workload::{FollowedWorkload, OfferedPod, Plan};
use super::protocol::SurgeStep;
use super::state_machine::Surge;
use crate::engine::objects::{Gate, GateState, Gates, IncidentOffer, MOST_OFFERED_PODS, Owner};
use crate::engine::{millis, secs};

/// No setting allows a longer wait, so an offer that names one is not believed.
const LONGEST_WAIT: Duration = secs(3600);

#[derive(Debug, Default)]
pub struct OfferingNode {
    offers: Vec<IncidentOffer>,
    /// It has every pod that has been offered, also after the pod has gone.
    pub gates: Gates,
}

impl Surge {
    /// `earlier` is what another leader has answered, whose open gates stay open.
    pub(super) fn set_offers(
        &mut self,
        step: &SurgeStep,
        node: &str,
        offers: &[IncidentOffer],
        earlier: Option<&Gates>,
    ) {
        let before = self.nodes.get(node).map(|it| it.offers.as_slice());
        if before.unwrap_or_default() == offers {
            return;
        }
        self.going
            .take_if(|going| offers.is_empty() || !going.contains(node));
        self.changed.insert(node.to_owned());
        let before = self.nodes.remove(node).unwrap_or_default();
        let mut gates = Gates {
            version: Gates::VERSION,
            incidents: offers
                .iter()
                .map(|(incident, _)| incident.clone())
                .collect(),
            pods: BTreeMap::new(),
        };
        for (incident, offer) in offers {
            for (id, uid, until) in offer.pods().take(MOST_OFFERED_PODS) {
                let offered = OfferedPod {
                    node: node.to_owned(),
                    incident: incident.clone(),
                    until: step.clock.moment_of(until).min(step.now + LONGEST_WAIT),
                    warmup: millis(offer.warmup_millis).min(LONGEST_WAIT),
                    surges_all: offer.all,
                    plan: Plan::Undecided,
                    gate: Gate::default(),
                    spare_since: None,
                };
                let known = gates.pods.get(uid).or(before.gates.of(incident, uid));
                let answered = earlier.and_then(|earlier| earlier.of(incident, uid));
                let gate = self.take_offer(step, id, uid, offered, known, answered);
                gates.pods.insert(uid.clone(), gate);
            }
        }
        for (id, uid, _) in before.offers.iter().flat_map(|(_, offer)| offer.pods()) {
            if !gates.pods.contains_key(uid) {
                self.withdraw(node, id, uid);
            }
        }
        if !offers.is_empty() {
            let offers = offers.to_vec();
            self.nodes
                .insert(node.to_owned(), OfferingNode { offers, gates });
        }
    }

    /// `known` is this process's own gate for the pod, if the pod was on offer before.
    fn take_offer(
        &mut self,
        step: &SurgeStep,
        id: &Owner,
        uid: &str,
        mut offered: OfferedPod,
        known: Option<&Gate>,
        answered: Option<&Gate>,
    ) -> Gate {
        if let Some(workload) = self.workloads.get_mut(id)
            && let Some(followed) = workload.offered.get_mut(uid)
        {
            // A node can offer only its own pods, which the workload's pass sees to.
            if followed.node != offered.node {
                offered.open("it is on another node");
                return offered.gate;
            }
            let is_same_incident = followed.incident == offered.incident;
            if is_same_incident || known.is_some() {
                followed.until = followed.until.min(offered.until);
            } else {
                *followed = offered;
            }
            let gate = followed.gate.clone();
            workload.touch();
            return gate;
        }
        if let Some(gate) = known {
            return gate.clone();
        }
        if step.now >= offered.until + self.overtime {
            offered.open("it is no longer waited for");
            return offered.gate;
        }
        let workload =
            (self.workloads.entry(id.clone())).or_insert_with(|| FollowedWorkload::new(id.clone()));
        offered.gate = answered.cloned().unwrap_or_default();
        match offered.gate.state {
            GateState::Open => offered.plan = Plan::Done,
            // How many were ready before the first went is not known, so all must be.
            GateState::Waiting => {
                workload.ready_before = Some(usize::MAX).filter(|_| id.kind == "StatefulSet")
            }
            _ => {}
        }
        let gate = offered.gate.clone();
        workload.offered.insert(uid.to_owned(), offered);
        workload.touch();
        gate
    }

    fn withdraw(&mut self, node: &str, id: &Owner, uid: &str) {
        let Some(workload) = self.workloads.get_mut(id) else {
            return;
        };
        if workload.offered.get(uid).is_some_and(|it| it.node == node) {
            workload.offered.remove(uid);
            workload.touch();
            self.releases.undo(uid, "its drain is no longer going on");
        }
    }

    /// For a node whose machine has gone: undoing would only stop the replacements that are starting.
    pub(super) fn abandon(&mut self, step: &SurgeStep, node: &str) {
        let offered = self
            .nodes
            .get(node)
            .into_iter()
            .flat_map(|it| it.gates.pods.keys());
        offered.for_each(|uid| self.releases.forget(uid));
        self.set_offers(step, node, &[], None);
    }
}
