//! `drainlock history --node`, `--instance` and `--all`: the history that the controller keeps.

use anyhow::Context as _;
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use super::failure::Reason;
use super::kubeconfig::KubeconfigFlags;
use super::{CommandResult, history, output, targets};
use crate::cluster::{Cluster, FLEET};
use crate::engine::fleet::ObservedFleet;
use crate::engine::history::{HistoryEntry, InferredEnd, KEPT_FOR, PodTotals, SHARDS, shard_name};
use crate::engine::objects::ApiError;
use crate::engine::protocol::Outcome;
use crate::report::messages::{self, count};
use crate::runner::context::Context;

const WHERE_TO_LOOK: &str = "look at `sudo drainlock history` on a node that is still there, at \
    `kubectl get events -A --field-selector source=drainlock` for about an hour, at your webhooks' \
    messages, or at the node's journal if it is shipped";

/// The flags that choose incidents from the cluster's history.
#[derive(Args)]
#[command(group = ArgGroup::new("credentials").args(["kubeconfig", "context"]).multiple(true).requires("query"))]
pub struct Query {
    /// A node's incidents, also if it is gone; may be repeated. It needs the controller
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',', group = "query", value_parser = NonEmptyStringValueParser::new())]
    nodes: Vec<String>,
    /// An EC2 instance's incidents, likewise
    #[arg(long = "instance", value_name = "ID", value_delimiter = ',', group = "query", value_parser = NonEmptyStringValueParser::new())]
    instances: Vec<String>,
    /// The incidents of all nodes, a line for each
    #[arg(long, group = "query")]
    all: bool,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
}

impl Query {
    pub fn is_given(&self) -> bool {
        self.all || !self.nodes.is_empty() || !self.instances.is_empty()
    }

    fn matches(&self, entry: &HistoryEntry) -> bool {
        let is_among = |asked: &[String], name: &str| {
            asked.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
        };
        let instance = entry.report.origin.instance_id.as_deref();
        self.all
            || is_among(&self.nodes, entry.node())
            || instance.is_some_and(|instance| is_among(&self.instances, instance))
    }

    fn subject(&self) -> String {
        match self.all {
            true => "any node".into(),
            false => messages::some_of(self.nodes.iter().chain(&self.instances)),
        }
    }
}

pub async fn run(
    context: &Context,
    query: Query,
    last: Option<usize>,
    json: bool,
) -> CommandResult {
    let cluster = query.kubeconfig.cluster(context);
    targets::prepare_credentials(&cluster).await?;
    let (entries, has_controller) = tokio::join!(read_entries(&cluster), has_controller(&cluster));
    let Some(mut entries) = entries? else {
        let why = match has_controller {
            Some(true) => "the controller has not been able to create it, and its log says why",
            _ => "it takes `drainlock controller`",
        };
        let message = format!("this cluster keeps no history, as {why}; {WHERE_TO_LOOK}");
        return Err(Reason::NotFound.error(message));
    };
    entries.retain(|entry| query.matches(entry));
    entries.sort_by_key(|entry| entry.report.started);
    let doubt = match has_controller {
        Some(true) => None,
        Some(false) => Some("no controller is running, so the history is not being kept"),
        None => Some("it is not known whether a controller still keeps the history"),
    };
    let nothing = format!("nothing is recorded for {}", query.subject());
    match doubt {
        Some(doubt) if entries.is_empty() => {
            return Err(Reason::NotFound.error(format!("{nothing}, but {doubt}; {WHERE_TO_LOOK}")));
        }
        Some(doubt) => output::warning(&format!("{doubt}; for later incidents, {WHERE_TO_LOOK}")),
        None => {}
    }
    let shown = history::latest(&entries, last);
    if json {
        output::json(&json!({"controller": has_controller, "incidents": shown}))?;
    } else if entries.is_empty() {
        let days = KEPT_FOR.as_secs() / 86_400;
        output::line(format!(
            "{nothing}; the history has what the controller has seen, for {days} days at most"
        ));
    } else if query.all {
        print_table(shown);
    } else {
        print_each(shown);
    }
    Ok(true)
}

/// `None` if the fleet's ConfigMap, on which the controller says so, cannot be read.
async fn has_controller(cluster: &Cluster) -> Option<bool> {
    let reply = cluster.config_map(FLEET).await;
    let is_known = matches!(reply, Ok(_) | Err(ApiError::NotFound));
    let mut fleet = ObservedFleet::default();
    fleet.see(reply);
    is_known.then(|| fleet.has_controller(Timestamp::now()))
}

/// `None` if there is no history at all. An entry that cannot be read is named, and hides no other.
async fn read_entries(cluster: &Cluster) -> anyhow::Result<Option<Vec<HistoryEntry>>> {
    let names: Vec<String> = (0..SHARDS).map(shard_name).collect();
    let replies = join_all(names.iter().map(|name| cluster.config_map(name))).await;
    let mut entries = None;
    for (name, reply) in names.iter().zip(replies) {
        let shard = match reply {
            Err(ApiError::NotFound) => continue,
            Err(failure @ ApiError::Denied(_)) => Err(failure).context(format!(
                "cannot read the history; it takes the role of packaging/kubernetes/operator.yaml. \
                 Without that, {WHERE_TO_LOOK}"
            ))?,
            reply => reply.context(format!("cannot read the history in ConfigMap {name}"))?,
        };
        let readable = shard.data.iter().filter_map(|(key, text)| {
            let warn = |why: &String| {
                output::warning(&format!("{key} in ConfigMap {name} cannot be read: {why}"));
            };
            HistoryEntry::read(text).inspect_err(warn).ok()
        });
        entries.get_or_insert_with(Vec::new).extend(readable);
    }
    Ok(entries)
}

fn outcome(entry: &HistoryEntry) -> &'static str {
    match entry.report.outcome {
        Some(outcome) => outcome.name(),
        None if entry.is_open() => "in progress",
        None => "not known",
    }
}

fn totals(totals: PodTotals) -> String {
    let PodTotals {
        gone,
        evicted,
        forced,
        ..
    } = totals;
    let pods = count(totals.pods, "pod");
    format!("{gone} of {pods} gone, {evicted} evicted, {forced} forced")
}

fn print_table(entries: &[HistoryEntry]) {
    let row = |entry: &HistoryEntry| {
        let report = &entry.report;
        [
            format!("{:.0}", report.started),
            entry.node().to_owned(),
            report.origin.instance_id.clone().unwrap_or_default(),
            history::cause(report),
            outcome(entry).to_owned(),
            totals(entry.totals),
            report.id.clone(),
        ]
    };
    output::table(
        [
            "STARTED", "NODE", "INSTANCE", "CAUSE", "OUTCOME", "PODS", "INCIDENT",
        ],
        entries.iter().map(row),
    );
}

fn print_each(entries: &[HistoryEntry]) {
    for (number, entry) in entries.iter().enumerate() {
        if number > 0 {
            output::line("");
        }
        let report = &entry.report;
        // The usual summary counts the pods that are listed, and is for an incident that has ended.
        let summary = match report.outcome {
            Some(_) if entry.unlisted_pods() == 0 => messages::summary(report),
            _ => format!(
                "{} incident {}, {}: {}",
                history::cause(report),
                report.id,
                outcome(entry),
                totals(entry.totals)
            ),
        };
        history::print(report, &format!("{}: {summary}", entry.node()));
        if let unlisted @ 1.. = entry.unlisted_pods() {
            output::line(format!(
                "not listed, to save room: {}",
                count(unlisted, "pod")
            ));
        }
        if let Some(caveat) = caveat(entry) {
            let updated = entry.updated;
            output::line(format!("this is as of {updated:.0}; {caveat}"));
        }
    }
}

/// Why a drain's report may not be its whole story.
fn caveat(entry: &HistoryEntry) -> Option<&'static str> {
    if let Some(Outcome::Cordoned | Outcome::Notified) = entry.report.outcome {
        return None;
    }
    Some(match entry.inferred_end {
        None if entry.is_open() => "no later report has come",
        None => return None,
        Some(InferredEnd::NodeDeleted) => "then the Node was deleted, with no report of the end",
        Some(InferredEnd::NodeDown) => "then the deadline passed, and the Node was not Ready",
        Some(InferredEnd::NoLongerOnNode) => {
            "then the Node was restored, with no report of the end"
        }
        Some(InferredEnd::Unknown) => "then the Node was deleted, while no controller ran",
    })
}
