use super::*;

#[test]
fn with_no_controller_nothing_is_offered_and_a_silent_one_costs_two_seconds() {
    let without = drained(Installed::Nothing, [web()]).run();
    assert_eq!(without.told("web-1"), Some((10, 30)));
    assert!(without.surges.is_empty());

    let silent = drained(Installed::SilentController, [web()]).run();
    assert_eq!(silent.told("web-1"), Some((12, 30)));
    assert_eq!(silent.node_patches, without.node_patches + 1);
}

#[test]
fn controller_is_not_taken_for_silent_while_the_offer_is_on_its_way() {
    let seen = on_spot([web()])
        .with(|it| it.throttles_after_cordon = Some(secs(8)))
        .run();
    // The replacement cannot be ready sooner.
    assert!(seen.asked["web-1"].0 >= t(28));
}

#[test]
fn controller_is_not_taken_for_silent_while_the_api_server_holds_up_its_answer() {
    let seen = on_spot([web()])
        .with(|it| it.throttles_after_offer = Some(secs(8)))
        .run();
    assert!(seen.asked["web-1"].0 >= t(28));
}

#[test]
fn silent_controller_is_given_up_though_the_node_cannot_be_read() {
    let seen = drained(Installed::SilentController, [web()])
        .with(|it| it.throttles_after_offer = Some(secs(60)))
        .run();
    assert_eq!(second(seen.asked["web-1"].0), 32);
}

#[test]
fn new_leader_carries_on_from_any_step() {
    // The first answer is on the Node within a quarter of a second.
    for after in (300..16_000).step_by(700) {
        let kill = (t(10) + millis(after), Scripted::KillLeader(secs(15)));
        let apps = [web(), stateful_set("db", &["a", "a"])];
        let seen = on_spot(apps).with(|it| it.script.push(kill)).run();
        assert!(seen.dark.is_empty(), "killed after {after} ms");
        assert_eq!(seen.surges["web-1"].result, SurgeResult::Replaced);
    }
}

#[test]
fn controller_that_dies_for_good_costs_no_grace() {
    let seen = on_spot([web()])
        .at(11, Scripted::KillLeader(secs(1000)))
        .run();
    assert_eq!(seen.told("web-1"), Some((93, 30)));
}

#[test]
fn new_leader_undoes_a_release_whose_notice_was_withdrawn_meanwhile() {
    let seen = drained(Installed::Controller, [web()])
        .at(11, Scripted::KillLeader(secs(15)))
        .at(12, Scripted::Withdraw("a"))
        .run();
    assert!(seen.was_undone("web-1") && seen.dark.is_empty());
}

#[test]
fn daemon_that_restarts_keeps_its_offer_and_its_timeout() {
    let slow = web().with(|it| it.starts_in = secs(400));
    let seen = drained(Installed::Controller, [slow])
        .at(100, Scripted::RestartDaemon("a"))
        .run();
    assert!(!seen.was_undone("web-1"));
    assert_eq!(seen.told("web-1"), Some((310, 30)));
}

#[test]
fn released_pod_that_cannot_be_evicted_is_given_back_when_it_expires() {
    let seen = drained(
        Installed::Controller,
        [web().under(Some(PodCount::Pods(5)), None)],
    )
    .run();
    assert!(seen.was_undone("web-1") && seen.dark.is_empty());
}

#[test]
fn leader_hands_over_when_its_own_node_is_claimed() {
    let seen = on_spot([web()]).at(50, Scripted::Spot("c")).run();
    assert_eq!(
        seen.handed_over.into_iter().map(second).collect::<Vec<_>>(),
        [50]
    );
}

#[test]
fn controllers_own_pods_are_evicted_last() {
    let own = pod("controller").with(|pod| {
        let labels = [
            ("app.kubernetes.io/name", "drainlock"),
            ("app.kubernetes.io/component", "controller"),
        ];
        pod.labels = labels.map(|(key, value)| (key.into(), value.into())).into();
    });
    let world = machine([own, pod("web").takes(7)])
        .at(0, maintenance())
        .run(60);
    assert_eq!(world.told("controller"), Some((7, 30)));
}
