//! What the tests against a real queue cannot wait for: hours, days, and every order of arrival.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::*;
use crate::engine::queue::desk::{Desk, Errand, Input, Member, Order};
use crate::engine::queue::{HookNews, News, What};
use crate::testing::sample_clock;

const HOUR: u64 = 3600;

fn news(sent: u64, what: What) -> News {
    News { instance: "i-1".into(), sent: clock(sent).wall, what }
}

fn engine(memory: Memory) -> Engine {
    Engine::queue(rules(), memory, false, clock(0).moment, 1)
}

fn stopping() -> What {
    What::Down { state: "stopping".into(), off: false }
}

fn reboot(start: u64, lasts: Option<u64>, over: bool) -> What {
    let (not_before, not_after) = (Some(clock(start).wall), lasts.map(|lasts| clock(start + lasts).wall));
    let (id, code, description) = ("arn".into(), "system-reboot".into(), String::new());
    What::Maintenance { event: Maintenance { id, code, description, not_before, not_after }, over }
}

fn hook(name: &str) -> HookNews {
    HookNews { group: "workers".into(), name: name.into(), to_warm_pool: false }
}

/// The kind of the incident that stands after the step.
fn after(engine: &mut Engine, seconds: u64, events: impl IntoIterator<Item = Event>) -> Option<Kind> {
    engine.step(clock(seconds), events);
    engine.incident().map(|(_, kind)| kind)
}

#[test]
fn the_latest_message_decides_in_whatever_order_they_come() {
    for (latest, other, expected) in [(stopping(), What::Back, Some(Kind::Shutdown)), (What::Back, stopping(), None)] {
        let messages = [news(0, latest.clone()), news(10, other), news(20, latest)];
        for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            let mut engine = engine(Memory::default());
            let twice = order.iter().chain(&order).map(|index| Event::News(messages[*index].clone()));
            assert_eq!(twice.map(|event| after(&mut engine, 30, [event])).last(), Some(expected), "{order:?}");
        }
    }
}

#[test]
fn a_stop_is_over_when_the_node_is_ready_again_though_no_message_says_so() {
    let mut engine = engine(Memory::default());
    after(&mut engine, 0, [Event::Ready(Some(Timestamp::UNIX_EPOCH)), Event::News(news(0, stopping()))]);
    assert_eq!(after(&mut engine, 30, [Event::Ready(Some(clock(30).wall))]), Some(Kind::Shutdown), "a flap");
    after(&mut engine, 40, [Event::Ready(None)]);
    assert_eq!(after(&mut engine, 9 * HOUR, []), Some(Kind::Shutdown));
    assert_eq!(after(&mut engine, 10 * HOUR, [Event::Ready(Some(clock(10 * HOUR).wall))]), None);
    assert_eq!(after(&mut engine, 10 * HOUR + 1, [Event::News(news(0, stopping()))]), None, "a duplicate");
}

#[test]
fn maintenance_is_over_after_the_reboot_or_at_its_end() {
    for (lasts, ready_since, over_at) in
        [(Some(2 * HOUR), 6 * HOUR, 6 * HOUR), (Some(2 * HOUR), 0, 7 * HOUR), (None, 0, 29 * HOUR)]
    {
        let mut engine = engine(Memory::default());
        assert_eq!(after(&mut engine, 0, [Event::News(news(0, reboot(5 * HOUR, lasts, false)))]), None);
        assert_eq!(after(&mut engine, over_at - 1, [Event::Ready(Some(clock(0).wall))]), Some(Kind::Maintenance));
        assert_eq!(after(&mut engine, over_at, [Event::Ready(Some(clock(ready_since).wall))]), None);
    }
}

#[test]
fn closed_maintenance_is_not_revived_by_its_earlier_message() {
    let mut engine = engine(Memory::default());
    after(&mut engine, 20, [Event::News(news(10, reboot(60, None, true)))]);
    assert_eq!(after(&mut engine, 21, [Event::News(news(0, reboot(60, None, false)))]), None);
}

#[test]
fn format_1_opens_whole_and_announces_nothing_again() {
    let stored: Value = include_str!("stored/queue-1.json").parse().unwrap();
    let mut engine = engine(serde_json::from_value(stored.clone()).unwrap());
    assert_eq!(engine.memory().portable().unwrap(), stored);
    assert_eq!(engine.group(), Some("workers"));

    let records = engine.step(sample_clock(), [Event::News(news(0, What::Terminating(hook("drainlock"))))]).records;
    assert!(!records.iter().any(|record| matches!(record, Record::Noticed { .. })), "{records:?}");
    assert_eq!(engine.incident(), Some((stored["incident"]["id"].as_str().unwrap(), Kind::Lifecycle)));
}

#[test]
fn only_a_standing_stop_whose_last_word_is_off_counts_as_off() {
    let stopped = || What::Down { state: "stopped".into(), off: true };
    let mut engine = engine(Memory::default());
    let messages =
        [(0, stopping()), (10, stopped()), (20, What::Back), (10, stopped()), (30, stopping()), (40, stopped())];
    let off = messages.map(|(sent, what)| {
        engine.step(clock(50), [Event::News(news(sent, what))]);
        engine.memory.tidings.as_ref().unwrap().is_off(&engine.memory.notices)
    });
    assert_eq!(off, [false, true, false, false, false, true]);
}

#[test]
fn a_warm_pool_works_with_no_message_but_its_terminate_hook() {
    let to_pool =
        |sent| Event::News(news(sent, What::Terminating(HookNews { to_warm_pool: true, ..hook("drainlock") })));
    let finished = || {
        let mut engine = engine(Memory::default());
        after(&mut engine, 0, [Event::Ready(Some(clock(0).wall)), to_pool(0)]);
        after(&mut engine, 1, [Event::Node(Err(Failure::NotFound)), Event::HooksFound(Ok(Vec::new()))]);
        assert!(engine.progress().settled);
        engine
    };
    assert_eq!(after(&mut finished(), HOUR, [Event::Ready(Some(clock(HOUR).wall))]), None);
    assert!(finished().step(clock(HOUR), [to_pool(HOUR)]).actions.contains(&Action::FindHooks));
    assert!(!finished().step(clock(HOUR), [to_pool(0)]).actions.contains(&Action::FindHooks));
}

#[test]
fn a_stop_waits_a_little_for_the_claim_of_a_daemon_that_protects_the_node() {
    for (protected, cordons_at) in [(false, 0), (true, 15)] {
        let protection = Some(Condition { protected, reason: String::new(), message: "boot b".into() });
        let node = Node { ready: true, boot_id: Some("b".into()), protection, ..Node::default() };
        let mut engine = engine(Memory::default());
        after(&mut engine, 0, [Event::News(news(0, stopping()))]);
        let seen = || {
            [Event::Node(Ok(node.clone())), Event::Fleet(Err(Failure::NotFound)), Event::Pods(Change::All(Vec::new()))]
        };
        let cordons = |seconds: &u64| {
            engine.step(clock(*seconds), seen()).actions.iter().any(|it| matches!(it, Action::PatchNode(_)))
        };
        assert_eq!((0..20).find(cordons), Some(cordons_at));
    }
}

fn desk_with(what: What) -> (Desk, Vec<Order>) {
    let mut desk = Desk::new(rules());
    let early = desk.step(clock(0), 1, [Input::Message { id: "m".into(), news: vec![news(0, what)] }], |_| None);
    assert!(early.actions.is_empty(), "nothing is decided before the Nodes are known");
    let orders = desk.step(clock(0), 1, [Input::Nodes(Change::All(Vec::<Member>::new()))], |_| None).actions;
    (desk, orders)
}

#[test]
fn a_launch_hook_whose_node_never_comes_is_dropped_uncompleted() {
    let (mut desk, orders) = desk_with(What::Launching(hook("drainlock")));
    assert!(orders.is_empty() && desk.step(clock(2 * HOUR - 1), 1, [], |_| None).actions.is_empty());
    assert!(matches!(desk.step(clock(2 * HOUR), 1, [], |_| None).actions[..], [Order::Delete(_)]));
}

#[test]
fn a_message_whose_hook_cannot_be_completed_is_retried_then_left_in_the_queue() {
    let (mut desk, orders) = desk_with(What::Terminating(hook("drainlock")));
    assert!(matches!(orders[..], [Order::Run { errand: Errand::CompleteIfTagged, .. }]));
    let failed = |why| [Input::Done { id: "m".into(), result: Err(why) }];

    let step = desk.step(clock(1), 1, failed(HookFailure::Unavailable("Throttling".into())), |_| None);
    assert!(
        step.actions.is_empty() && step.wake.is_some_and(|wake| wake.since(clock(1).moment) < Duration::from_secs(1))
    );
    assert!(matches!(desk.step(clock(2), 1, [], |_| None).actions[..], [Order::Run { .. }]));
    assert!(matches!(
        desk.step(clock(3), 1, failed(HookFailure::Denied("x")), |_| None).actions[..],
        [Order::Release(_)]
    ));
}

#[test]
fn anothers_hook_is_never_touched() {
    for what in [What::Terminating(hook("theirs")), What::Launching(hook("theirs"))] {
        assert!(matches!(desk_with(what).1[..], [Order::Delete(_)]));
    }
}
