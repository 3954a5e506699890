use super::*;

#[test]
fn ordinary_workloads_have_no_risk() {
    let scratch = EmptyDir {
        name: "tmp".into(),
        on_disk: true,
    };
    let cases = [
        web(&["a"]),
        web(&["a", "a"]),
        web(&["a", "b"]).without_controller().max_unavailable(1),
        web(&["a", "b"]).pods(|pod| pod.work.empty_dirs = vec![scratch.clone()]),
        web(&["a", "joined-since"]).without_controller(),
        web(&["a"])
            .without_controller()
            .pods(|pod| pod.terminating = Some(secs(30))),
        web(&["a"])
            .without_controller()
            .with(|it| it.rules.skip_pods = selector("app=web")),
        web(&["a"])
            .without_controller()
            .with(|it| it.cause = DrainCause::Manual),
        cluster()
            .add("Deployment", "operator", &["a"])
            .without_controller(),
        cluster()
            .add("DaemonSet", "web", &["a"])
            .served("web")
            .min_available(1),
        cluster()
            .add("Job", "done", &["a"])
            .pods(|pod| pod.finished = true),
        cluster()
            .add("Job", "retried", &["a"])
            .pods(|pod| pod.work.safe_to_evict = Some(true)),
        cluster()
            .add("Job", "left", &["a"])
            .with(|it| it.cause = DrainCause::Rebalance),
    ];
    for (number, case) in cases.into_iter().enumerate() {
        assert_eq!(case.risks(), [], "case {number}");
    }
}

#[test]
fn pods_on_one_node_are_a_risk_for_whatever_keeps_the_surge_from_them() {
    let lone = || web(&["a"]);
    let lease = |has_holder, renewed| {
        let renewed = Some(date(renewed));
        lone().with(|it| {
            it.lease = Ok(ControllerLease {
                has_holder,
                renewed,
            })
        })
    };
    let on_hash = Policy::Network(NamedSelector {
        name: "old".into(),
        selector: LabelSelector {
            match_labels: labels(&[(HASH_LABEL, RELEASED_HASH)]),
            ..LabelSelector::default()
        },
    });
    for (case, why) in [
        (lone().without_controller(), NoSurge::NoController),
        (lease(false, 0), NoSurge::NoController),
        (lease(true, -61), NoSurge::NoController),
        (
            lone().with(|it| it.rules.surge = SurgeMode::Off),
            NoSurge::TurnedOff,
        ),
        (
            lone().nodes(|it| it.labels = labels(&[(Mode::LABEL, "teardown")])),
            NoSurge::Teardown,
        ),
        (lone().pods(|pod| pod.grace = secs(114)), NoSurge::NoTime),
        (
            lone()
                .without_controller()
                .with(|it| it.workloads[0].spec.recreates = true),
            NoSurge::Prevented(Obstacle::Recreate),
        ),
        (
            lone().on_volume(vec![], false),
            NoSurge::Prevented(Obstacle::Pvc("data".into())),
        ),
        (
            lone().with(|it| it.policies.push(on_hash)),
            NoSurge::Prevented(Obstacle::SelectsOnHash("NetworkPolicy old".into())),
        ),
        (
            lone().pods(|pod| pod.surge.annotation = Some("yes".into())),
            NoSurge::Mistyped("yes".into()),
        ),
        (
            cluster().add("StatefulSet", "db", &["a"]).served("db"),
            NoSurge::NotADeployment,
        ),
    ] {
        assert_eq!(case.risks(), [alone(why)]);
    }
    let waited_for = lone().pods(|pod| pod.undisturbed_until = Some(date(9999)));
    assert_eq!(
        waited_for.risks()[0],
        alone(NoSurge::LeftToFinish(Immovable::DoNotDisrupt))
    );
    let one_is_not_ready = web(&["a", "b"]).with(|it| it.pods[1].pod.ready = false);
    assert_eq!(
        one_is_not_ready.without_controller().ids(),
        [RiskId::SingleNode]
    );
    let why = NoSurge::NotNeeded(crate::engine::surge::Unneeded::NoService);
    let workers = cluster().add("Deployment", "workers", &["a", "a"]);
    assert_eq!(workers.risks(), [Risk::SingleNode { ready: 2, why }]);
}

#[test]
fn closed_budget_is_a_risk_unless_a_surge_opens_it() {
    let spread = || web(&["a", "b"]);
    let closed = |why| Risk::BudgetNeverOpens {
        budget: "budget-1".into(),
        why,
    };
    let no_controller = [closed(Some(NoSurge::NoController))];
    assert_eq!(spread().max_unavailable(0).risks(), []);
    assert_eq!(
        spread().max_unavailable(0).without_controller().risks(),
        no_controller
    );
    assert_eq!(
        spread().min_available(2).without_controller().risks(),
        no_controller
    );
    assert_eq!(spread().min_available(1).without_controller().risks(), []);
    assert_eq!(spread().min_available(3).risks(), [closed(None)]);

    let shared = spread()
        .add("Deployment", "other", &["a", "b"])
        .min_available(3);
    assert_eq!(shared.without_controller().risks(), []);
    let rolling = web(&["a", "b", "c"]).min_available(2).with(|it| {
        it.workloads[0].spec.replicas = Some(2);
        it.pods[2].pod.ready = false;
    });
    assert_eq!(rolling.risks(), []);
}

#[test]
fn budget_for_one_of_several_pods_or_for_no_replicas_never_opens() {
    let primary = cluster().add("Cluster", "db", &["a", "b", "c"]);
    let primary = primary
        .with(|it| it.pods[1].pod.labels = labels(&[("app", "web")]))
        .budget(|it| {
            it.min_available = Some(PodCount::Pods(1));
            it.expected_pods = 1;
        });
    let findings = &primary.assess().workloads[0].findings;
    assert_eq!(findings[0].risk.id(), RiskId::BudgetNeverOpens);
    assert_eq!(findings[0].pods, ["db-1"]);

    let unscaled = cluster().add("Cluster", "web", &["a", "b"]).budget(|it| {
        it.max_unavailable = Some(PodCount::Pods(1));
        it.expected_pods = 0;
    });
    assert_eq!(
        unscaled.risks(),
        [Risk::BudgetCountsNoPods("budget-0".into())]
    );
}

#[test]
fn two_budgets_on_a_pod_are_found_however_each_selects_it() {
    let by = |operator: &str, values: &[&str]| LabelSelector {
        match_expressions: vec![LabelExpression {
            key: "app".into(),
            operator: operator.into(),
            values: values.iter().map(|it| it.to_string()).collect(),
        }],
        ..LabelSelector::default()
    };
    for (second, overlaps) in [
        (of_app("web"), true),
        (LabelSelector::default(), true),
        (by("In", &["db", "web", "web"]), true),
        (by("NotIn", &["db"]), true),
        (by("NotIn", &["web"]), false),
        (of_app("db"), false),
    ] {
        let risks = web(&["a", "b"])
            .max_unavailable(1)
            .budget(|it| it.selector = second)
            .risks();
        let both = Risk::OverlappingBudgets(vec!["budget-1".into(), "budget-2".into()]);
        assert_eq!(risks, Vec::from_iter(overlaps.then_some(both)));
    }
}

#[test]
fn surged_pod_needs_a_budget_where_another_drainer_may_come_first() {
    for (label, drainer) in [
        ("karpenter.sh/nodepool", Drainer::Karpenter),
        ("eks.amazonaws.com/nodegroup", Drainer::ManagedNodeGroup),
    ] {
        let on = |nodes| web(nodes).nodes(|it| it.labels = labels(&[(label, "x")]));
        assert_eq!(on(&["a"]).risks(), [Risk::NoBudget(drainer)]);
        assert_eq!(
            on(&["a"]).max_unavailable(1).risks(),
            [Risk::NoBudget(drainer)]
        );
        assert_eq!(on(&["a"]).min_available(1).risks(), []);
        assert_eq!(on(&["a", "b"]).risks(), []);
    }
}

#[test]
fn grace_is_too_long_where_the_drain_would_cut_it() {
    let asking = |seconds| web(&["a", "b"]).pods(|pod| pod.grace = secs(seconds));
    let cut = |asked, given| Risk::GraceTooLong {
        asked: secs(asked),
        given: secs(given),
    };
    assert_eq!(asking(115).risks(), []);
    assert_eq!(asking(600).risks(), [cut(600, 115)]);
    assert_eq!(
        asking(600)
            .with(|it| it.rules.pod_grace = Some(secs(60)))
            .risks(),
        []
    );
    let beside_storage = asking(110).add("Deployment", "storage", &["a"]);
    let beside_storage = beside_storage.with(|it| it.pods[2].pod.priority = 1_000_000_000);
    assert_eq!(beside_storage.risks(), [cut(110, 100)]);
}

#[test]
fn jobs_bare_pods_and_local_data_are_lost() {
    let job = || cluster().add("Job", "report", &["a"]);
    let stopped = |after| Risk::UnfinishedWork {
        why: Immovable::Job,
        after,
    };
    assert_eq!(job().risks(), [stopped(None)]);
    assert_eq!(
        job().with(|it| it.cause = DrainCause::Planned).risks(),
        [stopped(Some(secs(85)))]
    );
    let bare = || cluster().add("Pod", "debug", &["a"]).served("debug");
    assert_eq!(bare().risks(), [Risk::BarePod]);
    let careful = bare().pods(|pod| pod.work.safe_to_evict = Some(false));
    assert_eq!(careful.ids(), [RiskId::BarePod, RiskId::UnfinishedWork]);

    let db = || cluster().add("StatefulSet", "db", &["a", "b"]);
    let lost = |volume: &str| [Risk::LocalData(vec![volume.into()])];
    let on_empty_dir = db().pods(|it| it.work = pod("db").on_empty_dir().pod.work);
    assert_eq!(on_empty_dir.risks(), lost("emptyDir data"));
    assert_eq!(
        db().details(|it| it.host_data = vec!["data".into()])
            .risks(),
        lost("hostPath data")
    );
    assert_eq!(
        db().on_volume(vec![], true).risks(),
        lost("PersistentVolumeClaim data")
    );
}

#[test]
fn only_a_service_with_proxies_needs_a_probe_and_a_pause() {
    let plain = || {
        let unpaused = web(&["a", "b"]).pods(|pod| pod.has_pre_stop = false);
        unpaused.details(|it| it.has_readiness_check = false)
    };
    assert_eq!(plain().ids(), [RiskId::NoReadinessProbe, RiskId::NoPreStop]);
    assert_eq!(plain().with(|it| it.policies.clear()).ids(), []);
    let headless = plain().with(|it| {
        if let Policy::Service { is_headless, .. } = &mut it.policies[0] {
            *is_headless = true;
        }
    });
    assert_eq!(headless.ids(), []);
}
