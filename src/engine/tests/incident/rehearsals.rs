//! A rehearsal drains as a real notice would, harms nothing that it need not, and gives the node back.

use super::*;

const KINDS: [NoticeKind; 5] = [
    NoticeKind::Shutdown,
    NoticeKind::Spot,
    NoticeKind::Lifecycle,
    NoticeKind::Maintenance,
    NoticeKind::Rebalance,
];

fn rehearse_spot() -> WorldEvent {
    rehearse(NoticeKind::Spot, false)
}

fn blocked() -> Machine {
    machine([pod("db").blocked()])
}

/// Each answer's time and cause, and whether the node was restored by then.
fn answers(world: &World) -> Vec<(u64, RehearsalEnd, bool)> {
    let answer = |(at, record): (u64, &Record)| match record {
        Record::RehearsalEnded { end, is_restored } => Some((at, end.clone(), *is_restored)),
        _ => None,
    };
    world.records().filter_map(answer).collect()
}

fn assert_given_back(world: &World) {
    let node = world.node();
    assert!(!node.unschedulable && node.claims.is_empty() && !node.is_excluded());
    assert_eq!(world.engine().incident(), None);
}

#[test]
fn each_kind_drains_and_restores_with_no_hook_and_no_lock() {
    for kind in KINDS {
        let world = machine([pod("web")])
            .hook("drainlock", 60)
            .with(|machine| machine.node.ready = true)
            .rules(|rules| rules.rebalance = NoticeAction::Drain)
            .at(0, rehearse(kind, false))
            .run(1);
        assert!(world.node().claim(Role::Daemon).unwrap().rehearsal);
        assert!(!world.node().is_being_drained_by_its_daemon());

        let world = world.run(100);
        assert_eq!(world.told("web"), Some((0, 30)));
        assert_eq!(answers(&world), [(2, RehearsalEnd::Finished, true)]);
        assert_eq!(world.endings(), [(2, Outcome::Drained)]);
        let (_, report) = world.reports().next().unwrap();
        assert_eq!((report.kind, report.rehearsal), (kind, true));
        assert_eq!(report.origin.started_by.as_deref(), Some("ada"));
        assert_eq!(
            acted!(
                world,
                Action::SetInhibitors(_) | Action::FindHooks | Action::CallHook { .. }
            ),
            NEVER
        );
        assert_given_back(&world);
        assert_eq!(world.requests_since(3), 0);
    }
}

#[test]
fn budget_is_overridden_only_when_asked_and_by_the_next_real_notice() {
    let world = blocked().at(0, rehearse_spot()).at(200, spot(320)).run(199);
    assert_eq!(world.endings(), [(85, Outcome::Incomplete)]);
    assert_eq!(world.told("db"), None);
    assert_given_back(&world);
    assert_eq!(world.run(400).told("db"), Some((285, 30)));

    let world = blocked().at(0, rehearse(NoticeKind::Spot, true)).run(200);
    assert_eq!(world.told("db"), Some((85, 30)));
    assert_given_back(&world);
}

#[test]
fn notice_with_no_deadline_has_max_wait() {
    let machine = blocked().rules(|rules| rules.max_wait = secs(100));
    let world = machine
        .at(0, rehearse(NoticeKind::Maintenance, false))
        .run(200);
    assert_eq!(world.endings(), [(65, Outcome::Incomplete)]);
    assert_given_back(&world);
}

#[test]
fn work_that_cannot_move_is_left_and_named() {
    let pods = [
        pod("job").of_job(Activity::Working),
        pod("bare").bare(),
        pod("web"),
    ];
    let world = machine(pods)
        .at(0, rehearse(NoticeKind::Spot, true))
        .run(200);
    assert_eq!(world.endings(), [(2, Outcome::Drained)]);
    for name in ["job", "bare"] {
        assert_eq!(
            (world.told(name), world.state_of(name)),
            (None, Some(PodState::Left))
        );
    }
}

#[test]
fn deadline_ends_no_work_that_cannot_move() {
    let pods = [
        pod("job").of_job(Activity::Working),
        pod("bare").bare(),
        pod("db").blocked().grace(1),
    ];
    let world = machine(pods)
        .at(0, rehearse(NoticeKind::Spot, true))
        .run(200);
    assert_eq!(world.told("db"), Some((114, 1)));
    assert_eq!((world.told("job"), world.told("bare")), (None, None));
}

#[test]
fn claim_of_queue_mode_ends_it() {
    let mut engine = NodeEngine::daemon(rules(), "boot", StoredState::default(), t(0), 0);
    let WorldEvent::Rehearse(request) = rehearse_spot() else {
        unreachable!()
    };
    engine.step(clock(0), [Event::Rehearse(request)]);
    let mut claimed = node(9);
    claimed
        .claims
        .insert("drainlock/claim.queue".into(), r#"{"version":1}"#.into());
    assert!(engine.is_rehearsing());
    engine.step(clock(1), [Event::Node(Ok(claimed))]);
    assert!(!engine.is_rehearsing());
}

#[test]
fn real_notice_takes_over_with_its_own_deadline_and_no_uncordon() {
    for (real, is_shutdown) in [(spot(140), false), (POWER_KEY, true)] {
        let world = blocked().at(0, rehearse_spot()).at(20, real);
        let world = world.at(30, WorldEvent::Rehearse(None)).run(50);
        assert_eq!(answers(&world), [(20, RehearsalEnd::TakenOver, false)]);
        let claim = world.node().claim(Role::Daemon).unwrap();
        assert!(claim.cordoned && !claim.rehearsal);

        let world = world.run(108);
        assert_eq!(world.told("db"), Some((105, 30)));
        assert_eq!(world.unlocked().is_some(), is_shutdown);
        assert_eq!(said!(world, Record::Restored { .. }), NEVER);
        let marks: Vec<_> = world
            .reports()
            .map(|(_, it)| (it.rehearsal, it.outcome))
            .collect();
        assert_eq!(
            marks,
            [
                (true, Some(Outcome::Withdrawn)),
                (false, Some(Outcome::Drained))
            ]
        );
    }
    let world = blocked().at(0, rehearse_spot()).at(20, REBALANCE).run(200);
    assert_eq!(answers(&world), [(20, RehearsalEnd::TakenOver, true)]);
    assert!(!world.node().unschedulable);
}

#[test]
fn interruption_restart_boot_and_resume_all_give_the_node_back() {
    for end in [
        WorldEvent::Rehearse(None),
        RESTART,
        BOOT,
        WorldEvent::Resume,
    ] {
        let machine = blocked().at(0, rehearse(NoticeKind::Shutdown, true));
        let world = machine.at(20, end).run(22);
        assert_given_back(&world);
        let world = world.run(300);
        assert_eq!((world.told("db"), world.unlocked()), (None, None));
        let marks: Vec<_> = world
            .reports()
            .map(|(_, report)| report.rehearsal)
            .collect();
        assert_eq!(marks, [true]);
    }
}

#[test]
fn it_is_refused_beside_an_incident_or_another_and_for_an_ignored_kind() {
    let world = blocked()
        .at(0, maintenance())
        .at(5, rehearse_spot())
        .run(10);
    let open = RehearsalEnd::IncidentOpen(NoticeKind::Maintenance);
    assert_eq!(answers(&world), [(5, open, false)]);
    assert!(world.node().unschedulable && !world.engine().is_rehearsing());

    let second = rehearse(NoticeKind::Spot, true);
    let world = blocked().at(0, rehearse_spot()).at(5, second).run(200);
    assert_eq!(answers(&world)[0], (5, RehearsalEnd::AlreadyRunning, false));
    assert_eq!(world.told("db"), None);

    let ignoring = blocked().rules(|rules| rules.spot = NoticeAction::Ignore);
    let world = ignoring.at(0, rehearse_spot()).run(10);
    assert_eq!(
        answers(&world),
        [(0, RehearsalEnd::Ignored(NoticeKind::Spot), true)]
    );
}

#[test]
fn pause_observe_and_teardown_let_it_change_nothing() {
    let paused = RehearsalEnd::Paused(Pause::Requested.to_string());
    for (setting, end, outcome) in [
        (("paused", "true"), paused.clone(), Outcome::Withdrawn),
        (
            ("mode", "teardown"),
            RehearsalEnd::Teardown,
            Outcome::Withdrawn,
        ),
        (
            ("mode", "observe"),
            RehearsalEnd::Finished,
            Outcome::Observed,
        ),
    ] {
        let machine = machine([pod("web")]).at(0, fleet(&[setting]));
        let world = machine.at(1, rehearse_spot()).at(50, fleet(&[])).run(200);
        assert_eq!(answers(&world), [(1, end, true)]);
        assert_eq!(world.endings(), [(1, outcome)]);
        assert_eq!(
            acted!(world, Action::PatchNode(_) | Action::Evict { .. }),
            NEVER
        );
    }
    let machine = blocked().at(0, rehearse(NoticeKind::Spot, true));
    let world = machine.at(20, fleet(&[("paused", "true")])).run(200);
    assert_eq!(
        (answers(&world), world.told("db")),
        (vec![(20, paused, true)], None)
    );
    assert_given_back(&world);
}

#[test]
fn lesser_actions_and_a_missing_node_end_at_once() {
    let with = |action| machine([pod("web")]).rules(|rules| rules.rebalance = action);
    let no_kubeconfig = |machine: &mut Machine| machine.absent = Some(ApiError::NoKubeconfig);
    for (machine, outcome) in [
        (with(NoticeAction::Notify), Outcome::Notified),
        (with(NoticeAction::Cordon), Outcome::Cordoned),
        (
            with(NoticeAction::Drain).with(no_kubeconfig),
            Outcome::NoNode,
        ),
    ] {
        let world = machine.at(0, rehearse(NoticeKind::Rebalance, false)).run(5);
        assert_eq!(world.endings(), [(0, outcome)]);
        assert!(matches!(
            answers(&world)[..],
            [(_, RehearsalEnd::Finished, true)]
        ));
        assert_given_back(&world);
    }
}

#[test]
fn answer_does_not_wait_for_ever_for_the_restore_which_goes_on() {
    let machine = blocked().at(0, rehearse_spot()).at(10, api_silent(200));
    let world = machine.at(20, WorldEvent::Rehearse(None)).run(400);
    assert_eq!(answers(&world), [(95, RehearsalEnd::Interrupted, false)]);
    assert_given_back(&world);
}
