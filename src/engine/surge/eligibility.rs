//! Whether a pod needs a surge, and whether it may have one.

use crate::engine::objects::{
    DisruptionBudget, HASH_LABEL, LabelSelector, NamespacePolicies, Pod, Quota, SURGE_ANNOTATION,
    WorkloadSpec,
};

const HOST: &str = "kubernetes.io/hostname";
/// Quantities are summed as floats, which must not make a pod that just fits too large.
pub const ROUNDING: f64 = 1e-6;

/// What is known of a Deployment, as one of its pods is judged.
pub struct WorkloadFacts<'a> {
    pub spec: &'a WorkloadSpec,
    pub policies: &'a NamespacePolicies,
    /// How many pods it has, in whatever state.
    pub pods: usize,
    /// One of them is ready on a node that is not going.
    pub keeps_a_ready_pod: bool,
    /// The drain's `drain.surge` is `all`.
    pub surges_all: bool,
}

impl WorkloadFacts<'_> {
    /// How many pods the budget counts while the Deployment has just its replicas.
    pub fn expected_by(&self, budget: &DisruptionBudget) -> usize {
        let replicas = self.spec.replicas.unwrap_or(self.pods);
        let of_other_workloads = budget.expected_pods.saturating_sub(self.pods.max(replicas));
        replicas + of_other_workloads
    }
}

/// What is done for a Deployment's pod before it is evicted.
#[derive(Clone, Debug, PartialEq)]
pub enum Eligibility {
    Release,
    /// Nothing, for this reason.
    NotNeeded(Unneeded),
    /// It needs a surge, and cannot have one.
    Prevented(Obstacle),
    /// Nothing, since its annotation has this value, which is neither true nor false.
    Mistyped(String),
}

/// Why a pod needs no surge.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unneeded {
    #[error("its Deployment keeps a ready pod")]
    KeepsAReadyPod,
    #[error("no Service selects it")]
    NoService,
}

/// Why a pod is never released.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has the annotation {SURGE_ANNOTATION}: \"false\"")]
    Annotation,
    #[error("its Deployment's strategy is Recreate")]
    Recreate,
    #[error("its Deployment has maxSurge: 0")]
    NoMaxSurge,
    #[error("a second pod could not share PersistentVolumeClaim {0}, or could write it too")]
    Pvc(String),
    #[error("it has an inline EBS volume")]
    InlineEbsVolume,
    #[error("it has a named ResourceClaim")]
    ResourceClaim,
    #[error("{0} selects on {HASH_LABEL}")]
    SelectsOnHash(String),
    #[error("it tolerates the cordon, so its replacement could land beside it")]
    ToleratesCordon,
    #[error("its required affinity would keep its replacement out")]
    Affinity,
    #[error("its required anti-affinity would keep its replacement out")]
    AntiAffinity,
    #[error("ResourceQuota {quota} has no room for more {resource}")]
    Quota { quota: String, resource: String },
}

impl Eligibility {
    /// `access_modes` gives those of a PersistentVolumeClaim. While it gives none, nor does this.
    pub fn of(
        pod: &Pod,
        facts: &WorkloadFacts,
        mut access_modes: impl FnMut(&str) -> Option<Vec<String>>,
    ) -> Option<Eligibility> {
        let annotation = pod.surge.annotation.as_ref();
        let asks = match annotation.or(facts.spec.annotation.as_ref()) {
            None => None,
            Some(value) => match value.trim().to_ascii_lowercase().parse::<bool>() {
                Ok(asks) => Some(asks),
                Err(_) => return Some(Eligibility::Mistyped(value.chars().take(63).collect())),
            },
        };
        let is_asked_for = facts.surges_all || asks == Some(true);
        if let Some(why) = why_not_needed(pod, facts).filter(|_| !is_asked_for) {
            return Some(Eligibility::NotNeeded(why));
        }
        let forbidden = (asks == Some(false)).then_some(Obstacle::Annotation);
        if let Some(obstacle) = forbidden.or_else(|| obstacle(pod, facts)) {
            return Some(Eligibility::Prevented(obstacle));
        }
        for (pvc, is_read_only) in &pod.surge.named_pvcs {
            if !can_be_shared(&access_modes(pvc)?, *is_read_only) {
                return Some(Eligibility::Prevented(Obstacle::Pvc(pvc.clone())));
            }
        }
        let mut quotas = facts.policies.quotas.iter();
        let full = quotas.find_map(|quota| quota.lacks_room_for(pod));
        Some(full.map_or(Eligibility::Release, Eligibility::Prevented))
    }
}

fn why_not_needed(pod: &Pod, facts: &WorkloadFacts) -> Option<Unneeded> {
    let NamespacePolicies {
        services, budgets, ..
    } = facts.policies;
    let has_closed_budget = budgets.iter().any(|budget| {
        budget.selector.matches(&pod.labels) && budget.is_closed_with(facts.expected_by(budget))
    });
    if has_closed_budget {
        None
    } else if facts.keeps_a_ready_pod {
        Some(Unneeded::KeepsAReadyPod)
    } else if services.iter().any(|it| it.selector.matches(&pod.labels)) {
        None
    } else {
        Some(Unneeded::NoService)
    }
}

fn obstacle(pod: &Pod, facts: &WorkloadFacts) -> Option<Obstacle> {
    let plain = [
        (facts.spec.recreates, Obstacle::Recreate),
        (facts.spec.has_no_max_surge, Obstacle::NoMaxSurge),
        (pod.surge.has_inline_ebs_volume, Obstacle::InlineEbsVolume),
        (pod.surge.has_named_resource_claim, Obstacle::ResourceClaim),
        (pod.tolerates_cordon, Obstacle::ToleratesCordon),
    ];
    plain
        .into_iter()
        .find_map(|(applies, obstacle)| applies.then_some(obstacle))
        .or_else(|| selects_on_hash(pod, facts).map(Obstacle::SelectsOnHash))
        .or_else(|| keeps_its_replacement_out(pod))
}

/// The object for which a release would change what the pod is.
fn selects_on_hash(pod: &Pod, facts: &WorkloadFacts) -> Option<String> {
    let policies = facts.policies;
    let released = pod.released_labels();
    let is_affected = |selector: &LabelSelector| {
        selector.has_key(HASH_LABEL)
            && (selector.matches(&pod.labels) || selector.matches(&released))
    };
    let services = (policies.services.iter()).map(|it| ("Service", &it.name, &it.selector));
    let budgets = (policies.budgets.iter()).map(|it| ("budget", &it.name, &it.selector));
    let network_policies =
        (policies.network_policies.iter()).map(|it| ("NetworkPolicy", &it.name, &it.selector));
    services
        .chain(budgets)
        .chain(network_policies)
        .find(|(_, _, selector)| is_affected(selector))
        .map(|(kind, name, _)| format!("{kind} {name}"))
        .or_else(|| is_affected(&facts.spec.selector).then(|| "its Deployment".into()))
}

fn keeps_its_replacement_out(pod: &Pod) -> Option<Obstacle> {
    let released = pod.released_labels();
    pod.surge.affinity.iter().find_map(|term| {
        let matches_released = term.selector.matches(&released);
        if !term.is_anti {
            return matches_released.then_some(Obstacle::Affinity);
        }
        // The scheduler also holds the released pod's own term against the replacement.
        let matches_either = matches_released || term.selector.matches(&pod.labels);
        (matches_either && term.topology_key != HOST).then_some(Obstacle::AntiAffinity)
    })
}

/// Whether its workload's pods can only run on one node, so that no replacement starts until all
/// have gone. `access_modes` is as for `Eligibility::of`.
pub fn must_share_a_node(
    pod: &Pod,
    mut access_modes: impl FnMut(&str) -> Option<Vec<String>>,
) -> Option<bool> {
    for (pvc, _) in &pod.surge.named_pvcs {
        if !spans_nodes(&access_modes(pvc)?) {
            return Some(true);
        }
    }
    Some(pod.surge.has_inline_ebs_volume || is_drawn_to_its_own_node(pod))
}

pub fn is_drawn_to_its_own_node(pod: &Pod) -> bool {
    let mut terms = pod.surge.affinity.iter();
    terms.any(|term| {
        !term.is_anti && term.topology_key == HOST && term.selector.matches(&pod.labels)
    })
}

fn spans_nodes(access_modes: &[String]) -> bool {
    access_modes
        .iter()
        .any(|mode| mode == "ReadOnlyMany" || mode == "ReadWriteMany")
}

/// Whether two pods on two nodes can have the volume, with neither writing it.
fn can_be_shared(access_modes: &[String], is_read_only: bool) -> bool {
    let is_for_readers = |mode: &String| mode == "ReadOnlyMany";
    spans_nodes(access_modes) && (is_read_only || access_modes.iter().all(is_for_readers))
}

/// How much of a quota's resource one more such pod takes.
fn use_of(pod: &Pod, resource: &str) -> f64 {
    if matches!(resource, "pods" | "count/pods") {
        return 1.0;
    }
    let is_it = |name: &str| name == resource || name.strip_prefix("requests.") == Some(resource);
    let used = pod.surge.resources.iter().find(|(name, _)| is_it(name));
    used.map_or(0.0, |(_, quantity)| *quantity)
}

impl Quota {
    fn lacks_room_for(&self, pod: &Pod) -> Option<Obstacle> {
        let is_short =
            |(resource, room): &(&String, &f64)| use_of(pod, resource) > room.max(0.0) + ROUNDING;
        let (resource, _) = self.room.iter().find(is_short)?;
        Some(Obstacle::Quota {
            quota: self.name.clone(),
            resource: resource.clone(),
        })
    }

    /// Counts the replacement of a pod that is released, which the quota's status does not show yet.
    pub(super) fn reserve_for(&mut self, pod: &Pod) {
        for (resource, room) in &mut self.room {
            *room -= use_of(pod, resource);
        }
    }
}
