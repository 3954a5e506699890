//! `drainlock plan`.

mod all;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use clap::Args;
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::json;

use super::failure::{self, Reason};
use super::surge_forecast::{self, SurgeForecast};
use super::targets::{Targets, require_readable_selectors};
use super::{CommandResult, duration, output};
use crate::cluster::{Cluster, NodeApi};
use crate::engine::drain::{
    DrainCause, Forecast, Immovable, NO_TIME, PlannedAction, eviction_costs, load_balancer_delay,
    schedule_of_pod, wait_ends_by,
};
use crate::engine::fleet::{ModeInForce, Pause};
use crate::engine::notices::{SPOT_WARNING, time_given};
use crate::engine::objects::{EvictionRefusal, Offer, Pod, PodId, SkipReason};
use crate::engine::{Mode, NoticeKind, NoticeToDeadline, Now, Rules, Schedule, SurgeMode, secs};
use crate::host::clock;
use crate::runner::context::Context;

/// Dry runs in flight: few, since a forecast must not load the API server.
const MAX_IN_FLIGHT: usize = 8;
/// What a forecast cannot know, which is printed with every plan.
const UNKNOWNS: [&str; 2] = [
    "Each pod is tried alone: pods that share a budget all pass while it has room for one, and will then wait for each other.",
    "A blocked pod is evicted as soon as its budget opens. When that is, and how long pods take to stop, cannot be foreseen.",
];

/// The options of `drainlock plan`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    cluster: all::Options,
    /// The time that the drain has [default: shutdown.budget for a shutdown, 2m for spot,
    /// lifecycle.max_wait for other kinds]
    #[arg(long, value_parser = duration)]
    deadline: Option<Duration>,
    /// The kind of notice: shutdown, spot, lifecycle, maintenance, rebalance, or manual for `drain`
    /// [default: shutdown, or lifecycle if only a hook gives as long as --deadline]
    #[arg(long, value_parser = notice_kind)]
    kind: Option<NoticeKind>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn notice_kind(text: &str) -> Result<NoticeKind, String> {
    let is_named = |kind: &NoticeKind| kind.name().eq_ignore_ascii_case(text.trim());
    let names = NoticeKind::ALL.map(NoticeKind::name).join(", ");
    (NoticeKind::ALL.into_iter().find(is_named)).ok_or(format!("write one of {names}"))
}

/// The drain that is forecast.
#[derive(Clone, Copy)]
struct Scenario {
    kind: NoticeKind,
    deadline: Duration,
}

impl Scenario {
    fn schedule(self, rules: &Rules, now: Now) -> Schedule {
        let window = NoticeToDeadline {
            since: now.moment,
            deadline: now.moment + self.deadline,
        };
        Schedule::new([window], rules.margin)
    }

    fn new(arguments: &Arguments, rules: &Rules) -> Scenario {
        let kind = arguments.kind.unwrap_or(NoticeKind::Shutdown);
        let deadline = arguments.deadline.or(time_given(kind, rules));
        let deadline = deadline.unwrap_or(rules.max_wait);
        let likely_kind = if deadline > rules.shutdown_budget.max(SPOT_WARNING) {
            NoticeKind::Lifecycle
        } else {
            NoticeKind::Shutdown
        };
        Scenario {
            kind: arguments.kind.unwrap_or(likely_kind),
            deadline,
        }
    }
}

/// The forecast for one node, as `plan --json` prints it.
#[derive(Serialize)]
struct NodePlan {
    node: String,
    mode: Mode,
    /// The cause of a pause, which holds this drain unless the machine goes anyway.
    paused: Option<String>,
    /// How long the machine stays up once it is out of its load balancers, if there is time.
    load_balancer_delay_seconds: u64,
    pods: Vec<PodPlan>,
}

/// The forecast for one pod, as `plan --json` prints it.
#[derive(Serialize)]
struct PodPlan {
    #[serde(flatten)]
    id: PodId,
    fate: PlannedAction,
    #[serde(rename = "stays")]
    skip_reason: Option<SkipReason>,
    refused_by: Option<String>,
    /// The dry run was refused for want of a right.
    #[serde(skip)]
    is_forbidden: bool,
    forced_after_seconds: Option<u64>,
    grace_asked_seconds: u64,
    grace_cut_to_seconds: Option<u64>,
    /// The pod's emptyDir and hostPath volumes.
    local_data_lost: Vec<String>,
    /// True if the pod has no controller.
    not_replaced: bool,
    /// Why its work cannot move, whether or not this kind of notice spares it.
    cannot_move: Option<Immovable>,
    /// What its eviction would end or lose.
    costs: Vec<String>,
    /// Missing for a pod that no drain offers for a surge.
    surge: Option<SurgeForecast>,
}

pub async fn run(context: &Context, arguments: Arguments) -> CommandResult {
    let rules = context.settings.rules();
    let scenario = Scenario::new(&arguments, &rules);
    if arguments.cluster.all {
        let cluster = arguments.targets.connect(context, false).await?;
        return all::run(
            &cluster,
            rules,
            scenario,
            &arguments.cluster,
            arguments.json,
        )
        .await;
    }
    let (cluster, nodes) = arguments.targets.find(context).await?;
    let fleet = cluster.fleet_config().await;
    let has_controller = cluster.has_controller().await;
    let fleet = fleet.inspect_err(|why| output::warning(why)).ok();
    let mut listed = Vec::new();
    let uses_nodes = cluster.has_service_through_nodes().await.ok();
    for node in nodes {
        require_readable_selectors(&node)?;
        let rules = rules.with_published(&node.pod_selectors);
        let mode = ModeInForce::of(rules.mode, Some(&node), fleet.as_ref()).mode;
        let mut pods = NodeApi::named(&cluster, &node.name)
            .pods()
            .await
            .with_context(|| format!("cannot list the pods of {}", node.name))?;
        pods.sort_by_key(|pod| pod.id.to_string());
        let pods: Vec<Pod> = pods.into_iter().map(|pod| pod.under(&rules)).collect();
        listed.push((node, rules, mode, pods));
    }
    let mut surges = BTreeMap::new();
    let offers = listed
        .iter()
        .filter(|(_, _, mode, _)| *mode != Mode::Teardown)
        .map(|(node, rules, _, pods)| {
            (
                node.name.clone(),
                offer_of(pods, rules, scenario, &mut surges),
            )
        })
        .collect();
    let can_surge = has_controller || scenario.kind == NoticeKind::Manual;
    surges.extend(surge_forecast::forecast(&cluster, offers, can_surge).await);
    let mut plans = Vec::new();
    for (node, rules, mode, pods) in listed {
        let is_empty = pods.iter().all(|pod| pod.skip_reason(&rules).is_some());
        let is_empty_shutdown = is_empty && scenario.kind == NoticeKind::Shutdown;
        let delay = load_balancer_delay(&rules, Some(&node), uses_nodes, is_empty_shutdown);
        let pods = stream::iter(&pods)
            .map(|pod| {
                let surge = surges.get(&pod.id.uid).cloned();
                plan_pod(&cluster, pod.clone(), &pods, &rules, mode, scenario, surge)
            })
            .buffered(MAX_IN_FLIGHT)
            .collect()
            .await;
        plans.push(NodePlan {
            paused: Pause::of(Some(&node), fleet.as_ref()).map(|pause| pause.to_string()),
            load_balancer_delay_seconds: delay.as_secs(),
            node: node.name,
            mode,
            pods,
        });
    }
    let failure = could_not_tell(&plans);
    if arguments.json {
        let result = json!({"kind": scenario.kind, "controller": has_controller, "deadline_seconds": scenario.deadline.as_secs(), "nodes": plans, "unknown": UNKNOWNS});
        failure::print_json(&result, failure.as_ref())?;
    } else {
        plans.iter().for_each(|plan| table::print(plan, scenario));
        UNKNOWNS.iter().for_each(output::line);
    }
    failure.map_or(Ok(true), Err)
}

/// The failure of a plan in which some pod's fate is unknown.
fn could_not_tell(plans: &[NodePlan]) -> Option<anyhow::Error> {
    let mut pods = plans.iter().flat_map(|plan| &plan.pods);
    let pod = pods.find(|pod| pod.fate == PlannedAction::Unknown)?;
    let (reason, why) = match pod.is_forbidden {
        true => (
            Reason::Forbidden,
            "you may not create pods/eviction, even as a dry run",
        ),
        false => (Reason::Unreachable, "the API server gave no verdict"),
    };
    Some(reason.error(format!(
        "could not tell whether {} can be evicted: {why}",
        pod.id
    )))
}

/// The offer that a drain of these pods would make. Those that there is no time for go into `surges`.
fn offer_of(
    pods: &[Pod],
    rules: &Rules,
    scenario: Scenario,
    surges: &mut BTreeMap<String, SurgeForecast>,
) -> Offer {
    let now = clock::now();
    let mut offer = Offer::under(rules);
    for pod in pods.iter().filter(|_| rules.surge != SurgeMode::Off) {
        let schedule = schedule_of_pod(pod, pods, rules, &scenario.schedule(rules, now));
        let forecast = Forecast::of(
            pod,
            None,
            rules,
            Mode::Enforce,
            scenario.kind.into(),
            &schedule,
            now,
        );
        let Some(workload) = pod
            .offered_for()
            .filter(|_| forecast.fate == PlannedAction::Evicted)
        else {
            continue;
        };
        match wait_ends_by(rules, &schedule, pod).filter(|until| *until > now.moment) {
            Some(until) => offer.insert(workload, &pod.id.uid, now.date_of(until)),
            None => drop(surges.insert(pod.id.uid.clone(), SurgeForecast::no(NO_TIME))),
        }
    }
    offer
}

/// Forecasts what a drain would do with the pod, from a dry run of its eviction.
async fn plan_pod(
    cluster: &Cluster,
    pod: Pod,
    on_node: &[Pod],
    rules: &Rules,
    mode: Mode,
    scenario: Scenario,
    surge: Option<SurgeForecast>,
) -> PodPlan {
    let is_drained = pod.skip_reason(rules).is_none();
    let refusal = if is_drained && pod.terminating.is_none() {
        cluster
            .evict(&pod.id, pod.grace.max(secs(1)), true)
            .await
            .err()
    } else {
        None
    };
    // The replacement is what opens its budget.
    let is_replaced_first = surge
        .as_ref()
        .is_some_and(|it| it.replaced_first == Some(true));
    let refusal = refusal.filter(|it| !is_replaced_first || it.budget().is_none());
    let is_forbidden = refusal
        .as_ref()
        .is_some_and(|it| it.is_for_want_of_a_right());
    let refusal = refusal.map(|refusal| match refusal {
        // That is a verdict on whoever asks, and not on the pod.
        EvictionRefusal::Denied(why) if is_forbidden => EvictionRefusal::Unavailable {
            why,
            retry_after: None,
        },
        other => other,
    });
    let now = clock::now();
    let schedule = schedule_of_pod(&pod, on_node, rules, &scenario.schedule(rules, now));
    let cause = DrainCause::from(scenario.kind);
    let forecast = Forecast::of(&pod, refusal.as_ref(), rules, mode, cause, &schedule, now);
    let runs_on = is_drained && pod.terminating.is_none();
    let is_drained = is_drained && forecast.fate != PlannedAction::Left;
    PodPlan {
        surge,
        is_forbidden,
        cannot_move: Immovable::of(&pod, rules, now.wall).filter(|_| runs_on),
        costs: if is_drained && runs_on {
            eviction_costs(&pod, rules, now.wall)
        } else {
            Vec::new()
        },
        not_replaced: is_drained && !pod.has_controller(),
        fate: forecast.fate,
        skip_reason: forecast.skip_reason,
        refused_by: refusal.as_ref().map(EvictionRefusal::to_string),
        forced_after_seconds: forecast.forced_after.map(|after| after.as_secs()),
        grace_asked_seconds: pod.grace.as_secs(),
        grace_cut_to_seconds: forecast.grace_cut_to.map(|grace| grace.as_secs()),
        local_data_lost: if is_drained {
            pod.local_volumes
        } else {
            Vec::new()
        },
        id: pod.id,
    }
}
