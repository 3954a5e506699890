//! `observe` and `teardown`, from each place that can set them.

use super::*;

fn set_in_each_place(mode: Mode, pods: impl Fn() -> Vec<Workload>) -> [Machine; 3] {
    [
        machine(pods()).rules(|rules| rules.mode = mode),
        machine(pods()).label(Mode::LABEL, mode.name()),
        machine(pods()).at(0, fleet(&[("mode", mode.name())])),
    ]
}

#[test]
fn observe_reports_changes_nothing_and_completes_the_hook() {
    for machine in set_in_each_place(Mode::Observe, || {
        vec![pod("web"), pod("logs").of_daemon_set()]
    }) {
        let world = machine.hook("drainlock", 300).at(0, TERMINATE).run(60);
        assert_eq!(
            acted!(
                world,
                Action::PatchNode(_) | Action::Evict { .. } | Action::Delete { .. }
            ),
            NEVER
        );
        assert_eq!(said!(world, Record::WouldEvict(_)), [0]);
        assert_eq!(
            (world.endings(), world.completed()),
            (vec![(0, Outcome::Observed)], Some(0))
        );
        assert_eq!(world.unlocked(), Some(5));
    }
}

#[test]
fn observe_ends_a_drain_in_progress() {
    for stop in [
        WorldEvent::ModeLabel(" Observe"),
        fleet(&[("mode", "observe")]),
    ] {
        let world = machine([pod("web").blocked()])
            .at(0, POWER_KEY)
            .at(10, stop)
            .run(200);
        assert_eq!(
            (world.endings(), world.unlocked()),
            (vec![(10, Outcome::Observed)], Some(10))
        );
        assert_eq!(world.told("web"), None);
    }
}

#[test]
fn observe_wins_over_teardown() {
    let machine = machine([pod("web")])
        .label(Mode::LABEL, "observe")
        .at(0, fleet(&[("mode", "teardown")]));
    let world = machine.at(0, spot(120)).run(200);
    assert_eq!(
        said!(
            world,
            Record::ModeApplies {
                mode: Mode::Observe,
                set_by: "the Node's label"
            }
        ),
        [0]
    );
    assert_eq!(world.told("web"), None);
}

#[test]
fn notice_that_came_under_observe_is_drained_as_soon_as_that_is_lifted() {
    // The seed decides whether the pods, the Node or the fleet is heard of first.
    for seed in 0..20 {
        let by_label = machine([pod("web")])
            .label(Mode::LABEL, "observe")
            .at(10, WorldEvent::ModeLabel("enforce"));
        let by_fleet = machine([pod("web")])
            .at(0, fleet(&[("mode", "observe")]))
            .at(5, RESTART)
            .at(10, fleet(&[]));
        for machine in [by_label, by_fleet] {
            let world = World::new([machine.at(0, spot(120))], seed).run(60);
            assert_eq!(
                world.endings(),
                [(0, Outcome::Observed), (12, Outcome::Drained)]
            );
        }
    }
}

#[test]
fn observe_in_mid_drain_keeps_the_hook_until_the_pods_have_gone() {
    let stopped = || {
        machine([pod("web").blocked()])
            .rules(|rules| rules.max_wait = secs(100))
            .hook("drainlock", 60)
            .at(0, TERMINATE)
            .at(10, WorldEvent::ModeLabel("observe"))
            .at(20, RESTART)
    };
    let world = stopped().at(500, WorldEvent::Finish("web".into())).run(600);
    assert_eq!((world.told("web"), world.completed()), (None, Some(500)));

    let world = stopped().at(500, WorldEvent::ModeLabel("enforce")).run(700);
    assert_eq!(world.told("web"), Some((565, 30)));
    assert_eq!(world.completed(), Some(567));

    // No time is left to take the drain up again, so nothing is gained by keeping the hook.
    let too_late = stopped().at(30, spot(50));
    let world = too_late.at(500, WorldEvent::ModeLabel("enforce")).run(700);
    assert_eq!(world.completed(), Some(500));
}

#[test]
fn teardown_skips_budgets_slots_and_volumes_but_keeps_the_grace() {
    for machine in set_in_each_place(Mode::Teardown, || {
        vec![pod("db").blocked().grace(90).volume("data", 999)]
    }) {
        let world = machine.at(0, maintenance()).run(60);
        assert_eq!(
            (world.told("db"), world.endings()),
            (Some((0, 90)), vec![(2, Outcome::Drained)])
        );
    }
    let limited = fleet(&[("mode", "teardown"), ("max-concurrent", "1")]);
    let world = machine([pod("web")])
        .at(0, limited)
        .at(0, maintenance())
        .run(60);
    assert_eq!(acted!(world, Action::ReadSlots), NEVER);
}

#[test]
fn mistyped_mode_is_named_and_keeps_no_spot_node_from_draining() {
    let machine = machine([pod("web")])
        .label(Mode::LABEL, "obsrve")
        .at(0, fleet(&[("mode", "off")]));
    let world = machine.at(0, spot(120)).run(60);
    assert!(world.warned_of("drainlock/mode=obsrve") && world.warned_of("`mode: off`"));
    assert_eq!(world.endings(), [(2, Outcome::Drained)]);
}

#[test]
fn observe_names_the_pods_only_of_a_drain_that_would_begin() {
    let cordon = machine([pod("web")]).rules(|rules| {
        rules.mode = Mode::Observe;
        rules.spot = NoticeAction::Cordon;
    });
    assert_eq!(
        said!(cordon.at(0, spot(120)).run(20), Record::WouldEvict(_)),
        NEVER
    );
}

#[test]
fn mode_that_is_set_twice_is_put_down_to_the_nearest_place() {
    let node = machine([]).label(Mode::LABEL, "observe").node;
    let fleet = FleetConfig {
        mode: Some(Mode::Observe),
        ..FleetConfig::default()
    };
    for (settings, source) in [
        (Mode::Observe, ModeSource::Settings),
        (Mode::Enforce, ModeSource::NodeLabel),
    ] {
        assert_eq!(
            ModeInForce::of(settings, Some(&node), Some(&fleet)),
            ModeInForce {
                mode: Mode::Observe,
                source
            }
        );
    }
}

#[test]
fn unread_fleet_is_waited_for_until_it_is_known_but_two_seconds_on_spot_and_shutdown() {
    for (notice, goes_on) in [
        (maintenance(), false),
        (REBALANCE, false),
        (manual(NoticeAction::Drain, Some(60)), false),
        (spot(120), true),
        (POWER_KEY, true),
    ] {
        let mut engine = NodeEngine::manual(
            Rules {
                rebalance: NoticeAction::Drain,
                ..rules()
            },
            "boot",
            t(0),
            0,
        );
        engine.step(clock(0), [observation(notice)]);
        // The wait counts from the API server's first answer, not from the notice.
        let cordons = |step: NodeStep| patch_in(&step).is_some();
        assert!(!cordons(engine.step(
            clock(6),
            [
                Event::Node(Ok(node(1))),
                Event::Fleet(Err(ApiError::Unavailable("busy".into())))
            ]
        )));
        assert!(!cordons(engine.step(clock(7), [])));
        assert_eq!(cordons(engine.step(clock(8), [])), goes_on);
        assert_eq!(cordons(engine.step(clock(9), [no_fleet()])), !goes_on);
    }
}
