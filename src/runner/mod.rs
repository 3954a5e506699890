//! The one loop, keyed by node: feeds engines their events, and has their actions performed.

pub mod daemon;
mod perform;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};

pub use perform::Ports;

use crate::engine::{Action, Engine, Event, Hold, Moment, Record};
use crate::host::clock::{self, Sleep};
use crate::host::store::Store;
use crate::report::Reporter;

/// Where one node's sources and answers go.
#[derive(Clone)]
pub struct Inbox {
    node: Arc<str>,
    sender: mpsc::UnboundedSender<(Arc<str>, Event)>,
}

impl Inbox {
    pub fn send(&self, event: Event) {
        let _ = self.sender.send((self.node.clone(), event));
    }
}

/// What an engine has that runs on the machine that it drains.
pub struct Machine {
    pub store: Store,
    pub hold: watch::Sender<Hold>,
    pub sleep: Sleep,
}

pub struct Driven {
    pub engine: Engine,
    pub reporter: Reporter,
    pub machine: Option<Machine>,
    ports: Ports,
    pending: Vec<Event>,
    wake: Option<Moment>,
}

pub struct Runner {
    pub nodes: BTreeMap<Arc<str>, Driven>,
    sender: mpsc::UnboundedSender<(Arc<str>, Event)>,
    receiver: mpsc::UnboundedReceiver<(Arc<str>, Event)>,
}

impl Runner {
    pub fn new() -> Runner {
        let (sender, receiver) = mpsc::unbounded_channel();
        Runner { nodes: BTreeMap::new(), sender, receiver }
    }

    pub fn inbox(&self, node: &str) -> Inbox {
        Inbox { node: node.into(), sender: self.sender.clone() }
    }

    pub fn add(&mut self, engine: Engine, ports: Ports, reporter: Reporter, machine: Option<Machine>) {
        let (node, wake) = (ports.inbox.node.clone(), machine.as_ref().map(|_| Moment::BOOT));
        self.nodes.insert(node, Driven { engine, reporter, machine, ports, pending: Vec::new(), wake });
    }

    /// The next step of that node takes the event.
    pub fn tell(&mut self, node: &str, event: Event) {
        if let Some(driven) = self.nodes.get_mut(node) {
            driven.pending.push(event);
        }
    }

    /// Waits until some engine has work. It may be cancelled without loss.
    pub async fn ready(&mut self) {
        let due = |driven: &Driven| if driven.pending.is_empty() { driven.wake } else { Some(Moment::BOOT) };
        let wake = self.nodes.values().filter_map(due).min();
        if wake.is_some_and(|wake| wake <= clock::now().moment) {
            return;
        }
        tokio::select! {
            Some((node, event)) = self.receiver.recv() => self.tell(&node, event),
            () = clock::sleep_until(wake) => {}
        }
    }

    /// Steps each engine that has work, and returns what was news of each.
    pub async fn step(&mut self) -> Vec<(Arc<str>, Vec<Record>)> {
        // Lets answers that came together be taken together.
        tokio::task::yield_now().await;
        while let Ok((node, event)) = self.receiver.try_recv() {
            self.tell(&node, event);
        }
        let (mut said, now) = (Vec::new(), clock::now().moment);
        for (node, driven) in &mut self.nodes {
            if driven.machine.as_mut().is_some_and(|machine| machine.sleep.has_grown()) {
                driven.pending.insert(0, Event::Resumed);
            }
            if !driven.pending.is_empty() || driven.wake.is_some_and(|wake| wake <= now) {
                said.push((node.clone(), driven.step().await));
            }
        }
        said
    }
}

impl Driven {
    async fn step(&mut self) -> Vec<Record> {
        for event in &self.pending {
            if let Event::Node(Ok(node)) | Event::NodeAnswer(Ok(node)) = event {
                self.reporter.see(node);
            }
        }
        let step = self.engine.step(clock::now(), self.pending.drain(..));
        self.wake = step.wake;
        // Neither needs to wait for the disk: one only reads, and the other makes sure that the machine goes.
        let is_urgent = |action: &Action| matches!(action, Action::Follow(_) | Action::Hold(Hold::Until { .. }));
        let (urgent, rest): (Vec<_>, Vec<_>) = step.actions.into_iter().partition(is_urgent);
        urgent.into_iter().for_each(|action| self.perform(action));
        if let Some(machine) = self.machine.as_mut().filter(|_| step.store_first) {
            machine.store.save(self.engine.memory()).await;
        }
        let news = self.reporter.hear(&self.engine, step.records);
        rest.into_iter().for_each(|action| self.perform(action));
        news
    }

    fn perform(&mut self, action: Action) {
        match (action, &self.machine) {
            (Action::Hold(hold), Some(machine)) => drop(machine.hold.send_replace(hold)),
            (action, _) => self.ports.perform(action, &self.engine, &self.reporter),
        }
    }
}

/// A process that drains many nodes keeps a few connections open for each.
pub fn allow_many_connections() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most, most));
}
