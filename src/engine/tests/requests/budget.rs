//! The request budget: its ceilings, and the order in which it runs out.

use super::*;

/// How many requests the class may send at second 0.
fn burst(budget: &RequestBudget, class: RequestClass) -> usize {
    (0..)
        .take_while(|_| budget.take(t(0), class, 1).is_ok())
        .count()
}

#[test]
fn each_class_leaves_part_of_the_burst_to_those_before_it() {
    let budget = RequestBudget::for_many_nodes();
    let classes = [
        RequestClass::Report,
        RequestClass::Retry,
        RequestClass::FirstEviction,
        RequestClass::Control,
        RequestClass::Due,
    ];
    assert_eq!(
        classes.map(|class| burst(&budget, class)),
        [50, 50, 20, 15, 15]
    );
    assert_eq!(burst(&budget, RequestClass::AutoScaling), 100);
}

#[test]
fn deletions_that_are_due_get_the_whole_rate() {
    let budget = RequestBudget::for_many_nodes();
    burst(&budget, RequestClass::Due);
    let mut sent = [0, 0];
    for now in (1..=1000).map(|elapsed| t(0) + millis(elapsed)) {
        for (sent, class) in sent
            .iter_mut()
            .zip([RequestClass::FirstEviction, RequestClass::Due])
        {
            *sent += usize::from(budget.take(now, class, 1).is_ok());
        }
    }
    assert_eq!(sent, [0, 333]);
}

#[test]
fn first_evictions_of_a_full_node_go_at_once_and_those_of_a_huge_one_within_three_seconds() {
    let budget = RequestBudget::for_one_node();
    let mut sent = burst(&budget, RequestClass::FirstEviction);
    assert!(sent >= 110 + 10);
    for now in (1..=3000).map(|elapsed| t(0) + millis(elapsed)) {
        sent += usize::from(budget.take(now, RequestClass::FirstEviction, 1).is_ok());
    }
    assert!(sent >= 1100 + 10, "{sent}");
}

#[test]
fn nodes_that_share_a_budget_have_all_their_pods_told_in_time_within_its_ceiling() {
    let node = || {
        machine((0..10).map(|n| pod(&format!("web-{n}")).blocked().grace(2)))
            .role(Role::Queue)
            .at(0, spot(120))
    };
    let mut world = World::new((0..60).map(|_| node()), 0);
    world.shared.budget = Some(RequestBudget::for_many_nodes());
    world.shared.traced = false;
    let world = world.run(130);
    let mut pods = world.machines.iter().flat_map(|machine| &machine.pods);
    assert!(pods.all(|it| it.told.is_some_and(|(at, _)| (t(98)..t(114)).contains(&at))));
    let sent = acted!(world, Action::Evict { .. } | Action::PatchNode(_));
    assert!((0..130).all(|second| sent.iter().filter(|at| **at == second).count() <= 500));
}
