//! The words for each risk that `plan --all` finds: what would happen, and the fix.

use super::messages::{some_of, span};
use crate::engine::drain::{Immovable, NO_TIME};
use crate::engine::objects::SURGE_ANNOTATION;
use crate::engine::protection::ProtectionReason;
use crate::engine::risks::{Drainer, Finding, Misfit, NoSurge, Risk};
use crate::engine::surge::Obstacle;

const SPREAD: &str = "run two or more replicas, with a topology spread over nodes";

/// What would happen if the node went.
pub fn detail(
    Finding {
        risk, node, pods, ..
    }: &Finding,
) -> String {
    let pod = match pods.as_slice() {
        [first, rest @ ..] if !rest.is_empty() => format!("{first} (and {} more)", rest.len()),
        _ => pods.concat(),
    };
    match risk {
        Risk::SingleNode { ready: 1, why } => {
            format!(
                "its only ready pod is on {node}, with no surge: {}",
                cause(why)
            )
        }
        Risk::SingleNode { ready, why } => {
            format!(
                "all {ready} ready pods are on {node}, with no surge: {}",
                cause(why)
            )
        }
        Risk::FitsNoOtherNode(misfit) => {
            format!("{pod} fits no node but {node}: {}", misfit_words(misfit).0)
        }
        Risk::LocalData(volumes) => format!("{pod} loses its data in {}", some_of(volumes)),
        Risk::BarePod => format!("no controller would replace it when {node} goes"),
        Risk::BudgetNeverOpens { budget, why: None } => {
            format!("budget {budget} wants more pods than there are, so it allows no eviction")
        }
        Risk::BudgetNeverOpens {
            budget,
            why: Some(why),
        } => format!(
            "budget {budget} allows no eviction, and no surge opens it: {}",
            cause(why)
        ),
        Risk::BudgetCountsNoPods(budget) => {
            format!("budget {budget} finds no replicas to count, so it allows no eviction")
        }
        Risk::OverlappingBudgets(budgets) => {
            format!(
                "{pod} is under the budgets {}, so it cannot be evicted",
                some_of(budgets)
            )
        }
        Risk::UnfinishedWork { why, after: None } => {
            format!("{pod} is stopped at once, though {why}")
        }
        Risk::UnfinishedWork {
            why,
            after: Some(after),
        } => format!("{pod} is stopped after {}, though {why}", span(*after)),
        Risk::NoBudget(drainer) => {
            let drainer = match drainer {
                Drainer::Karpenter => "Karpenter",
                Drainer::ManagedNodeGroup => "its managed node group",
            };
            format!(
                "it is ready only on {node}, which {drainer} drains without waiting for a surge"
            )
        }
        Risk::GraceTooLong { asked, given } => {
            format!(
                "{pod} gets {} of the {} of grace that it asks for",
                span(*given),
                span(*asked)
            )
        }
        Risk::NoReadinessProbe { service } => {
            format!("Service {service} sends to a replacement before it listens")
        }
        Risk::NoPreStop { service } => {
            format!("its pods stop while Service {service} still sends to them")
        }
    }
}

pub fn fix(risk: &Risk) -> String {
    let fix = match risk {
        Risk::SingleNode { why, .. } => return or_surge(SPREAD, why),
        Risk::FitsNoOtherNode(misfit) => misfit_words(misfit).1,
        Risk::LocalData(_) => "keep the data on a volume that outlasts the node, such as EBS",
        Risk::BarePod => "run it from a Deployment, a StatefulSet or a Job",
        Risk::BudgetNeverOpens { why: None, .. } => "lower minAvailable, or add replicas",
        Risk::BudgetNeverOpens { why: Some(why), .. } => {
            return or_surge(
                "let the budget spare one pod, as with maxUnavailable: 1",
                why,
            );
        }
        Risk::BudgetCountsNoPods(_) => "give the budget a whole number as minAvailable",
        Risk::OverlappingBudgets(_) => "remove or narrow budgets, until one selects each pod",
        Risk::UnfinishedWork {
            why: Immovable::Job,
            ..
        } => {
            "if it can start again, annotate its pods cluster-autoscaler.kubernetes.io/safe-to-evict: \"true\"; else run it on On-Demand nodes under a lifecycle hook"
        }
        Risk::UnfinishedWork { .. } => {
            "have it save its work on SIGTERM, or run it on On-Demand nodes under a lifecycle hook"
        }
        Risk::NoBudget(_) => {
            return format!(
                "add a budget of minAvailable: 1, which makes it wait and which a surge opens; or {SPREAD}"
            );
        }
        Risk::GraceTooLong { .. } => {
            "lower terminationGracePeriodSeconds, or run it on On-Demand nodes under a lifecycle hook"
        }
        Risk::NoReadinessProbe { .. } => "add a readinessProbe",
        Risk::NoPreStop { .. } => "add a preStop sleep of some seconds",
    };
    fix.to_owned()
}

/// What keeps the pod from other nodes, and the fix.
fn misfit_words(misfit: &Misfit) -> (String, &'static str) {
    let (cause, fix) = match misfit {
        Misfit::NoNode => (
            "no other is Ready and schedulable",
            "add or uncordon a node",
        ),
        Misfit::NodeName => ("its template has a nodeName", "remove nodeName"),
        Misfit::Selectors => (
            "no other matches its nodeSelector and node affinity",
            "add a node that matches, or widen them",
        ),
        Misfit::Taints => (
            "the others that match have taints that it does not tolerate",
            "add a node that it tolerates, or add a toleration",
        ),
        Misfit::Volume(claim) => {
            return (
                format!("no other that it may use can reach PersistentVolumeClaim {claim}"),
                "keep a second node in the volume's zone; move a local volume to EBS",
            );
        }
        Misfit::Requests => (
            "no other that it may use has room for its requests",
            "keep spare room, as with placeholder pods of low priority, or lower its requests",
        ),
    };
    (cause.to_owned(), fix)
}

fn cause(why: &NoSurge) -> String {
    match why {
        NoSurge::NotADeployment => "it is not a Deployment".into(),
        NoSurge::NotReady => "no pod is ready".into(),
        NoSurge::LeftToFinish(why) => why.to_string(),
        NoSurge::NotNeeded(why) => why.to_string(),
        NoSurge::Prevented(obstacle) => obstacle.to_string(),
        NoSurge::Mistyped(value) => format!("{SURGE_ANNOTATION} is {value:?}"),
        NoSurge::NoTime => NO_TIME.into(),
        NoSurge::TurnedOff => "drain.surge is off".into(),
        NoSurge::Teardown => "the mode is teardown".into(),
        NoSurge::NoController => "the controller is not running".into(),
    }
}

/// The fix, and how to allow a surge instead where that is simple.
fn or_surge(fix: &str, why: &NoSurge) -> String {
    let other = match why {
        NoSurge::NoController => "run `drainlock controller`",
        NoSurge::TurnedOff => "set drain.surge to \"needed\"",
        NoSurge::Teardown => "set the mode to enforce",
        NoSurge::NoTime => "lower terminationGracePeriodSeconds",
        NoSurge::NotNeeded(_) | NoSurge::Mistyped(_) | NoSurge::Prevented(Obstacle::Annotation) => {
            "if one more pod may run, annotate it drainlock/surge: \"true\""
        }
        NoSurge::Prevented(Obstacle::Recreate | Obstacle::NoMaxSurge) => {
            "if one more pod may run, use RollingUpdate with a maxSurge"
        }
        NoSurge::Prevented(Obstacle::Quota { .. }) => "leave room in the quota for one more pod",
        NoSurge::Prevented(_)
        | NoSurge::NotADeployment
        | NoSurge::NotReady
        | NoSurge::LeftToFinish(_) => return fix.to_owned(),
    };
    format!("{fix}; or {other}")
}

pub fn fix_of_node(reason: &ProtectionReason) -> &'static str {
    match reason {
        ProtectionReason::NoDaemon => "install drainlock on the node",
        ProtectionReason::Observing => "set the mode to enforce",
        _ => "run `sudo drainlock doctor` on the node",
    }
}
