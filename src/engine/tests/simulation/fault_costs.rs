//! What one fault costs a drain, against the same drain without it. The promises allow a pod to be
//! told as late as its last safe moment, so they miss a drain that a fault has only slowed down.

use std::time::Duration;

use super::harness::{Timeline, Verdict, check_histories, ensure, pick, span};
use crate::engine::tests::*;

/// The longest pause before a retry or a new list, with its jitter.
const PAUSE: Duration = secs(5);
/// To read the Node again, cordon it, list the pods, and get back from one eviction in flight to all.
const ROUND_TRIPS_TO_RECOVER: u32 = 8;
/// Evictions that are slow go 16 a second.
const PER_SLOW_EVICTION: Duration = millis(63);
const END: u64 = 200;

/// A spot notice for pods that nothing blocks.
struct Drain {
    pods: u32,
    round_trip: Duration,
    seed: u64,
}

impl Drain {
    /// When the last pod is told to stop.
    fn play(&self, fault: Option<(u64, WorldEvent)>, timeline: Timeline) -> Result<Moment, String> {
        let mut machine =
            machine((0..self.pods).map(|n| pod(&format!("web-{n}")))).at(0, spot(120));
        if let Some((second, outage)) = fault {
            machine = machine.at(second, outage);
        }
        let mut world = World::new([machine], self.seed);
        world.shared.latency = self.round_trip / 2;
        world.shared.service_time = millis(2);
        world.shared.traced = timeline.shown;
        let world = world.run(END);
        if timeline.shown {
            println!("{}", world.timeline());
        }
        let mut pods = world.machines[0].pods.iter();
        pods.try_fold(Moment::BOOT, |last, it| match it.told {
            Some((at, _)) => Ok(last.max(at)),
            None => Err(format!("{} is never told", it.pod.id)),
        })
    }
}

fn history(seed: u64, timeline: Timeline) -> Verdict {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let drain = Drain {
        pods: rng.u32(1..=110),
        round_trip: millis(pick(rng, &[4, 40, 300, 900])),
        seed,
    };
    let undisturbed = drain.play(None, timeline)?;

    let faults = [
        Fault::Refused,
        Fault::Throttled,
        Fault::Silent,
        Fault::Dropped,
        Fault::Lost,
        Fault::Late,
        Fault::SlowWebhook,
    ];
    let fault = pick(rng, &faults);
    let brief = span(rng, 1..=4);
    let (lasts, unavoidable) = match fault {
        // It holds up the cordon, and then each eviction.
        Fault::SlowWebhook => (secs(END), WEBHOOK * 2 + PER_SLOW_EVICTION * drain.pods),
        Fault::Refused | Fault::Throttled => (brief, brief),
        _ => (brief, brief + DEAD_CONNECTION),
    };
    let outage = WorldEvent::Outage(Service::Kubernetes, fault, lasts);
    let begins = rng.u64(0..=second(undisturbed));
    let disturbed = drain.play(Some((begins, outage)), timeline)?;

    let cost = disturbed.since(undisturbed);
    let allowed = unavoidable + PAUSE + drain.round_trip * ROUND_TRIPS_TO_RECOVER;
    ensure!(
        cost <= allowed,
        "{fault:?} for {lasts:?} costs {cost:?}, where {allowed:?} would do"
    );
    Ok(())
}

#[test]
fn fault_costs_a_drain_little_more_than_its_own_time() {
    check_histories(50, history);
}
