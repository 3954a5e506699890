//! `drainlock drain`: checks the nodes and the rights, then runs and shows a group drain.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context as _;
use clap::Args;
use clap::builder::BoolishValueParser;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::failure::Reason;
use super::progress::ProgressDisplay;
use super::targets::Targets;
use super::{CommandResult, dry_run, duration, output, signals};
use crate::cluster::Cluster;
use crate::config::DrainSettings;
use crate::engine::drain::{DrainCause, Treatment};
use crate::engine::group_drain::{GroupEvent, GroupOptions, OwnPod, StopReason};
use crate::engine::objects::{Node, Pod};
use crate::engine::protocol::Record;
use crate::engine::{Rules, Selector, SurgeMode, secs};
use crate::host::{self, clock, own_pod};
use crate::runner::context::Context;
use crate::runner::group_drain::{GroupRunner, GroupScope};

const REVIEWS_AT_ONCE: usize = 8;
const LAST_REPORTS: Duration = secs(2);
/// Long enough for every retry of a post that is refused.
const LAST_POST: Duration = secs(15);

/// The options of `drainlock drain`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// How many nodes of one zone drain at a time
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    /// Fail if the whole run takes longer
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    timeout: Duration,
    /// Fail if a replacement pod is not created, or finds no node, for this long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    schedule_timeout: Duration,
    /// Give each node this long, overriding budgets at each pod's last safe moment
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    deadline: Option<Duration>,
    /// Evict pods that no controller would replace
    #[arg(long)]
    force: bool,
    /// Evict the pods of StatefulSets whose only storage is an emptyDir, and lose that data
    #[arg(long)]
    delete_emptydir_data: bool,
    /// Leave the pods with these labels to finish [default: drain.wait_for_pods]
    #[arg(long, value_name = "SELECTOR", value_parser = |text: &str| Selector::try_from(text.to_owned()))]
    wait_for_pods: Option<Selector>,
    /// Leave running Jobs to finish [default: drain.wait_for_jobs]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    wait_for_jobs: Option<bool>,
    /// Which pods get their replacements before they are evicted: needed, all or off [default: drain.surge]
    #[arg(long, value_name = "MODE", value_parser = surge_mode)]
    surge: Option<SurgeMode>,
    /// Leave the nodes cordoned after a failure
    #[arg(long)]
    keep_cordoned: bool,

    /// Let the selector match every node of the cluster
    #[arg(long)]
    all_nodes: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON, and the progress on standard error
    #[arg(long)]
    json: bool,
}

/// What a run starts from.
struct Prepared {
    cluster: Cluster,
    options: GroupOptions,
    nodes: Vec<(Node, Vec<Pod>)>,
    scope: GroupScope,
    started_by: Option<String>,
}

fn surge_mode(text: &str) -> Result<SurgeMode, &'static str> {
    serde_json::from_value(text.trim().to_lowercase().into())
        .map_err(|_| "write needed, all or off")
}

impl Arguments {
    /// Puts the flags that say which pods may go in place of the settings.
    fn apply_to(&self, settings: &mut DrainSettings) {
        settings.force = self.force;
        settings.surge = self.surge.unwrap_or(settings.surge);
        settings.delete_emptydir_data = self.delete_emptydir_data;
        settings.wait_for_jobs = self.wait_for_jobs.unwrap_or(settings.wait_for_jobs);
        if let Some(selector) = &self.wait_for_pods {
            settings.wait_for_pods = selector.clone();
        }
    }
}

pub async fn run(mut context: Context, arguments: Arguments) -> CommandResult {
    arguments.apply_to(&mut context.settings.drain);
    arguments.targets.refuse_blank_selector()?;
    let mut display = ProgressDisplay::new(arguments.json);
    let (sender, mut receiver) = mpsc::unbounded_channel();
    signals::forward(&sender)?;
    let prepared = tokio::select! {
        prepared = prepare(&context, &arguments) => prepared,
        _ = receiver.recv() => Err(Reason::Interrupted.error(StopReason::Interrupted)),
    };
    let Prepared {
        cluster,
        options,
        nodes,
        scope,
        started_by,
    } = prepared.inspect_err(|error| display.fail_early(error))?;
    if arguments.dry_run {
        return dry_run::show(options, &context.settings.rules(), nodes, arguments.json);
    }
    if nodes.len() > 1 {
        name_pods_to_finish(&mut display, &context.settings.rules(), &nodes);
    }
    let mut drain = GroupRunner::new(context, cluster, options, nodes, scope, started_by, sender);
    loop {
        for record in drain.step_surge() {
            display.surge(&record);
        }
        for record in drain.step_group() {
            display.progress(&record, &drain.runner);
        }
        if drain.group.result().is_some() {
            break;
        }
        display.refresh(&drain.group, &drain.runner);
        for (node, records) in drain.step_nodes(&mut receiver).await {
            for record in &records {
                display.record(&node, record);
            }
        }
    }
    drain.post_end();
    deliver_reports(&drain, &mut receiver).await;
    let group = drain.group;
    let drained = matches!(group.result(), Some(Ok(_)));
    let interrupted = async {
        next_signal(&mut receiver).await;
        // A second Ctrl-C must not cost a live reader the result.
        tokio::time::sleep(LAST_REPORTS).await;
    };
    tokio::select! {
        verdict = tokio::task::spawn_blocking(move || display.finish(&group)) => verdict?,
        () = interrupted => Ok(drained),
    }
}

async fn next_signal(events: &mut mpsc::UnboundedReceiver<GroupEvent>) {
    while !matches!(
        events.recv().await,
        Some(GroupEvent::Interrupted | GroupEvent::Terminated)
    ) {}
}

/// Waits for the run's last post, unless someone wants the command to end.
async fn deliver_reports(drain: &GroupRunner, events: &mut mpsc::UnboundedReceiver<GroupEvent>) {
    let patience = match drain.group.result() {
        Some(Err(StopReason::Interrupted)) => LAST_REPORTS,
        _ => LAST_POST,
    };
    let posted = async {
        tokio::select! {
            posted = timeout(patience, drain.posts_delivered()) => posted.is_ok(),
            () = next_signal(events) => false,
        }
    };
    let (is_posted, _) = tokio::join!(posted, timeout(LAST_REPORTS, drain.reports_delivered()));
    if !is_posted {
        output::warning("a webhook has not answered, and may not have been told of the end");
    }
}

/// Each node's drain names them too, but its turn may be long in coming.
fn name_pods_to_finish(display: &mut ProgressDisplay, rules: &Rules, nodes: &[(Node, Vec<Pod>)]) {
    let now = clock::now().wall;
    for (node, pods) in nodes {
        let rules = rules.with_published(&node.pod_selectors);
        for pod in pods.iter().filter(|pod| pod.skip_reason(&rules).is_none()) {
            if let Treatment::Wait(why, _) = Treatment::of(pod, &rules, DrainCause::Manual, now) {
                let record = Record::LeftAlone {
                    pod: pod.id.clone(),
                    reason: why.to_string(),
                    at_most: None,
                };
                display.record(&node.name, &record);
            }
        }
    }
}

async fn prepare(context: &Context, arguments: &Arguments) -> anyhow::Result<Prepared> {
    let Arguments {
        targets,
        timeout,
        schedule_timeout,
        deadline,
        keep_cordoned,
        ..
    } = arguments;
    let (cluster, nodes) = targets.find(context).await?;

    cluster.expect_node_watches(nodes.len());
    let scope = targets.scope(&nodes);
    let selects_every_node = scope.selector.is_some()
        && !(cluster.has_worker_besides(&nodes).await).context("cannot list the other nodes")?;
    let nodes = cluster
        .pods_of(nodes)
        .await
        .context("cannot list the pods")?;
    require_rights(&cluster, &context.settings.rules(), &nodes).await?;
    let user = cluster.user().await.unwrap_or_default();
    let options = GroupOptions {
        parallel: arguments.parallel.into(),
        timeout: *timeout,
        schedule_timeout: *schedule_timeout,
        deadline: *deadline,
        keep_cordoned: *keep_cordoned,
        all_nodes: arguments.all_nodes,
        selects_every_node,
        own_pod: find_own_pod(user.pod_uid),
    };
    // Kubelet's identity says nothing of who has used it.
    let started_by = user.name.filter(|name| !name.starts_with("system:node:"));
    let started_by = started_by.or_else(host::login_name);
    Ok(Prepared {
        cluster,
        options,
        nodes,
        scope,
        started_by,
    })
}

/// A container that a pod has started has none of kubelet's mounts, but may have the pod's token.
fn find_own_pod(uid_in_token: Option<String>) -> OwnPod {
    let mut pod = own_pod::detect();
    pod.uid = pod.uid.or(uid_in_token);
    pod
}

/// An engine retries a refusal, which here would last until the timeout, with every node cordoned.
async fn require_rights(
    cluster: &Cluster,
    rules: &Rules,
    nodes: &[(Node, Vec<Pod>)],
) -> anyhow::Result<()> {
    let cordon = nodes.first().map(|(node, _)| {
        (
            "patch nodes".to_owned(),
            json!({"verb": "patch", "resource": "nodes", "name": node.name}),
        )
    });
    let pods = nodes.iter().flat_map(|(node, pods)| {
        let rules = rules.with_published(&node.pod_selectors);
        pods.iter()
            .filter(move |pod| pod.skip_reason(&rules).is_none())
    });
    let evictions = pods.map(|pod| &pod.id.namespace).collect::<BTreeSet<_>>().into_iter().map(|namespace| {
        let attributes =
            json!({"verb": "create", "resource": "pods", "subresource": "eviction", "namespace": namespace});
        (format!("create pods/eviction in namespace {namespace}"), attributes)
    });
    let asking =
        stream::iter(cordon.into_iter().chain(evictions)).map(async |(right, attributes)| {
            // A server that will not say may still allow it.
            if cluster.is_allowed(attributes).await == Ok(false) {
                let fix = "packaging/kubernetes/operator.yaml has the rights that a drain needs";
                return Err(Reason::Forbidden.error(format!("you may not {right}; {fix}")));
            }
            Ok(())
        });
    asking.buffered(REVIEWS_AT_ONCE).try_collect().await
}
