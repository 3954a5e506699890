//! Real engines and a real surge, among workloads that move. The tests of `engine/surge/` script it too.

mod checks;
mod histories;
mod scenario;
mod surgers;
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;

pub use checks::Seen;
pub use scenario::{Installed, Scenario, Scripted};
pub use workloads::{App, deployment, selecting, stateful_set};

use super::harness::{Change, Cluster, EngineId, Happening, Trouble, trace};
use crate::engine::tests::*;
use surgers::{Process, ProcessDue, Program};
use workloads::Reconciled;

/// The nodes that may get a notice, and the one that never does.
pub const NODES: [&str; 4] = ["a", "b", "c", "stays"];
/// Long after every wait has ended, and every release has expired.
const END: u64 = 1500;
/// The default of `--schedule-timeout`.
const WAITS_FOR_ROOM: Duration = secs(600);

#[derive(Debug)]
enum Due {
    Script(Scripted),
    Process(usize, Box<ProcessDue>),
    Lead(usize),
    Reconcile(usize),
    Schedule(String),
    Ready(String),
    MachineGoes(&'static str),
}

struct SurgeWorld {
    scenario: Scenario,
    cluster: Cluster<Due>,
    processes: BTreeMap<usize, Process>,
    /// Numbers the processes and their watches.
    started: usize,
    /// What each daemon's sources see.
    observations: BTreeMap<String, Vec<Observation>>,
    seen: Seen,
}

impl SurgeWorld {
    fn play(scenario: Scenario, cluster: Cluster<Due>) -> SurgeWorld {
        let mut world = SurgeWorld {
            scenario,
            cluster,
            processes: BTreeMap::new(),
            started: 0,
            observations: BTreeMap::new(),
            seen: Seen::default(),
        };
        world.set_up();
        while let Some(happening) = world.cluster.next_until(t(END)) {
            match happening {
                Happening::Due(due) => world.handle(due),
                Happening::Stepped {
                    engine, actions, ..
                } => world.stepped(engine, actions),
                Happening::Changed(change) => world.changed(&change),
                Happening::WatchesBreak => world.break_watches(),
            }
        }
        world.see_end();
        world
    }

    fn set_up(&mut self) {
        let installed = self.scenario.installed;
        let is_announced = matches!(
            installed,
            Installed::Controller | Installed::SilentController
        );
        self.cluster.fleet = Ok(ConfigMap {
            controller_until: is_announced.then(|| date(100 * END as i64)),
            ..ConfigMap::default()
        });
        for name in NODES {
            self.cluster.api.add_node(Node {
                name: name.into(),
                ready: true,
                ..Node::default()
            });
            self.start_engine(name, StoredState::default());
        }
        let clock = self.cluster.clock();
        for app in &mut self.scenario.apps {
            for node in app.placed_on.clone() {
                app.create(&mut self.cluster.api, clock, node);
            }
        }
        match installed {
            Installed::Controller => {
                let leader = self.start_controller();
                self.start_controller();
                self.cluster.schedule(t(0), Due::Lead(leader));
            }
            Installed::Drain => {
                let overtime = WAITS_FOR_ROOM + self.scenario.rules.surge_timeout;
                let surge = Surge::new(RequestBudget::for_many_nodes(), overtime, 1);
                self.start_process(Program::Drain(Box::new(surge)));
            }
            Installed::Nothing | Installed::SilentController => {}
        }
        for (at, step) in self.scenario.script.clone() {
            self.cluster.schedule(at, Due::Script(step));
        }
    }

    fn start_controller(&mut self) -> usize {
        let controller = SurgeController::new(
            Some("c".into()),
            RequestBudget::for_many_nodes(),
            self.cluster.rng.u64(..),
        );
        self.start_process(Program::Controller(Box::new(controller)))
    }

    fn start_engine(&mut self, node: &str, state: StoredState) {
        let rules = self.scenario.rules.clone();
        let now = self.cluster.now();
        let seed = self.cluster.rng.u64(..);
        let engine = if self.scenario.installed == Installed::Drain {
            let mut engine = NodeEngine::manual(rules, "", now, seed);
            engine.surge_in_this_process();
            engine
        } else {
            NodeEngine::daemon(rules, "boot", state, now, seed)
        };
        let id = self.cluster.start_engine(node, engine);
        let observations = self
            .observations
            .entry(node.into())
            .or_insert_with(|| quiet_observations().into_values().collect());
        for observation in observations.clone() {
            self.cluster.tell(id, Event::Observation(observation));
        }
    }

    fn engine_of(&self, node: &str) -> Option<EngineId> {
        let mut engines = self.cluster.engines.iter();
        engines.find(|(_, it)| it.node == node).map(|(id, _)| *id)
    }

    fn observe(&mut self, node: &str, event: WorldEvent) {
        let (WorldEvent::Observation(observation), Some(engine)) = (event, self.engine_of(node))
        else {
            return;
        };
        let observations = self.observations.get_mut(node).unwrap();
        observations.retain(|earlier| earlier.kind() != observation.kind());
        observations.push(observation.clone());
        self.cluster.tell(engine, Event::Observation(observation));
    }

    fn handle(&mut self, due: Due) {
        let now = self.cluster.now();
        match due {
            Due::Script(step) => self.take(step),
            Due::Process(id, due) => self.handle_process(id, *due),
            Due::Lead(id) => {
                if let Some(process) = self.processes.get_mut(&id) {
                    process.leads = true;
                    self.tell(id, ControllerEvent::Leading(true));
                }
            }
            Due::Reconcile(index) => {
                let clock = clock(0);
                let clock = Now {
                    moment: now,
                    wall: clock.date_of(now),
                };
                match self.scenario.apps[index].reconcile(&mut self.cluster.api, clock) {
                    Some(Reconciled::Created(uid)) => self
                        .cluster
                        .schedule(now + self.scenario.controllers_lag, Due::Schedule(uid)),
                    Some(Reconciled::Surplus(uid)) => self.cluster.api.remove_pod(&uid),
                    None => {}
                }
            }
            Due::Schedule(uid) => self.schedule_pod(uid),
            Due::Ready(uid) => self.cluster.api.change_pod(&uid, |stored| {
                stored.pod.ready = stored.pod.terminating.is_none();
                stored.pod.ready_since = Some(clock(0).date_of(now));
            }),
            Due::MachineGoes(node) => {
                self.cluster.engines.retain(|_, it| it.node != node);
                self.cluster.api.delete_node(node);
            }
        }
    }

    fn take(&mut self, step: Scripted) {
        let now = self.cluster.now();
        trace!(self.cluster.timeline, now, "! {step:?}");
        let is_manual = self.scenario.installed == Installed::Drain;
        match step {
            Scripted::Spot(node) if is_manual => {
                self.observe(node, manual(NoticeAction::Drain, Some(120)))
            }
            Scripted::Spot(node) => {
                self.observe(node, spot(second(now) as i64 + 120));
                self.cluster
                    .schedule(t(second(now) + 120), Due::MachineGoes(node));
            }
            Scripted::Drain(node) if is_manual => {
                self.observe(node, manual(NoticeAction::Drain, None))
            }
            Scripted::Drain(node) => self.observe(node, scheduled("instance-stop", 1800)),
            Scripted::Withdraw(node) if is_manual => {
                self.observe(node, WorldEvent::Observation(Observation::Manual(None)))
            }
            Scripted::Withdraw(node) => self.observe(node, NO_MAINTENANCE),
            Scripted::RestartDaemon(node) => {
                let running = self
                    .engine_of(node)
                    .and_then(|id| self.cluster.engines.remove(&id));
                if let Some(running) = running {
                    let stored = serde_json::to_string(running.engine.state()).unwrap();
                    self.start_engine(node, serde_json::from_str(&stored).unwrap());
                }
            }
            Scripted::KillLeader(gap) => {
                self.processes.pop_first();
                self.start_controller();
                let standby = *self.processes.keys().next().unwrap();
                self.cluster.schedule(now + gap, Due::Lead(standby));
            }
            Scripted::Scale(name, replicas) => {
                let index = self
                    .scenario
                    .apps
                    .iter()
                    .position(|app| app.id.name == name)
                    .unwrap();
                self.scenario.apps[index].spec.replicas = Some(replicas);
                self.cluster.schedule(now, Due::Reconcile(index));
            }
            Scripted::Delete(pod) => self.cluster.api.remove_pod(pod),
            Scripted::CordonNodeOf(pod) => {
                let node = self.cluster.api.pods[pod].pod.node.clone();
                self.cluster
                    .api
                    .change_node(&node, |it| it.unschedulable = true);
            }
            Scripted::Fleet(key, value) => {
                self.cluster.fleet.as_mut().unwrap().data = [(key.into(), value.into())].into();
                let fleet = self.cluster.fleet.clone();
                for engine in self.cluster.engines.keys().copied().collect::<Vec<_>>() {
                    self.cluster.tell(engine, Event::Fleet(fleet.clone()));
                }
                for process in self.processes.keys().copied().collect::<Vec<_>>() {
                    self.tell(process, ControllerEvent::Fleet(fleet.clone()));
                }
            }
        }
    }

    /// The scheduler knows of no notice, so it may pick a node that is about to get one.
    fn schedule_pod(&mut self, uid: String) {
        let now = self.cluster.now();
        let api = &mut self.cluster.api;
        let Some(app) = api
            .pods
            .get(&uid)
            .and_then(|stored| self.scenario.apps.iter().find(|app| app.has(&stored.pod)))
        else {
            return;
        };
        if now < self.scenario.room_from {
            api.change_pod(&uid, |it| it.pod.unschedulable = Some("no room".into()));
            return self
                .cluster
                .schedule(self.scenario.room_from, Due::Schedule(uid));
        }
        let nodes: Vec<&Node> = api.nodes.values().filter(|it| !it.unschedulable).collect();
        let node = nodes[self.cluster.rng.usize(..nodes.len())].name.clone();
        api.change_pod(&uid, |stored| {
            stored.pod.unschedulable = None;
            stored.pod.node.clone_from(&node);
            stored.node = node;
        });
        let ready_at = now + app.starts_in;
        self.cluster.schedule(ready_at, Due::Ready(uid));
    }

    fn stepped(&mut self, engine: EngineId, actions: Vec<Action>) {
        self.see_step(engine, &actions);
        if let Some(running) = self
            .cluster
            .engines
            .get(&engine)
            .filter(|_| self.scenario.installed == Installed::Drain)
        {
            let offered =
                SurgeEvent::Offered(running.node.clone(), running.engine.progress().offer);
            let process = *self.processes.keys().next().unwrap();
            self.tell(process, ControllerEvent::Surge(offered));
        }
        for action in actions {
            self.cluster.perform(engine, action);
        }
    }

    fn changed(&mut self, change: &Change) {
        self.notify_processes(change);
        let nodes = || self.cluster.api.nodes.values();
        let is_cordoned = |_: &mut _| nodes().any(|it| it.unschedulable);
        let has_offer =
            |_: &mut _| nodes().any(|it| !NodeOffers::from(it.clone()).offers.is_empty());
        let span = (self.scenario.throttles_after_cordon.take_if(is_cordoned))
            .or(self.scenario.throttles_after_offer.take_if(has_offer));
        if let Some(span) = span {
            let now = self.cluster.now();
            (self.cluster.network.outages).push((now..now + span, Trouble::Throttled));
        }
        let (Change::Pod(stored) | Change::Evicted(stored) | Change::PodDeleted(stored)) = change
        else {
            return;
        };
        let index = self
            .scenario
            .apps
            .iter()
            .position(|app| app.has(&stored.pod))
            .unwrap();
        self.scenario.apps[index].update_budget(&mut self.cluster.api);
        let at = self.cluster.now() + self.scenario.controllers_lag;
        self.cluster.schedule(at, Due::Reconcile(index));
        self.see_change(index, change);
    }
}
