//! `drainlock pause` and `drainlock resume`.

use anyhow::Context as _;
use clap::Args;
use serde_json::json;

use super::failure::Reason;
use super::kubeconfig::KubeconfigFlags;
use super::{CommandResult, output};
use crate::cluster::{Cluster, FLEET};
use crate::engine::Mode;
use crate::engine::fleet::Pause;
use crate::engine::objects::{ApiError, Node, Role};
use crate::engine::protection::Protection;
use crate::report::messages::{self, count, some_of};
use crate::runner::context::Context;

/// The options of `drainlock pause` and `drainlock resume`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The pause is set first, so that it holds wherever it can, whatever is found afterwards.
pub async fn pause(context: &Context, arguments: Arguments) -> CommandResult {
    let cluster = arguments.kubeconfig.cluster(context);
    let paused = cluster.set_paused(true).await;
    paused.map_err(|failure| explain(failure, "paused"))?;
    let nodes = cluster.nodes("").await.context(
        "the pause is set, but the Nodes cannot be listed to see whether every daemon obeys it",
    )?;
    if let Some(why) = who_ignores_the_pause(&cluster, &nodes).await {
        return Err(Reason::Incomplete.error(format!("the pause is set, but {why}")));
    }
    if arguments.json {
        output::json(&json!({"paused": true}))?;
        return Ok(true);
    }
    output::line("paused: no turn begins, pods stay, and lifecycle hooks are kept alive");
    output::line("A machine that goes anyway is still drained. To go on, run `drainlock resume`.");
    Ok(true)
}

/// The first that is found, with its fix.
async fn who_ignores_the_pause(cluster: &Cluster, nodes: &[Node]) -> Option<String> {
    let old_daemons = names(nodes, Protection::ignores_pause);
    if !old_daemons.is_empty() {
        return Some(format!(
            "the daemon is too old to obey it on {} ({}); upgrade it there, \
             or run `systemctl stop drainlock` there, which leaves its hook to time out",
            count(old_daemons.len(), "node"),
            some_of(old_daemons)
        ));
    }
    if let Some(node) = nodes.iter().find(|node| node.protection.is_some()) {
        match cluster.node_may_read_fleet(&node.name).await {
            Ok(true) => {}
            Ok(false) => {
                return Some(format!(
                    "nodes may not read {FLEET}, so no daemon obeys it; \
                     apply packaging/kubernetes/fleet.yaml"
                ));
            }
            Err(why) => {
                output::warning(&format!("cannot check that nodes may read {FLEET}: {why}"))
            }
        }
    }
    let in_old_queue = names(nodes, is_claimed_by_old_queue);
    (!in_old_queue.is_empty()).then(|| {
        format!(
            "a `drainlock queue` that is too old to obey it has claimed {}; \
             upgrade it, or scale it to zero",
            some_of(in_old_queue)
        )
    })
}

pub async fn resume(context: &Context, arguments: Arguments) -> CommandResult {
    let cluster = arguments.kubeconfig.cluster(context);
    let resumed = cluster.set_paused(false).await;
    let fleet = resumed.map_err(|failure| explain(failure, "resumed"))?;
    if let Some(pause) = Pause::of(None, Some(&fleet)) {
        return Err(
            Reason::Incomplete.error(format!("the fleet is still {}", messages::pause(&pause)))
        );
    }
    match arguments.json {
        true => output::json(&json!({"paused": false}))?,
        false => output::line("resumed"),
    }
    match cluster.nodes("").await {
        Ok(nodes) => match names(&nodes, |node| node.mistyped_mode().is_some()) {
            mistyped if mistyped.is_empty() => {}
            mistyped => output::warning(&format!(
                "still paused by a mistyped label {}: {}",
                Mode::LABEL,
                some_of(mistyped)
            )),
        },
        Err(why) => output::warning(&format!("cannot check the Nodes' labels: {why}")),
    }
    Ok(true)
}

fn names(nodes: &[Node], matches: impl Fn(&Node) -> bool) -> Vec<&str> {
    let matching = nodes.iter().filter(|node| matches(node));
    matching.map(|node| node.name.as_str()).collect()
}

/// Queue mode publishes no version, but the claims of the first release name no owner.
fn is_claimed_by_old_queue(node: &Node) -> bool {
    node.claim(Role::Queue)
        .is_some_and(|claim| claim.owner.is_none())
}

fn explain(failure: ApiError, done: &str) -> anyhow::Error {
    let reason = Reason::from(&failure);
    reason.error(match failure {
        ApiError::NotFound => format!(
            "nothing is {done}, as there is no ConfigMap kube-system/{FLEET}; \
             apply packaging/kubernetes/fleet.yaml first"
        ),
        ApiError::NoKubeconfig => {
            format!("nothing is {done}, as there is no kubeconfig; pass --kubeconfig")
        }
        ApiError::Denied(why) => format!(
            "nothing is {done}: {why}; packaging/kubernetes/operator.yaml has the rights for it"
        ),
        other => format!("the fleet may not be {done}; try again: {other}"),
    })
}
