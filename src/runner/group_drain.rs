//! `drainlock drain`: the loop with an engine for each node of the group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::context::Context;
use super::local_surge::{LocalSurge, SurgeOutput};
use super::node_runner::NodeRunner;
use super::{NodeSetup, Runner};
use crate::cluster::{Cluster, FLEET, NodeApi};
use crate::engine::group_drain::{
    GroupAction, GroupDrain, GroupEvent, GroupOptions, GroupRecord, NodeState, RESTORE_TIMEOUT,
};
use crate::engine::objects::{Node, Pod, PodQuery};
use crate::engine::protocol::{Event, Observation, Record};
use crate::engine::surge::SurgeRecord;
use crate::engine::{Moment, secs};
use crate::host::{self, clock};
use crate::report::run_posts::RunPosts;
use crate::report::surge::SurgeReporter;

/// The longest that the loop sleeps, so that the progress on a terminal keeps moving.
const LONGEST_SLEEP: Duration = secs(1);

/// Which nodes belong to a group, now and later.
#[derive(Clone)]
pub struct GroupScope {
    pub selector: Option<String>,
    pub names: Vec<String>,
    /// The only node is this machine.
    pub is_local: bool,
}

/// Runs a group drain, and the engines of its nodes.
pub struct GroupRunner {
    pub group: GroupDrain,
    pub runner: Runner,
    surge: LocalSurge,
    surge_reporter: SurgeReporter,
    posts: RunPosts,
    cluster: Cluster,
    scope: GroupScope,
    /// Empty unless the node is this machine.
    boot_id: String,
    /// When the run has ended at the latest.
    expires: Timestamp,
    pod_watches: BTreeMap<PodQuery, AbortOnDropHandle<()>>,
    sender: mpsc::UnboundedSender<GroupEvent>,
    pending: Vec<GroupEvent>,
    wake: Option<Moment>,
}

impl GroupRunner {
    /// Answers to the group's requests go to `sender`.
    pub fn new(
        mut context: Context,
        cluster: Cluster,
        options: GroupOptions,
        nodes: Vec<(Node, Vec<Pod>)>,
        scope: GroupScope,
        started_by: Option<String>,
        sender: mpsc::UnboundedSender<GroupEvent>,
    ) -> GroupRunner {
        let local = scope.is_local;
        if !local {
            // Commands are written for the machine that is drained.
            context.settings.command.clear();
        }
        let boot_id = host::boot_id().ok().filter(|_| local).unwrap_or_default();
        let rules = context.settings.rules();
        let expires = clock::now().date_of(clock::now().moment + options.timeout + RESTORE_TIMEOUT);
        let mut sinks = context.sinks(false, local);
        sinks.origin.started_by = started_by;
        tokio::spawn(watch_fleet(cluster.clone(), sender.clone()));
        // A pod may wait for room until the run gives up, and then for its replacement to start.
        let surge = LocalSurge::new(
            &cluster,
            sinks.budget.clone(),
            options.schedule_timeout + rules.surge_timeout,
        );
        let surge_reporter = SurgeReporter::new(&sinks, &cluster);
        let members: Vec<Node> = nodes.iter().map(|(node, _)| node.clone()).collect();
        let mut group_runner = GroupRunner {
            group: GroupDrain::new(options, &rules, nodes, clock::now()),
            surge,
            surge_reporter,
            posts: RunPosts::new(sinks.webhooks.clone()),
            runner: Runner::new(Arc::new(context), sinks),
            cluster,
            scope,
            boot_id,
            expires,
            pod_watches: BTreeMap::new(),
            sender,
            pending: Vec::new(),
            wake: None,
        };
        for node in &members {
            group_runner.start_engine(node);
        }
        group_runner.watch_members();
        group_runner
    }

    fn start_engine(&mut self, node: &Node) {
        let setup = NodeSetup::Manual {
            boot_id: &self.boot_id,
            node,
            expires: self.expires,
            surges_in_process: !self.cluster.credentials.are_a_nodes(),
        };
        let api = NodeApi::named(&self.cluster, &node.name);
        self.runner.start(&node.name, api, setup);
    }

    fn watch_members(&self) {
        let Some(selector) = self.scope.selector.clone() else {
            return;
        };
        let cluster = self.cluster.clone();
        let sender = self.sender.clone();
        let tell = move |change| drop(sender.send(GroupEvent::Members(Box::new(change))));
        tokio::spawn(async move { cluster.watch_nodes(&selector, tell).await });
    }

    /// Lets the surge decide, hands its gates to the engines, and returns its records.
    pub fn step_surge(&mut self) -> Vec<SurgeRecord> {
        let SurgeOutput { gates, records } = self.surge.step();
        for (node, gates) in gates {
            self.runner.tell(&node, Event::Gates(gates));
        }
        records.iter().for_each(|it| self.surge_reporter.report(it));
        let released = self.surge.surge.released_pods().cloned().collect();
        self.pending.push(GroupEvent::Released(released));
        records
    }

    /// Lets the group drain decide, and returns its records.
    pub fn step_group(&mut self) -> Vec<GroupRecord> {
        let step = self.group.step(clock::now(), self.pending.drain(..));
        self.wake = step.wake;
        for action in step.actions {
            self.perform(action);
        }
        step.records
    }

    /// Waits for work, steps the engines that have some, and returns their records by node.
    pub async fn step_nodes(
        &mut self,
        receiver: &mut mpsc::UnboundedReceiver<GroupEvent>,
    ) -> Vec<(Arc<str>, Vec<Record>)> {
        tokio::select! {
                    () = self.runner.ready() => {}
        () = self.surge.ready() => {}
                    () = clock::sleep_until(self.wake) => {}
                    () = tokio::time::sleep(LONGEST_SLEEP) => {}
                    _ = receiver.recv_many(&mut self.pending, usize::MAX) => {}
                }
        let stepped = self.runner.step().await;
        for (node, records) in &stepped {
            self.note_for_posts(node, records);
            let progress = self.runner.nodes[node].engine.progress();
            if !self.cluster.credentials.are_a_nodes() {
                self.surge.offer(node, progress.offer.clone());
            }
            self.pending
                .push(GroupEvent::Node(node.to_string(), progress));
        }
        stepped
    }

    fn node_names(&self) -> Vec<String> {
        let nodes = self.group.nodes();
        nodes.map(|(name, ..)| name.to_owned()).collect()
    }

    fn note_for_posts(&mut self, node: &str, records: &[Record]) {
        let NodeRunner {
            engine, reporter, ..
        } = &self.runner.nodes[node];
        if !self.posts.has_started()
            && let Some(incident) = reporter.incident_status(engine)
        {
            let nodes = self.node_names();
            self.posts
                .start(incident.report, reporter.details(engine), nodes);
        }
        for record in records {
            if let Record::Ended(report) = record {
                self.posts.note(node, report);
            }
        }
    }

    /// Tells the webhooks how the run has ended.
    pub fn post_end(&mut self) {
        // A failed run that keeps its cordons leaves drains that have not ended.
        for (
            node,
            NodeRunner {
                engine, reporter, ..
            },
        ) in &self.runner.nodes
        {
            if let Some(incident) = reporter.incident_status(engine) {
                self.posts.note(node, &incident.report);
            }
        }
        let states = self.group.nodes().map(|(.., state)| state);
        let drained = states.filter(|state| *state == NodeState::Drained).count();
        let failure = self.group.stop_reason().map(ToString::to_string);
        let nodes = self.node_names();
        self.posts.end(nodes, drained, failure);
    }

    pub async fn posts_delivered(&self) {
        self.posts.deliveries.clone().done().await;
    }

    pub async fn reports_delivered(&self) {
        for node in self.runner.nodes.values() {
            node.reporter.deliveries.clone().done().await;
        }
    }

    fn perform(&mut self, action: GroupAction) {
        let cluster = self.cluster.clone();
        let sender = self.sender.clone();
        match action {
            GroupAction::Tell(node, request) => self
                .runner
                .tell(&node, Event::Observation(Observation::Manual(request))),
            GroupAction::ListPods(node) => {
                tokio::spawn(async move {
                    let pods = NodeApi::named(&cluster, &node).pods().await;
                    sender.send(GroupEvent::NodePods(node, pods)).is_ok()
                });
            }
            GroupAction::WatchPods(query, false) => drop(self.pod_watches.remove(&query)),
            GroupAction::WatchPods(query, true) => {
                let key = query.clone();
                let watch = tokio::spawn(async move {
                    let tell = |change| {
                        drop(sender.send(GroupEvent::Pods(query.clone(), Box::new(change))))
                    };
                    cluster.watch_selected(&query, tell).await;
                });
                self.pod_watches.insert(key, AbortOnDropHandle::new(watch));
            }
            GroupAction::ReadController { owner, with_events } => {
                tokio::spawn(async move {
                    let result = cluster.controller(&owner, with_events).await;
                    sender.send(GroupEvent::Controller(owner, result)).is_ok()
                });
            }
            GroupAction::StartEngine(node) => self.start_engine(&node),
            GroupAction::ListGroup => {
                let GroupScope {
                    selector, names, ..
                } = self.scope.clone();
                tokio::spawn(async move {
                    let list = async {
                        let nodes = cluster.group(selector.as_deref(), &names).await?;
                        cluster.pods_of(nodes).await
                    };
                    sender.send(GroupEvent::Group(list.await)).is_ok()
                });
            }
        }
    }
}

async fn watch_fleet(cluster: Cluster, sender: mpsc::UnboundedSender<GroupEvent>) {
    let tell = |fleet| drop(sender.send(GroupEvent::Fleet(fleet)));
    cluster.watch_config_map(FLEET, tell).await;
}
