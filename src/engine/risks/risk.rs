//! The kinds of risk, and what is known of each one that is found.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::other_nodes::Misfit;
use crate::engine::drain::Immovable;
use crate::engine::surge::{Obstacle, Unneeded};

/// A kind of risk, worst first. Users write the names in annotations, so none may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RiskId {
    UnprotectedNode,
    FleetUnreadable,
    SingleNode,
    NoOtherNode,
    LocalData,
    BarePod,
    NoRoom,
    BudgetNeverOpens,
    OverlappingBudgets,
    UnfinishedWork,
    NoBudget,
    GraceTooLong,
    NoReadinessProbe,
    NoPreStop,
}

impl RiskId {
    pub const ALL: [RiskId; 14] = [
        RiskId::UnprotectedNode,
        RiskId::FleetUnreadable,
        RiskId::SingleNode,
        RiskId::NoOtherNode,
        RiskId::LocalData,
        RiskId::BarePod,
        RiskId::NoRoom,
        RiskId::BudgetNeverOpens,
        RiskId::OverlappingBudgets,
        RiskId::UnfinishedWork,
        RiskId::NoBudget,
        RiskId::GraceTooLong,
        RiskId::NoReadinessProbe,
        RiskId::NoPreStop,
    ];

    pub fn name(self) -> &'static str {
        match self {
            RiskId::UnprotectedNode => "unprotected_node",
            RiskId::FleetUnreadable => "fleet_unreadable",
            RiskId::SingleNode => "single_node",
            RiskId::NoOtherNode => "no_other_node",
            RiskId::LocalData => "local_data",
            RiskId::BarePod => "bare_pod",
            RiskId::NoRoom => "no_room",
            RiskId::BudgetNeverOpens => "budget_never_opens",
            RiskId::OverlappingBudgets => "overlapping_budgets",
            RiskId::UnfinishedWork => "unfinished_work",
            RiskId::NoBudget => "no_budget",
            RiskId::GraceTooLong => "grace_too_long",
            RiskId::NoReadinessProbe => "no_readiness_probe",
            RiskId::NoPreStop => "no_pre_stop",
        }
    }

    /// Only the letters count, and not their case: `no-preStop` is `no_pre_stop`.
    pub fn parse(text: &str) -> Option<RiskId> {
        fn letters(text: &str) -> impl Iterator<Item = char> {
            let letters = text.trim().chars().filter(|c| !matches!(c, '_' | '-'));
            letters.map(|c| c.to_ascii_lowercase())
        }
        let is_named = |id: &RiskId| letters(id.name()).eq(letters(text));
        RiskId::ALL.into_iter().find(is_named)
    }
}

impl Serialize for RiskId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// Why a pod's replacement would not start before the pod is evicted.
#[derive(Clone, Debug, PartialEq)]
pub enum NoSurge {
    NotADeployment,
    NotReady,
    /// The pod is left to finish, and so is not offered.
    LeftToFinish(Immovable),
    NotNeeded(Unneeded),
    Prevented(Obstacle),
    /// The value of an annotation that is neither true nor false.
    Mistyped(String),
    NoTime,
    TurnedOff,
    Teardown,
    NoController,
}

/// Something that evicts pods by itself, and waits for no surge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drainer {
    Karpenter,
    ManagedNodeGroup,
}

/// What would go wrong with a pod if its node went.
#[derive(Clone, Debug, PartialEq)]
pub enum Risk {
    /// The node has all of the workload's `ready` pods.
    SingleNode {
        ready: usize,
        why: NoSurge,
    },
    FitsNoOtherNode(Misfit),
    /// The volumes whose data stays on the node.
    LocalData(Vec<String>),
    BarePod,
    /// `why` is `None` where a surge would not open the budget either.
    BudgetNeverOpens {
        budget: String,
        why: Option<NoSurge>,
    },
    /// A budget in relative terms, over pods that nothing gives a number of replicas.
    BudgetCountsNoPods(String),
    OverlappingBudgets(Vec<String>),
    /// `after` is how long the pod is left to finish, if at all.
    UnfinishedWork {
        why: Immovable,
        after: Option<Duration>,
    },
    NoBudget(Drainer),
    GraceTooLong {
        asked: Duration,
        given: Duration,
    },
    NoReadinessProbe {
        service: String,
    },
    NoPreStop {
        service: String,
    },
}

impl Risk {
    pub fn id(&self) -> RiskId {
        match self {
            Risk::SingleNode { .. } => RiskId::SingleNode,
            Risk::FitsNoOtherNode(Misfit::Requests) => RiskId::NoRoom,
            Risk::FitsNoOtherNode(_) => RiskId::NoOtherNode,
            Risk::LocalData(_) => RiskId::LocalData,
            Risk::BarePod => RiskId::BarePod,
            Risk::BudgetNeverOpens { .. } | Risk::BudgetCountsNoPods(_) => RiskId::BudgetNeverOpens,
            Risk::OverlappingBudgets(_) => RiskId::OverlappingBudgets,
            Risk::UnfinishedWork { .. } => RiskId::UnfinishedWork,
            Risk::NoBudget(_) => RiskId::NoBudget,
            Risk::GraceTooLong { .. } => RiskId::GraceTooLong,
            Risk::NoReadinessProbe { .. } => RiskId::NoReadinessProbe,
            Risk::NoPreStop { .. } => RiskId::NoPreStop,
        }
    }
}
