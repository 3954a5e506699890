//! An API server that is slow, far away, silent or throttling, and a clock that is wrong.

use super::*;

fn many(count: usize, workload: impl Fn(Workload) -> Workload) -> Machine {
    machine((0..count).map(|n| workload(pod(&format!("web-{n}")))))
}

fn outage_of(fault: Fault, seconds: u64) -> WorldEvent {
    WorldEvent::Outage(Service::Kubernetes, fault, secs(seconds))
}

fn run_at_a_distance(machine: Machine, round_trip: u64) -> World {
    let mut world = World::new([machine], 0);
    world.shared.latency = millis(round_trip / 2);
    world.shared.service_time = millis(5);
    world.run(200)
}

/// When the first and the last pod were told to stop.
fn first_and_last(world: &World) -> (Moment, Moment) {
    let told = || {
        world.machines[0]
            .pods
            .iter()
            .map(|it| it.told.expect("a pod was never told").0)
    };
    (told().min().unwrap(), told().max().unwrap())
}

#[test]
fn silent_connections_delay_the_last_safe_moment_only_until_they_are_noticed() {
    for notice in [spot(120), POWER_KEY] {
        for (silent_at, told) in [(20, 85..=85), (84, 89..=90)] {
            let world = machine([pod("web").blocked()])
                .at(0, notice.clone())
                .at(silent_at, FAIL_OVER)
                .run(200);
            assert!(told.contains(&world.told("web").unwrap().0));
        }
    }
}

#[test]
fn pod_that_could_not_be_told_by_the_end_is_told_within_the_margin() {
    let world = machine([pod("web").blocked().grace(2)])
        .at(0, spot(120))
        .at(112, FAIL_OVER)
        .run(200);
    assert!(matches!(world.told("web"), Some((117..=118, 1))));
}

#[test]
fn second_of_refused_connections_costs_a_drain_only_seconds() {
    let last =
        |machine: Machine| first_and_last(&run_at_a_distance(machine.at(0, spot(120)), 900)).1;
    let undisturbed = last(many(100, |pod| pod));
    for at in 1..5 {
        assert!(
            last(many(100, |pod| pod).at(at, outage_of(Fault::Refused, 1))) < undisturbed + secs(6)
        );
    }
}

#[test]
fn evictions_that_hang_hold_up_the_next_by_a_second() {
    let machine = many(40, |pod| pod).rules(|rules| rules.before_commands = secs(10));
    let world = machine
        .at(0, spot(120))
        .at(1, outage_of(Fault::SlowWebhook, 20))
        .run(60);
    assert_eq!(
        acted!(world, Action::Evict { .. }),
        [vec![4; 16], vec![5; 16], vec![6; 8]].concat()
    );
    assert_eq!(second(first_and_last(&world).1), 21);
}

#[test]
fn deletion_that_hangs_is_sent_again() {
    let world = machine([pod("web").blocked()])
        .at(0, spot(120))
        .at(85, outage_of(Fault::Hangs, 1))
        .run(200);
    assert_eq!(world.told("web"), Some((88, 27)));
}

#[test]
fn last_safe_moment_allows_for_the_latency_and_the_wave() {
    for pods in [1, 100, 250] {
        let world = run_at_a_distance(
            many(pods, |pod| pod.blocked().grace(2)).at(0, spot(120)),
            300,
        );
        let (first, last) = first_and_last(&world);
        assert!(
            first > t(112) - millis(20) * pods as u32 && last < t(113) + millis(300),
            "{pods}: {first:?} {last:?}"
        );
    }
}

#[test]
fn one_slow_reply_moves_no_last_safe_moment() {
    let world = machine([pod("web").blocked()])
        .at(0, spot(120))
        .at(68, outage_of(Fault::SlowWebhook, 1))
        .run(200);
    assert_eq!(world.told("web"), Some((85, 30)));
}

#[test]
fn many_closed_budgets_are_retried_at_twenty_requests_a_second_at_most_and_each_in_its_turn() {
    let own_budget = |pod: Workload| {
        let name = pod.pod.id.to_string();
        pod.refused(EvictionRefusal::Budget(name))
    };
    let world = many(110, own_budget).at(0, spot(120)).run(80);
    let sent = acted!(world, Action::Evict { .. });
    assert!((1..80).all(|second| sent.iter().filter(|at| **at == second).count() <= 20));
    for name in (0..110).map(|n| format!("web-{n}")) {
        assert!(acted!(world, Action::Evict { pod, .. } if pod.name == name).len() >= 10);
    }
}

#[test]
fn budget_that_opens_wide_lets_its_pods_go_in_a_few_round_trips() {
    let machine = many(100, |pod| pod.under("web"))
        .budget("web", 0, 999)
        .at(0, spot(120));
    let machine = (0..100).fold(machine, |machine, _| {
        machine.at(20, WorldEvent::OpenBudget("web"))
    });
    assert!(first_and_last(&run_at_a_distance(machine, 300)).1 < t(25));
}

#[test]
fn pods_that_are_stale_are_never_said_to_be_drained() {
    let mut engine = evicting(spot(120), &[pod("web")]);
    let gone = Event::Evicted {
        uid: "web".into(),
        result: Ok(DeleteResult::AlreadyGone),
    };
    engine.step(
        clock(1),
        [
            Event::Pods(WatchEvent::Failed(ApiError::Denied("forbidden".into()))),
            gone,
        ],
    );
    assert_eq!(stage(&engine), Some(DrainStage::Evict));
    engine.step(clock(115), []);
    assert_eq!(outcome(&engine), Some(Outcome::Unreachable));
}

#[test]
fn observe_that_is_set_during_an_outage_is_read_before_the_next_eviction() {
    for seed in 0..20 {
        let machine = machine([pod("web").under("web")])
            .budget("web", 0, 1)
            .at(0, spot(120))
            .at(5, outage_of(Fault::Refused, 6));
        let machine = machine
            .at(6, fleet(&[("mode", "observe")]))
            .at(7, WorldEvent::OpenBudget("web"));
        assert_eq!(World::new([machine], seed).run(200).told("web"), None);
    }
}

#[test]
fn cordon_that_takes_effect_after_its_timeout_is_still_undone() {
    for seed in 0..20 {
        let mut world = World::new(
            [machine([])
                .rules(|rules| rules.before_commands = secs(10))
                .at(0, maintenance())
                .at(4, outage_of(Fault::Delayed, 1))
                .at(5, NO_MAINTENANCE)],
            seed,
        );
        world = world.run(200);
        assert!(!world.node().unschedulable && !world.node().is_excluded());
    }
    let mut engine = cordoning(maintenance());
    let unanswered = Event::NodeAnswer(Err(ApiError::Unavailable("no answer".into())));
    engine.step(clock(5), [unanswered, observation(NO_MAINTENANCE)]);
    engine.step(clock(6), [Event::NodeAnswer(Ok(node(1)))]);
    assert!(engine.may_have_claim());
    assert_eq!(engine.step(clock(66), []).actions, [Action::ReadNode]);
}

#[test]
fn deadline_follows_the_clock_of_aws() {
    for (role, clock_error) in [
        (Role::Daemon, -90),
        (Role::Daemon, 117),
        (Role::Queue, -90),
        (Role::Queue, 117),
    ] {
        let machine = machine([pod("web").blocked()]).role(role).with(|it| {
            it.clock_error = clock_error;
            it.has_aws_date = true;
        });
        assert!(
            matches!(
                machine.at(0, spot(120)).run(200).told("web"),
                Some((84..=85, 30))
            ),
            "{role:?} {clock_error}"
        );
    }
}

#[test]
fn spot_notice_never_leaves_more_than_two_minutes() {
    assert_eq!(
        machine([pod("web").blocked()])
            .at(0, spot(210))
            .run(200)
            .told("web"),
        Some((85, 30))
    );
}

#[test]
fn volumes_that_cannot_be_looked_up_are_waited_for_while_the_node_lists_any() {
    let mut engine = evicting(spot(120), &[pod("db").volume("data", 0)]);
    let with_volumes = |version, volumes: &[&str]| {
        let mut node = node(version);
        node.attached_volumes = volumes.iter().map(|name| name.to_string()).collect();
        Event::Node(Ok(node))
    };
    let forbidden = Event::Volumes {
        uid: "db".into(),
        attachments: Err(ApiError::Denied("forbidden".into())),
    };
    engine.step(clock(0), [forbidden, with_volumes(3, &["data"])]);
    engine.step(clock(1), [listed(&[])]);
    engine.step(clock(5), []);
    assert_eq!(stage(&engine), Some(DrainStage::Volumes));
    engine.step(clock(6), [with_volumes(4, &[])]);
    assert_eq!(outcome(&engine), Some(Outcome::Drained));
}

#[test]
fn throttled_deletions_do_not_keep_other_pods_from_their_first() {
    let world = many(400, Workload::blocked)
        .at(0, spot(120))
        .at(30, outage_of(Fault::Throttled, 200))
        .run(100);
    let mut deleted: Vec<_> = (world.actions())
        .filter_map(|(_, action)| match action {
            Action::Delete { pod, .. } => Some(pod),
            _ => None,
        })
        .map(|pod| &pod.name)
        .collect();
    deleted.sort();
    deleted.dedup();
    assert_eq!(deleted.len(), 400);
}
