//! What a test or a random history says of a cluster, and makes happen to it.

use std::time::Duration;

use super::super::harness::{Cluster, Network, Timeline};
use super::{App, Seen, SurgeWorld};
use crate::engine::tests::*;

/// Who runs the surge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installed {
    Nothing,
    Controller,
    /// The controller has said that it is installed, and is not running.
    SilentController,
    Drain,
}

/// Something that a scenario makes happen.
#[derive(Clone, Debug)]
pub enum Scripted {
    /// The machine goes two minutes later.
    Spot(&'static str),
    /// A notice with no deadline: maintenance for a daemon, and a turn for `drain`.
    Drain(&'static str),
    Withdraw(&'static str),
    RestartDaemon(&'static str),
    /// The leader is killed, and the standby leads so much later.
    KillLeader(Duration),
    Scale(&'static str, usize),
    /// Someone else deletes the pod.
    Delete(&'static str),
    /// Someone else cordons the node of the pod.
    CordonNodeOf(&'static str),
    Fleet(&'static str, &'static str),
}

/// The cluster at the start, and what happens to it.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub installed: Installed,
    pub rules: Rules,
    pub apps: Vec<App>,
    pub policies: NamespacePolicies,
    /// Before this, no node has room for a new pod.
    pub room_from: Moment,
    /// How far the workloads' controllers and the scheduler are behind.
    pub controllers_lag: Duration,
    /// For how long the API server throttles every request after the first cordon.
    pub throttles_after_cordon: Option<Duration>,
    /// The same after the first offer is on a Node.
    pub throttles_after_offer: Option<Duration>,
    pub script: Vec<(Moment, Scripted)>,
}

impl Scenario {
    pub fn new(installed: Installed, apps: impl IntoIterator<Item = App>) -> Scenario {
        Scenario {
            installed,
            rules: rules(),
            apps: apps.into_iter().collect(),
            policies: NamespacePolicies::default(),
            room_from: Moment::BOOT,
            controllers_lag: millis(50),
            throttles_after_cordon: None,
            throttles_after_offer: None,
            script: Vec::new(),
        }
    }

    pub fn at(mut self, second: u64, step: Scripted) -> Scenario {
        self.script.push((t(second), step));
        self
    }

    pub fn with(mut self, change: impl FnOnce(&mut Scenario)) -> Scenario {
        change(&mut self);
        self
    }

    /// Plays it on a healthy network, and checks what holds for every history.
    pub fn run(self) -> Seen {
        let timeline = Timeline { shown: true };
        let mut cluster = Cluster::new(
            Network::healthy(millis(5)),
            fastrand::Rng::with_seed(1),
            timeline,
        );
        cluster.longest_watch_lag = Duration::ZERO;
        let world = SurgeWorld::play(self, cluster);
        assert_eq!(world.check_always(), Ok(()));
        world.seen
    }
}
