//! More pods on offer at once than the request budget lets through.

use std::collections::{BTreeMap, VecDeque};

use super::*;

/// Single pods of so many Deployments are offered at second 0. No replacement ever becomes ready.
struct Burst {
    pods: usize,
    /// For the last node. Each node before it waits a second longer.
    waits_end: i64,
    policies_answered_from: Moment,
    replaced_from: Moment,
    /// How many requests the API server answers in each step, in order of arrival.
    answers: usize,
    /// The requests that it never answers.
    hangs: fn(&SurgeAction) -> bool,
}

/// What a surge did in a burst.
#[derive(Default)]
struct Sent {
    actions: Vec<SurgeAction>,
    most_unanswered: usize,
}

impl Sent {
    fn releases(&self) -> Vec<&PodId> {
        let released = self.actions.iter().filter_map(|action| match action {
            SurgeAction::Release(pod, _) => Some(pod),
            _ => None,
        });
        released.collect()
    }
}

impl Burst {
    fn of(pods: usize) -> Burst {
        Burst {
            pods,
            waits_end: 300,
            policies_answered_from: t(0),
            replaced_from: t(0),
            answers: usize::MAX,
            hangs: |_| false,
        }
    }

    fn pod(number: usize) -> Pod {
        let mut pod = deployment(&format!("web{number}"), &[]).template;
        pod.node = format!("node{}", number / MOST_OFFERED_PODS);
        pod.ready = true;
        pod
    }

    fn offers(&self) -> Vec<SurgeEvent> {
        let mut offers = BTreeMap::<String, Offer>::new();
        for (number, pod) in (0..self.pods).map(Burst::pod).enumerate() {
            let offer = offers.entry(pod.node.clone()).or_default();
            offer.all = true;
            let later_nodes = (self.pods - 1) / MOST_OFFERED_PODS - number / MOST_OFFERED_PODS;
            let until = date(self.waits_end + later_nodes as i64);
            offer.insert(pod.workload().unwrap(), &pod.id.uid, until);
        }
        let offered = |(node, offer)| SurgeEvent::Offered(node, Some(("incident".into(), offer)));
        offers.into_iter().map(offered).collect()
    }

    fn answer(request: &SurgeAction) -> Option<SurgeEvent> {
        Some(match request.clone() {
            SurgeAction::ReadWorkload(id) => {
                let spec = deployment(&id.name, &["a"]).spec;
                SurgeEvent::Workload(id, Ok(spec))
            }
            SurgeAction::WatchPods { workload, .. } => {
                let pod = Burst::pod(workload.name["web".len()..].parse().unwrap());
                SurgeEvent::Pods(workload, Box::new(WatchEvent::Listed(vec![pod])))
            }
            SurgeAction::Release(PodId { uid, .. }, _) => SurgeEvent::Patched {
                uid,
                result: Ok(()),
            },
            _ => return None,
        })
    }

    /// The ReplicaSets make one replacement in each step of 100 ms.
    fn run(self, seconds: u64) -> Sent {
        let mut surge = Surge::new(RequestBudget::for_many_nodes(), secs(0), 1);
        let mut events = self.offers();
        events.push(SurgeEvent::Nodes(WatchEvent::Listed(Vec::new())));
        let mut sent = Sent::default();
        let (mut unanswered, mut released) = (VecDeque::new(), VecDeque::new());
        let mut unanswered_namespace = None;
        for now in (0..seconds * 10).map(|tick| t(0) + millis(100 * tick)) {
            let clock = Now {
                moment: now,
                wall: clock(0).date_of(now),
            };
            let step = surge.step(clock, std::mem::take(&mut events));
            for action in step.actions.iter().filter(|it| !(self.hangs)(it)) {
                unanswered.extend(Burst::answer(action));
                match action {
                    SurgeAction::ReadPolicies(name) => unanswered_namespace = Some(name.clone()),
                    SurgeAction::Release(_, release) => {
                        released.push_back(deployment(&release.deployment.name, &[]))
                    }
                    _ => {}
                }
            }
            sent.actions.extend(step.actions);
            sent.most_unanswered = sent.most_unanswered.max(unanswered.len());
            events.extend(unanswered.drain(..self.answers.min(unanswered.len())));
            let namespace = unanswered_namespace.take_if(|_| now >= self.policies_answered_from);
            events.extend(namespace.map(|it| SurgeEvent::Policies(it, Ok(Default::default()))));
            if let Some(App { id, template, .. }) =
                released.pop_front_if(|_| now >= self.replaced_from)
            {
                let mut pending = template;
                pending.id.uid += "-new";
                pending.ready = false;
                events.push(SurgeEvent::Pods(id, Box::new(WatchEvent::Applied(pending))));
            }
        }
        sent
    }
}

#[test]
fn backlog_of_replacements_costs_no_requests_and_holds_up_no_release() {
    // Three requests for each pod, at 333 a second.
    let sent = Burst::of(900).run(9);
    let is_read = |it: &&SurgeAction| matches!(it, SurgeAction::ReadWorkload(_));
    assert_eq!(sent.releases().len(), 900);
    assert_eq!(sent.actions.iter().filter(is_read).count(), 900);
}

#[test]
fn replica_set_controller_gets_time_for_its_backlog() {
    let burst = Burst {
        replaced_from: t(60),
        ..Burst::of(600)
    };
    let sent = burst.run(60);
    let count = |is_it: fn(&&SurgeAction) -> bool| sent.actions.iter().filter(is_it).count();
    assert_eq!(count(|it| matches!(it, SurgeAction::Undo(..))), 0);
    assert!(count(|it| matches!(it, SurgeAction::ReadWorkload(_))) <= 600 + 10 * 60);
}

#[test]
fn slow_api_server_is_given_no_backlog() {
    let burst = Burst {
        answers: 5,
        ..Burst::of(900)
    };
    let sent = burst.run(55);
    assert!(sent.most_unanswered <= 32, "{}", sent.most_unanswered);
    assert_eq!(sent.releases().len(), 900);
}

#[test]
fn pods_whose_waits_end_first_are_released_first() {
    let burst = Burst {
        answers: 5,
        ..Burst::of(3 * MOST_OFFERED_PODS)
    };
    let sent = burst.run(10);
    let urgent: Vec<Pod> = (2 * MOST_OFFERED_PODS..3 * MOST_OFFERED_PODS)
        .map(Burst::pod)
        .collect();
    let is_urgent = |id: &&PodId| urgent.iter().any(|pod| pod.id == **id);
    assert!(sent.releases().len() > 100);
    assert!(sent.releases().iter().all(is_urgent));
}

#[test]
fn requests_that_hang_hold_up_no_other_workload_for_long() {
    let burst = Burst {
        hangs: |it| matches!(it, SurgeAction::ReadWorkload(id) if id.name.ends_with('0')),
        ..Burst::of(600)
    };
    assert_eq!(burst.run(20).releases().len(), 540);
}

#[test]
fn pod_whose_release_was_never_sent_is_not_said_to_be_replaced() {
    let burst = Burst {
        waits_end: 11,
        policies_answered_from: t(8),
        ..Burst::of(600)
    };
    let sent = burst.run(13);
    let releases = sent.releases().len();
    let mut gates = BTreeMap::new();
    for action in sent.actions {
        if let SurgeAction::TellGates(_, told) = action {
            gates.extend(told.pods);
        }
    }
    assert!((1..600).contains(&releases), "{releases}");
    assert!(gates.values().all(|it| it.state != GateState::Replaced));
    let open = gates.values().filter(|it| it.state == GateState::Open);
    assert_eq!(open.count(), 600 - releases);
}
