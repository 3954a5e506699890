//! A drain in queue mode: with no hold on the machine, with taints, and beside a daemon.

use super::*;

const OFF: WorldEvent = shutdown(ShutdownObservation::UnitStop { allowed: secs(0) });

fn queued(pods: impl IntoIterator<Item = Workload>) -> Machine {
    machine(pods).role(Role::Queue)
}

fn beside_a_daemon(pods: impl IntoIterator<Item = Workload>) -> Machine {
    queued(pods)
        .at(0, WorldEvent::Ready(true))
        .at(0, WorldEvent::DaemonClaim)
}

fn taints(world: &World) -> Vec<&str> {
    world
        .node()
        .taints
        .iter()
        .map(|taint| taint.key.as_str())
        .collect()
}

fn progress(world: &World) -> (bool, Option<Vec<String>>) {
    let progress = world.engine().progress();
    (progress.settled, progress.hooks)
}

#[test]
fn a_stop_that_nothing_holds_overrides_a_budget_at_once() {
    assert_eq!(
        queued([pod("web").blocked()])
            .at(0, POWER_KEY)
            .run(9)
            .told("web"),
        Some((0, 30))
    );
}

#[test]
fn a_message_is_settled_when_the_drain_and_the_hook_are_done() {
    let machine = queued([pod("web")])
        .hook("drainlock", 120)
        .rules(|rules| rules.complete_delay = secs(9));
    let mut world = machine.at(0, TERMINATE).run(0);
    let ours = Some(vec!["drainlock".to_owned()]);
    for (second, settled) in [(1, false), (10, false), (12, true)] {
        world = world.run(second);
        assert_eq!(progress(&world), (settled, ours.clone()));
    }
    assert_eq!(
        progress(&queued([pod("web")]).at(0, spot(120)).run(1)),
        (false, None)
    );
}

#[test]
fn a_hook_that_someone_else_completed_is_no_trouble() {
    let mut world = queued([pod("web")])
        .hook("drainlock", 120)
        .at(0, TERMINATE)
        .run(1);
    world.machines[0].hooks[0].action = None;
    let world = world.run(60);
    assert!(progress(&world).0 && !world.warned_of(""));
}

#[test]
fn a_hook_that_a_message_told_of_is_not_waited_for_to_begin_nor_given_up_when_refused() {
    let world = queued([pod("web").takes(20)])
        .hook("drainlock", 120)
        .at(0, target(TargetState::Terminated))
        .at(10, TERMINATE)
        .run(60);
    assert_eq!(world.told("web"), Some((0, 30)));
    assert!(matches!(world.completed(), Some(20..=40)));
}

#[test]
fn a_successor_allows_for_a_cordon_that_is_still_on_its_way() {
    let world = queued([pod("web").blocked()]).at(0, spot(120)).run(1);
    let stored = world.engine().state().portable().unwrap();
    let state = serde_json::from_value(stored).unwrap();
    assert!(NodeEngine::queue(rules(), state, false, t(1), 0).may_have_claim());
}

#[test]
fn a_successor_runs_no_command_again() {
    let machine = queued([pod("web").blocked()]).rules(|rules| rules.before_commands = secs(9));
    let world = machine.at(0, spot(120)).at(20, RESTART).run(200);
    assert_eq!(
        (acted!(world, Action::RunCommands { .. }), world.told("web")),
        (vec![0], Some((85, 30)))
    );
}

#[test]
fn a_successor_keeps_the_turn_that_a_hooks_deadline_counts_from() {
    let machine = queued([pod("web").blocked()])
        .hook("drainlock", 120)
        .rules(|rules| rules.max_wait = secs(200));
    assert_eq!(
        machine
            .at(0, TERMINATE)
            .at(50, RESTART)
            .run(300)
            .told("web"),
        Some((165, 30))
    );
}

#[test]
fn time_in_which_nothing_was_asked_is_not_the_api_servers_silence() {
    let machine = queued([pod("web")]).rules(|rules| rules.shutdown = NoticeAction::Cordon);
    assert_eq!(
        machine
            .at(0, POWER_KEY)
            .at(30, spot(150))
            .run(60)
            .told("web"),
        Some((30, 30))
    );
}

#[test]
fn our_taint_goes_on_once_and_comes_off_alone() {
    let theirs = Taint {
        key: "gpu".into(),
        value: String::new(),
        effect: TaintEffect::NoSchedule,
        time_added: None,
    };
    let machine = queued([pod("web")]).with(|it| it.node.taints.push(theirs));
    let machine = machine.rules(|rules| {
        rules.taint_effect = Some(TaintEffect::NoExecute);
        rules.out_of_service_taint = true;
    });
    let world = machine
        .at(0, spot(120))
        .at(10, POWER_KEY)
        .at(20, OFF)
        .at(30, BOOT)
        .run(19);
    assert_eq!(
        taints(&world),
        ["gpu", "aws-node-termination-handler/spot-itn"]
    );
    let world = world.run(29);
    assert_eq!(taints(&world)[2..], ["node.kubernetes.io/out-of-service"]);
    assert_eq!(said!(world, Record::Cordoned { .. }), [0]);
    assert_eq!(taints(&world.run(40)), ["gpu"]);
}

#[test]
fn out_of_service_is_only_for_a_drained_node_where_it_is_asked_for() {
    let changes: [fn(&mut Rules); 3] = [
        |rules| rules.out_of_service_taint = false,
        |rules| rules.mode = Mode::Observe,
        |rules| rules.shutdown = NoticeAction::Cordon,
    ];
    let off = || {
        queued([pod("web").takes(20)])
            .rules(|rules| rules.out_of_service_taint = true)
            .at(0, OFF)
    };
    assert_eq!(
        [19, 21].map(|second| taints(&off().run(second)).len()),
        [0, 1]
    );
    for change in changes {
        assert!(taints(&off().rules(change).run(60)).is_empty());
    }
}

#[test]
fn observe_sets_no_taint_though_the_drain_was_left_to_a_daemon_or_had_no_time() {
    let delegated = || beside_a_daemon([]).at(1, OFF);
    let late = || {
        queued([])
            .rules(|rules| rules.shutdown = NoticeAction::Notify)
            .at(1, OFF)
            .at(200, spot(320))
    };
    for machine in [delegated, late] {
        let machine = || machine().rules(|rules| rules.out_of_service_taint = true);
        let observing = [
            machine().rules(|rules| rules.mode = Mode::Observe),
            machine().label(Mode::LABEL, "observe"),
        ];
        assert_eq!(
            observing.map(|machine| acted!(machine.run(210), Action::PatchNode(_)).len()),
            [0, 0]
        );
        assert_eq!(taints(&machine().run(210)).len(), 1);
    }
}

#[test]
fn a_drain_that_a_daemon_has_claimed_is_left_to_it_until_the_pods_have_gone_or_the_time_is_up() {
    for (finishes, ends) in [(30, 30), (999, 116)] {
        let world = beside_a_daemon([pod("web")])
            .at(1, spot(121))
            .at(finishes, WorldEvent::Finish("web".into()))
            .run(200);
        assert_eq!(
            acted!(
                world,
                Action::PatchNode(_) | Action::Evict { .. } | Action::Delete { .. }
            ),
            NEVER
        );
        assert_eq!(
            (said!(world, Record::LeftToDaemon), world.endings()),
            (vec![1], vec![(ends, Outcome::Delegated)])
        );
    }
}

#[test]
fn the_hook_waits_for_the_daemons_last_stages() {
    let machine = beside_a_daemon([pod("web")]).hook("drainlock", 120);
    let machine = machine.rules(|rules| {
        rules.load_balancer_delay = Some(secs(7));
        rules.after_commands = secs(4);
    });
    let world = machine
        .at(1, TERMINATE)
        .at(10, WorldEvent::Finish("web".into()))
        .run(200);
    assert_eq!(world.completed(), Some(10 + 7 + 30 + 4));
}

#[test]
fn the_drain_is_taken_over_from_a_daemon_whose_node_stops_being_ready() {
    let world = beside_a_daemon([pod("web")])
        .at(1, spot(121))
        .at(20, WorldEvent::Ready(false))
        .run(60);
    assert_eq!(world.told("web"), Some((20, 30)));
}

#[test]
fn an_engine_is_finished_once_its_node_is_restored_or_has_gone() {
    let machine = queued([pod("web")])
        .hook("drainlock", 120)
        .rules(|rules| rules.complete_delay = secs(9));
    let mut world = machine
        .at(0, TERMINATE)
        .at(30, api_silent(20))
        .at(31, BOOT)
        .run(0);
    // Draining, holding the hook, drained, failing to restore, and restored.
    for (second, expected) in [
        (1, [false; 2]),
        (5, [false; 2]),
        (29, [false, true]),
        (40, [false, true]),
        (99, [true; 2]),
    ] {
        world = world.run(second);
        let engine = world.engine();
        assert_eq!(
            [false, true].map(|gone| engine.is_finished(gone)),
            expected,
            "at {second} s"
        );
    }
}

#[test]
fn an_empty_node_that_was_only_cordoned_gets_a_second_summary_when_it_is_drained() {
    let world = queued([])
        .rules(|rules| rules.shutdown = NoticeAction::Cordon)
        .at(0, POWER_KEY)
        .at(9, spot(129))
        .run(20);
    assert_eq!(
        world.endings(),
        [(0, Outcome::Cordoned), (9, Outcome::Drained)]
    );
}

#[test]
fn a_second_message_during_the_drain_is_the_same_departure() {
    let world = queued([pod("web").takes(20)])
        .hook("drainlock", 120)
        .at(0, TERMINATE)
        .at(9, TERMINATE)
        .run(20);
    assert_eq!(said!(world, Record::Noticed { .. }), [0]);
}

#[test]
fn only_a_stop_waits_for_a_daemon_to_claim_its_node() {
    let protection = Some(ProtectionCondition {
        protected: true,
        reason: String::new(),
        message: String::new(),
    });
    let machine = queued([pod("web")])
        .with(|it| it.node.protection = protection)
        .at(0, WorldEvent::Ready(true));
    assert_eq!(machine.at(1, spot(121)).run(20).told("web"), Some((1, 30)));
}

/// A Ready node in queue mode, whose daemon has made a claim with this action and no deadline.
fn claimed_by_daemon(action: &str, pods: impl IntoIterator<Item = Workload>) -> Machine {
    queued(pods).with(|it| {
        let mut claim = Claim::new(NoticeKind::Maintenance, "its-own", "");
        claim.action = Some(action.into());
        let patch = it
            .node
            .claiming(&Claimant::new(Role::Daemon), &claim, false)
            .unwrap();
        merge(&mut it.node.claims, &patch.annotations);
        it.node.unschedulable = true;
        it.node.ready = true;
    })
}

#[test]
fn a_drain_is_not_left_to_a_daemon_that_only_cordons_or_knows_no_deadline() {
    let told = |action| {
        claimed_by_daemon(action, [pod("web")])
            .at(0, spot(120))
            .run(200)
            .told("web")
    };
    assert_eq!(
        [Claim::CORDON, Claim::DRAIN].map(told),
        [Some((0, 30)), Some((42, 30))]
    );
}

#[test]
fn a_stuck_pod_beside_a_daemon_holds_no_hook() {
    let stuck = pod("db").with(|pod| pod.terminating = Some(secs(30)));
    let world = claimed_by_daemon(Claim::DRAIN, [stuck])
        .hook("drainlock", 300)
        .at(0, TERMINATE)
        .run(200);
    assert_eq!(world.completed(), Some(30 + 45 + 30));
}

#[test]
fn two_warnings_of_one_kind_are_stored_once() {
    let mut engine = NodeEngine::queue(rules(), StoredState::default(), false, t(0), 0);
    let reservation = InstanceEventKind::CapacityReservation {
        action: "terminate".into(),
        time: Some(date(100)),
    };
    let warnings = [
        InstanceEventKind::Spot {
            action: "terminate".into(),
        },
        reservation,
    ];
    engine.step(
        clock(0),
        warnings.map(|what| Event::Instance(news(0, what))),
    );
    assert!(!engine.step(clock(1), []).store_first);
}

#[test]
fn a_warning_drains_unless_its_node_has_been_ready_long_after_its_time() {
    let action = || "terminate".to_owned();
    let reservation = |time| InstanceEventKind::CapacityReservation {
        action: action(),
        time: Some(date(time)),
    };
    for (what, drains) in [
        (InstanceEventKind::Spot { action: action() }, false),
        (reservation(120), false),
        (reservation(1800), true),
    ] {
        let mut engine = NodeEngine::queue(rules(), StoredState::default(), false, t(1000), 0);
        engine.step(
            clock(1000),
            [
                Event::Ready(Some(date(-60))),
                Event::Instance(news(0, what)),
            ],
        );
        assert_eq!(engine.is_working(), drains);
    }
}
