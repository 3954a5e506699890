//! Work that cannot move: what each cause of a drain does with it.

use super::*;

fn job(name: &str) -> Workload {
    pod(name).of_job(Activity::Working)
}

fn on_rebalance(pods: impl IntoIterator<Item = Workload>) -> Machine {
    machine(pods)
        .rules(|rules| rules.rebalance = NoticeAction::Drain)
        .at(0, REBALANCE)
}

fn told_at(world: &World, name: &str) -> Option<u64> {
    world.told(name).map(|(at, _)| at)
}

#[test]
fn each_kind_of_pod_is_evicted_waited_for_left_or_refused_by_the_cause() {
    let undisturbed = |pod: &mut Pod| pod.undisturbed_until = Some(jiff::Timestamp::MAX);
    let p = || pod("p");
    let moves = ["evict"; 4];
    let finishes = ["evict", "wait", "leave", "wait"];
    let asks = ["wait", "wait", "leave", "wait"];
    let is_lost = ["evict", "evict", "leave", "refuse"];
    let rows = [
        (p(), moves),
        (job("p"), finishes),
        (p().of_job(Activity::Idle), moves),
        (p().of_job(Activity::Ended), moves),
        (job("p").safe_to_evict(true), moves),
        (p().unsafe_to_evict(), finishes),
        (p().safe_to_evict(false), moves),
        (p().with(undisturbed), asks),
        (p().labelled("batch"), asks),
        (job("p").safe_to_evict(true).with(undisturbed), asks),
        (p().bare(), is_lost),
        (p().bare().safe_to_evict(true), is_lost),
        (p().bare().safe_to_evict(false), finishes),
        (
            p().bare()
                .with(|pod| pod.work.is_released = true)
                .safe_to_evict(false),
            moves,
        ),
        (p().on_empty_dir(), is_lost),
        (p().on_empty_dir().safe_to_evict(false), is_lost),
        (p().on_empty_dir().safe_to_evict(true), moves),
        (p().on_empty_dir().labelled("batch"), asks),
        (
            p().on_empty_dir()
                .with(|pod| pod.work.has_lasting_storage = true),
            moves,
        ),
        (
            p().on_empty_dir()
                .with(|pod| pod.work.empty_dirs[0].on_disk = false),
            moves,
        ),
    ];
    for (row, (workload, expected)) in rows.into_iter().enumerate() {
        let notices = [
            spot(120),
            TERMINATE,
            REBALANCE,
            manual(NoticeAction::Drain, None),
        ];
        let seen = notices.map(|notice| {
            let machine = machine([workload.clone()])
                .hook("drainlock", 300)
                .rules(|rules| {
                    rules.rebalance = NoticeAction::Drain;
                    rules.wait_for_pods = selector("app=batch");
                });
            let world = machine.at(0, notice).run(30);
            let is_named =
                !said!(world, Record::LeftAlone { .. } | Record::Left(_, Some(_))).is_empty();
            match (told_at(&world, "p"), world.endings().first(), is_named) {
                (Some(0), Some((_, Outcome::Drained)), false) => "evict",
                (None, None, true) => "wait",
                (None, Some((0, Outcome::Drained)), true) => "leave",
                (None, Some((0, Outcome::Incomplete)), true) => "refuse",
                _ => "something else",
            }
        });
        assert_eq!(seen, expected, "row {row}");
    }
}

#[test]
fn flags_and_the_setting_let_such_pods_go() {
    let pods = [job("job"), pod("bare").bare(), pod("db").on_empty_dir()];
    let changes: [fn(&mut Rules); 3] = [
        |rules| rules.wait_for_jobs = false,
        |rules| rules.force = true,
        |rules| rules.delete_emptydir_data = true,
    ];
    for (change, goes) in changes.into_iter().zip(["job", "bare", "db"]) {
        let world = machine(pods.clone())
            .rules(change)
            .at(0, manual(NoticeAction::Drain, None))
            .run(30);
        for name in ["job", "bare", "db"] {
            assert_eq!(world.told(name).is_some(), name == goes, "{name}");
        }
    }
}

#[test]
fn job_under_a_hook_has_until_its_last_safe_moment_or_a_spot_notice() {
    let hooked = || {
        machine([job("job")])
            .hook("drainlock", 300)
            .at(0, TERMINATE)
    };
    let world = hooked().at(900, WorldEvent::Finish("job".into())).run(HOUR);
    assert_eq!((world.told("job"), world.completed()), (None, Some(900)));
    assert_eq!(hooked().run(2 * HOUR).told("job"), Some((3565, 30)));
    assert_eq!(
        hooked().at(50, spot(170)).run(HOUR).told("job"),
        Some((50, 30))
    );
}

#[test]
fn job_has_its_whole_grace_before_maintenance_and_is_not_forced_for_it() {
    let world = machine([job("slow").grace(300), job("guarded").blocked()])
        .at(0, maintenance())
        .run(HOUR);
    assert_eq!(
        (world.told("slow"), world.told("guarded")),
        (Some((895, 300)), None)
    );
}

#[test]
fn job_that_has_just_done_its_work_has_its_grace_to_stop_its_sidecars() {
    let mut engine = evicting(maintenance(), &[job("job")]);
    let ended = || Event::Pods(WatchEvent::Applied(pod("job").of_job(Activity::Ended).pod));
    let mut evicts_at = |second| {
        let actions = engine.step(clock(second), [ended()]).actions;
        actions
            .iter()
            .any(|action| matches!(action, Action::Evict { .. }))
    };
    assert_eq!([10, 44, 45].map(&mut evicts_at), [false, false, true]);
}

#[test]
fn pods_that_a_rebalance_left_are_drained_once_the_machine_is_going() {
    let storage = pod("storage").with(|pod| pod.priority = 1_000_000_000);
    let pods = [pod("web"), pod("bare").bare(), storage];
    for notice in [spot(220), maintenance(), POWER_KEY] {
        let world = on_rebalance(pods.clone())
            .at(50, RESTART)
            .at(100, notice)
            .run(200);
        let told = ["web", "bare", "storage"].map(|name| told_at(&world, name));
        assert_eq!(told, [Some(0), Some(100), Some(102)]);
        assert_eq!(
            world.endings(),
            [(2, Outcome::Drained), (104, Outcome::Drained)]
        );
    }
}

#[test]
fn late_pod_is_spared_like_any_other_though_it_tolerates_the_cordon() {
    let late = |workload: Workload| {
        machine([pod("web").takes(10)])
            .at(0, manual(NoticeAction::Drain, None))
            .at(5, arrive(workload.with(|pod| pod.tolerates_cordon = true)))
            .run(99)
    };
    let world = late(pod("late").bare());
    assert_eq!(
        (world.told("late"), world.endings()),
        (None, vec![(10, Outcome::Incomplete)])
    );
    let world = late(job("late"));
    assert_eq!((world.told("late"), world.endings()), (None, vec![]));
}

#[test]
fn node_with_only_jobs_left_gives_up_its_slot_at_once() {
    let pods = [
        vec![job("job"), pod("web").takes(10)],
        vec![job("job")],
        vec![pod("web")],
    ];
    let machines = pods.into_iter().zip(1..).map(|(pods, second)| {
        machine(pods)
            .at(0, fleet(&[("max-concurrent", "1")]))
            .at(second, maintenance())
    });
    let world = World::new(machines, 0).run(60);
    assert_eq!(world.machines[2].told("web"), Some((11, 30)));
    assert_eq!(said!(world, Record::LeftAlone { .. }), [1, 2]);
}

#[test]
fn what_an_eviction_costs_is_named_once() {
    let world = machine([pod("db").on_empty_dir().safe_to_evict(false).blocked()])
        .at(0, spot(120))
        .run(200);
    assert_eq!(said!(world, Record::EvictionCosts(..)), [0]);
    assert_eq!(
        world.reports().next().unwrap().1.pods[0].costs,
        [MOVED_REGARDLESS, "loses the data in emptyDir data"]
    );
}

#[test]
fn pod_that_was_waited_for_is_named_again_when_it_is_left() {
    let asks = pod("p").with(|pod| pod.undisturbed_until = Some(jiff::Timestamp::MAX));
    let withdrawn = WorldEvent::Observation(Observation::Maintenance(Vec::new()));
    let machine = machine([asks]).rules(|rules| rules.rebalance = NoticeAction::Drain);
    let world = machine
        .at(0, maintenance())
        .at(1, REBALANCE)
        .at(10, withdrawn)
        .run(20);
    assert_eq!(said!(world, Record::Left(_, Some(_))), [10]);
}

#[test]
fn pod_that_is_told_after_all_is_no_longer_said_to_be_waited_for() {
    let mut engine = evicting(maintenance(), &[pod("job").of_job(Activity::Working)]);
    for (version, mode) in [(8, "teardown"), (9, "enforce")] {
        let mut labelled = node(version);
        labelled.labels.insert(Mode::LABEL.into(), mode.into());
        engine.step(clock(1), [Event::Node(Ok(labelled))]);
    }
    assert_eq!(state(&engine), PodState::Waiting);
    let deleted = Event::Deleted {
        uid: "job".into(),
        result: Ok(DeleteResult::Begun),
    };
    engine.step(clock(2), [deleted]);
    let pods = engine.incident_status(clock(2)).unwrap().report.pods;
    assert_eq!(
        (pods[0].state, &pods[0].reason),
        (PodState::Stopping, &None)
    );
}
