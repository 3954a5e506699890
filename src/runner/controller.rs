//! `drainlock controller`: the loop of one replica, and its part in the election.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};

use super::recorder;
use super::surge_executor::SurgeExecutor;
use crate::cluster::{Cluster, FLEET, Lease};
use crate::engine::history::RecorderEvent;
use crate::engine::objects::WatchEvent;
use crate::engine::protection::FleetCoverage;
use crate::engine::surge::{ControllerEvent, SurgeAction, SurgeController, SurgeEvent};
use crate::engine::{millis, secs};
use crate::host::clock;
use crate::log;
use crate::report::surge::SurgeReporter;
use crate::report::{Metrics, Sinks, messages};
use crate::util::env::variable;
use crate::util::sync::lock;

/// After a hand-over, how long a standby has to take the Lease before this replica takes it back.
const STANDBY_TAKES_OVER: Duration = secs(1);
/// A step goes over every followed workload. Resting so many times as long lets thousands of events
/// share steps, and leaves the thread to the Lease and the watches.
const REST_PER_STEP: u32 = 4;
const LONGEST_REST: Duration = millis(50);

/// Never returns. A replica that loses the Lease stands by, with nothing of its time as leader.
pub async fn run(sinks: &Sinks, cluster: &Cluster, lease: &mut Lease) {
    let (leads, leading) = watch::channel(false);
    let hand_over = Notify::new();
    let (to_surge, surge_events) = mpsc::unbounded_channel();
    let (to_recorder, recorder_events) = mpsc::unbounded_channel();
    tokio::spawn(follow_cluster(
        cluster.clone(),
        sinks.metrics.clone(),
        to_surge.clone(),
        to_recorder.clone(),
    ));
    tokio::join!(
        contend(lease, &leads, &hand_over, &sinks.metrics),
        work(
            sinks,
            cluster,
            leading.clone(),
            &hand_over,
            to_surge,
            surge_events
        ),
        recorder::run(sinks, cluster, leading, to_recorder, recorder_events),
    );
}

async fn contend(
    lease: &mut Lease,
    leads: &watch::Sender<bool>,
    hand_over: &Notify,
    metrics: &Metrics,
) {
    loop {
        let warning = metrics.warning("lease", "the Lease");
        let successor = tokio::select! {
            successor = lease.hold(leads, warning) => Some(successor),
            () = hand_over.notified() => None,
        };
        leads.send_replace(false);
        if successor.is_none() {
            log::notice("handing over, as this replica's node is being drained".into());
            lease.resign().await;
            tokio::time::sleep(STANDBY_TAKES_OVER).await;
        }
        lease.start_afresh();
    }
}

async fn work(
    sinks: &Sinks,
    cluster: &Cluster,
    mut leading: watch::Receiver<bool>,
    hand_over: &Notify,
    sender: mpsc::UnboundedSender<ControllerEvent>,
    mut receiver: mpsc::UnboundedReceiver<ControllerEvent>,
) {
    let tell = move |event| drop(sender.send(ControllerEvent::Surge(event)));
    let mut executor = SurgeExecutor::new(cluster, tell);
    let seed = fastrand::u64(..);
    let mut controller = SurgeController::new(variable("NODE_NAME"), sinks.budget.clone(), seed);
    let reporter = SurgeReporter::new(sinks, cluster);
    let mut warning = sinks.metrics.warning("nodes", "following the Nodes");
    let mut has_said_leading = false;
    let mut pending = Vec::new();
    loop {
        for event in &pending {
            match event {
                ControllerEvent::Surge(SurgeEvent::Nodes(WatchEvent::Failed(failure))) => {
                    warning.raise(format!("cannot follow the Nodes: {failure}"))
                }
                ControllerEvent::Surge(SurgeEvent::Nodes(_)) => warning.clear(),
                _ => {}
            }
        }
        pending.insert(0, ControllerEvent::Leading(*leading.borrow_and_update()));
        let began = clock::now();
        let step = controller.step(began, pending.drain(..));
        let took = clock::now().moment.since(began.moment);
        for action in step.actions {
            match action {
                SurgeAction::HandOver => hand_over.notify_waiters(),
                action => executor.perform(action),
            }
        }
        step.records.iter().for_each(|it| reporter.report(it));
        let status = controller.status();
        sinks.metrics.show_controller(&status);
        let leads_for = status
            .nodes
            .filter(|_| status.is_leading && status.is_announced);
        if let Some(nodes) = leads_for.filter(|_| !has_said_leading) {
            log::notice(format!("leading, for {}", messages::count(nodes, "node")));
        }
        has_said_leading = status.is_leading && (has_said_leading || leads_for.is_some());
        tokio::time::sleep((took * REST_PER_STEP).min(LONGEST_REST)).await;
        tokio::select! {
            _ = receiver.recv_many(&mut pending, usize::MAX) => {}
            _ = leading.changed() => {}
            () = clock::sleep_until(step.wake) => {}
        }
    }
}

/// The watches that every replica keeps, for its surge, its recorder and its metrics.
async fn follow_cluster(
    cluster: Cluster,
    metrics: Arc<Metrics>,
    to_surge: mpsc::UnboundedSender<ControllerEvent>,
    to_recorder: mpsc::UnboundedSender<RecorderEvent>,
) {
    let tell = |event| drop(to_surge.send(event));
    let coverage = Mutex::new(FleetCoverage::default());
    let nodes = cluster.watch_nodes_for_controller(|change| {
        let (offers, rest) = change.unzip();
        let (histories, coverages) = rest.unzip();
        tell(ControllerEvent::Surge(SurgeEvent::Nodes(offers)));
        drop(to_recorder.send(RecorderEvent::Nodes(histories)));
        let mut coverage = lock(&coverage);
        if coverage.see_nodes(coverages) {
            metrics.show_fleet(&coverage);
        }
    });
    let fleet = cluster.watch_config_map(FLEET, |fleet| {
        tell(ControllerEvent::Fleet(fleet.clone()));
        let mut coverage = lock(&coverage);
        coverage.see_fleet(fleet);
        metrics.show_fleet(&coverage);
    });
    tokio::join!(
        nodes,
        fleet,
        cluster.watch_released_pods(|pods| tell(ControllerEvent::ReleasedPods(Box::new(pods)))),
    );
}
