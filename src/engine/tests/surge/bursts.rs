//! More pods on offer at once than the request budget lets through.

use std::collections::{BTreeMap, VecDeque};

use super::*;

/// Single pods of so many Deployments are offered at second 0. No replacement ever becomes ready.
struct Burst {
    pods: usize,
    waits_end: i64,
    policies_answered_from: Moment,
}

impl Burst {
    fn pod(number: usize) -> Pod {
        let mut pod = deployment(&format!("web{number}"), &[]).template;
        pod.node = format!("node{}", number / MOST_OFFERED_PODS);
        pod.ready = true;
        pod
    }

    fn offers(&self) -> Vec<SurgeEvent> {
        let mut offers = BTreeMap::<String, Offer>::new();
        for pod in (0..self.pods).map(Burst::pod) {
            let offer = offers.entry(pod.node.clone()).or_default();
            offer.all = true;
            offer.insert(pod.workload().unwrap(), &pod.id.uid, date(self.waits_end));
        }
        let offered = |(node, offer)| SurgeEvent::Offered(node, Some(("incident".into(), offer)));
        offers.into_iter().map(offered).collect()
    }

    /// The ReplicaSets make one replacement in each step of 100 ms.
    fn run(self, seconds: u64) -> Vec<SurgeAction> {
        let pod_of = |id: &Owner| Burst::pod(id.name["web".len()..].parse().unwrap());
        let mut surge = Surge::new(RequestBudget::for_many_nodes(), secs(0), 1);
        let mut events = self.offers();
        events.push(SurgeEvent::Nodes(WatchEvent::Listed(Vec::new())));
        let (mut actions, mut released) = (Vec::new(), VecDeque::new());
        let mut unanswered_namespace = None;
        for now in (0..seconds * 10).map(|tick| t(0) + millis(100 * tick)) {
            let clock = Now {
                moment: now,
                wall: clock(0).date_of(now),
            };
            let step = surge.step(clock, std::mem::take(&mut events));
            for action in &step.actions {
                match action.clone() {
                    SurgeAction::ReadWorkload(id) => {
                        let spec = deployment(&id.name, &["a"]).spec;
                        events.push(SurgeEvent::Workload(id, Ok(spec)));
                    }
                    SurgeAction::WatchPods { workload, .. } => {
                        let listed = WatchEvent::Listed(vec![pod_of(&workload)]);
                        events.push(SurgeEvent::Pods(workload, Box::new(listed)));
                    }
                    SurgeAction::ReadPolicies(namespace) => unanswered_namespace = Some(namespace),
                    SurgeAction::Release(PodId { uid, .. }, release) => {
                        released.push_back(deployment(&release.deployment.name, &[]));
                        let result = Ok(());
                        events.push(SurgeEvent::Patched { uid, result });
                    }
                    _ => {}
                }
            }
            actions.extend(step.actions);
            let namespace = unanswered_namespace.take_if(|_| now >= self.policies_answered_from);
            events.extend(namespace.map(|it| SurgeEvent::Policies(it, Ok(Default::default()))));
            if let Some(App { id, template, .. }) = released.pop_front() {
                let mut pending = template;
                pending.id.uid += "-new";
                pending.ready = false;
                events.push(SurgeEvent::Pods(id, Box::new(WatchEvent::Applied(pending))));
            }
        }
        actions
    }
}

#[test]
fn backlog_of_replacements_costs_no_requests_and_holds_up_no_release() {
    let burst = Burst {
        pods: 900,
        waits_end: 300,
        policies_answered_from: t(0),
    };
    // Three requests for each pod, at 200 a second.
    let actions = burst.run(14);
    let count = |is_it: fn(&&SurgeAction) -> bool| actions.iter().filter(is_it).count();
    assert_eq!(count(|it| matches!(it, SurgeAction::Release(..))), 900);
    assert_eq!(count(|it| matches!(it, SurgeAction::ReadWorkload(_))), 900);
}

#[test]
fn pod_whose_release_was_never_sent_is_not_said_to_be_replaced() {
    let burst = Burst {
        pods: 600,
        waits_end: 11,
        policies_answered_from: t(8),
    };
    let mut gates = BTreeMap::new();
    let mut releases = 0;
    for action in burst.run(12) {
        match action {
            SurgeAction::TellGates(_, told) => gates.extend(told.pods),
            SurgeAction::Release(..) => releases += 1,
            _ => {}
        }
    }
    assert!((1..600).contains(&releases), "{releases}");
    assert!(gates.values().all(|it| it.state != GateState::Replaced));
    let open = gates.values().filter(|it| it.state == GateState::Open);
    assert_eq!(open.count(), 600 - releases);
}
