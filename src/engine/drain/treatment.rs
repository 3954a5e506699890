//! Work that cannot move: which pods a drain evicts, waits for, leaves or refuses, by its cause.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::engine::objects::{Activity, Pod};
use crate::engine::{NoticeKind, Rules};

pub const MOVED_REGARDLESS: &str =
    "is moved despite safe-to-evict: \"false\", as it would never finish";

/// Why a node is drained. Ordered so that, of several, the greatest applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DrainCause {
    /// The machine may never go.
    Rebalance,
    /// `drainlock drain`, whose user can be asked.
    Manual,
    /// A lifecycle action or maintenance: the machine goes, but not at once.
    Planned,
    /// Spot or a shutdown: the machine goes within minutes.
    Urgent,
}

impl From<NoticeKind> for DrainCause {
    fn from(kind: NoticeKind) -> DrainCause {
        match kind {
            NoticeKind::Rebalance => DrainCause::Rebalance,
            NoticeKind::Manual => DrainCause::Manual,
            NoticeKind::Lifecycle | NoticeKind::Maintenance => DrainCause::Planned,
            NoticeKind::Spot | NoticeKind::Shutdown => DrainCause::Urgent,
        }
    }
}

/// Why a pod's work cannot move to another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Immovable {
    WaitForPods,
    DoNotDisrupt,
    Job,
    NotSafeToEvict,
    NoController,
    EmptyDirOnly,
}

impl Immovable {
    /// The reason that decides, where several apply: waiting wins.
    pub fn of(pod: &Pod, rules: &Rules, now: Timestamp) -> Option<Immovable> {
        let wait = waits(pod, rules, now).next();
        wait.map(|(why, _)| why).or(loss(pod))
    }

    /// What would be lost with the pod, whether or not it is also waited for.
    pub fn loss_of(pod: &Pod) -> Option<Immovable> {
        loss(pod)
    }

    /// The flag with which `drain` evicts such a pod; `None` for one that it waits for.
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Immovable::NoController => Some("--force"),
            Immovable::EmptyDirOnly => Some("--delete-emptydir-data"),
            _ => None,
        }
    }
}

impl fmt::Display for Immovable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Immovable::WaitForPods => "it matches drain.wait_for_pods",
            Immovable::DoNotDisrupt => "it has karpenter.sh/do-not-disrupt",
            Immovable::Job => "it is running a Job",
            Immovable::NotSafeToEvict => "it has safe-to-evict: \"false\"",
            Immovable::NoController => "no controller would replace it",
            Immovable::EmptyDirOnly => "its StatefulSet's only storage is an emptyDir",
        })
    }
}

/// What a drain does with a running pod while there is time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    Evict,
    /// Left to finish, until this date at most.
    Wait(Immovable, Timestamp),
    /// Left running, and the drain ends without it.
    Leave(Immovable),
    /// Left running at the deadline too, since no machine goes at a rehearsal's.
    Keep(Immovable),
    /// Left running, and the drain fails.
    Refuse(Immovable),
}

impl Treatment {
    pub fn of(pod: &Pod, rules: &Rules, cause: DrainCause, now: Timestamp) -> Treatment {
        let mut waits = waits(pod, rules, now).filter(|(why, _)| {
            cause != DrainCause::Urgent
                || matches!(why, Immovable::WaitForPods | Immovable::DoNotDisrupt)
        });
        let is_allowed = |loss| match loss {
            Immovable::NoController => rules.force,
            _ => rules.delete_emptydir_data,
        };
        match (cause, waits.next(), loss(pod)) {
            _ if pod.terminating.is_some() => Treatment::Evict,
            (DrainCause::Rebalance, Some((why, _)), _) => Treatment::Leave(why),
            (_, Some((why, until)), _) => {
                let latest = waits.fold(until, |latest, (_, until)| latest.max(until));
                Treatment::Wait(why, latest)
            }
            (DrainCause::Rebalance, None, Some(why)) => Treatment::Leave(why),
            (DrainCause::Manual, None, Some(why)) if !is_allowed(why) => Treatment::Refuse(why),
            _ => Treatment::Evict,
        }
    }
}

fn is_owned_by(pod: &Pod, kind: &str) -> bool {
    pod.owner.as_ref().is_some_and(|owner| owner.kind == kind)
}

fn never_finishes(pod: &Pod) -> bool {
    pod.work.is_released || is_owned_by(pod, "ReplicaSet") || is_owned_by(pod, "StatefulSet")
}

/// Each reason to let the pod finish, and until when it holds.
fn waits(pod: &Pod, rules: &Rules, now: Timestamp) -> impl Iterator<Item = (Immovable, Timestamp)> {
    let for_ever_if = |applies: bool| applies.then_some(Timestamp::MAX);
    let is_awaited_job =
        rules.wait_for_jobs && is_owned_by(pod, "Job") && pod.work.safe_to_evict != Some(true);
    let works_until = match pod.work.activity {
        Activity::Working => Some(Timestamp::MAX),
        Activity::Ending(until) => Some(until),
        Activity::Idle | Activity::Ended => None,
    };
    let is_unsafe = pod.work.safe_to_evict == Some(false) && !never_finishes(pod);
    [
        (
            Immovable::WaitForPods,
            for_ever_if(rules.waits_for(&pod.labels)),
        ),
        (Immovable::DoNotDisrupt, pod.undisturbed_until),
        (Immovable::Job, works_until.filter(|_| is_awaited_job)),
        (Immovable::NotSafeToEvict, for_ever_if(is_unsafe)),
    ]
    .into_iter()
    .filter_map(move |(why, until)| Some((why, until.filter(|until| *until > now)?)))
}

/// What would be lost with a pod that is not waited for.
fn loss(pod: &Pod) -> Option<Immovable> {
    let work = &pod.work;
    let has_only_empty_dir =
        !work.has_lasting_storage && work.empty_dirs.iter().any(|volume| volume.on_disk);
    if !pod.has_controller() {
        Some(Immovable::NoController)
    } else if is_owned_by(pod, "StatefulSet")
        && has_only_empty_dir
        && work.safe_to_evict != Some(true)
    {
        Some(Immovable::EmptyDirOnly)
    } else {
        None
    }
}

/// What the pod's eviction costs, in words for the log, `plan` and the report.
pub fn eviction_costs(pod: &Pod, rules: &Rules, now: Timestamp) -> Vec<String> {
    let mut costs = Vec::new();
    if let Some((why, _)) = waits(pod, rules, now).next() {
        costs.push(format!("is stopped before it has finished, though {why}"));
    } else if pod.work.safe_to_evict == Some(false) {
        costs.push(MOVED_REGARDLESS.into());
    }
    let names: Vec<&str> = (pod.work.empty_dirs.iter())
        .map(|volume| volume.name.as_str())
        .collect();
    if !names.is_empty() {
        costs.push(format!("loses the data in emptyDir {}", names.join(", ")));
    }
    costs
}
