//! Which nodes a command is about, and as whom it asks.

use std::collections::BTreeMap;

use anyhow::Context as _;
use clap::Args;

use super::failure::Reason;
use super::kubeconfig::KubeconfigFlags;
use crate::cluster::{Cluster, FEW_NODES, Identity, NodeApi};
use crate::config::ConfigError;
use crate::engine::Selector;
use crate::engine::objects::{ApiError, Node};
use crate::runner::context::Context;
use crate::runner::group_drain::GroupScope;

/// The flags that choose a command's nodes and its credentials.
#[derive(Args)]
pub struct Targets {
    /// A node, instead of this one; may be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    names: Vec<String>,
    /// The nodes that match this label selector, instead of this one
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Succeed if the selector matches no node
    #[arg(long)]
    allow_empty: bool,
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
}

impl Targets {
    pub fn is_this_node(&self) -> bool {
        self.names.is_empty() && self.selector.is_none()
    }

    /// `found` are the nodes that `find` gave.
    pub fn scope(&self, found: &[Node]) -> GroupScope {
        let is_local = self.is_this_node();
        GroupScope {
            selector: self.selector.clone(),
            names: match is_local {
                true => found.iter().map(|node| node.name.clone()).collect(),
                false => self.names.clone(),
            },
            is_local,
        }
    }

    /// For commands that change nodes: an unset shell variable must not select the whole cluster.
    pub fn refuse_blank_selector(&self) -> Result<(), ConfigError> {
        match self.selector.as_deref().map(str::trim) {
            Some("") => Err(ConfigError::new(
                "--selector",
                "it is empty; for every node, write kubernetes.io/hostname",
            )),
            _ => Ok(()),
        }
    }

    /// With kubelet's credentials if the command is about this node, and no others are named.
    pub async fn connect(&self, context: &Context, is_this_node: bool) -> anyhow::Result<Cluster> {
        let cluster = match is_this_node && !self.kubeconfig.are_given() {
            true => context.cluster(Identity::Node),
            false => self.kubeconfig.cluster(context),
        };
        prepare_credentials(&cluster).await?;
        Ok(cluster)
    }

    /// The nodes, in order of name.
    pub async fn find(&self, context: &Context) -> anyhow::Result<(Cluster, Vec<Node>)> {
        let cluster = self.connect(context, self.is_this_node()).await?;
        let mut nodes = match &self.selector {
            Some(selector) => list_matching(&cluster, selector).await?,
            None => Vec::new(),
        };
        if self.names.len() > FEW_NODES {
            // A node that the list does not give is read below, which also says what is wrong.
            nodes.extend(cluster.nodes_named(&self.names).await.unwrap_or_default());
        }
        let unread = self
            .names
            .iter()
            .filter(|name| nodes.iter().all(|node| node.name != **name));
        let named: Vec<_> = unread.map(|name| NodeApi::named(&cluster, name)).collect();
        for node in named
            .into_iter()
            .chain(self.is_this_node().then(|| NodeApi::own(&cluster)))
        {
            let name = node
                .name()
                .await
                .context("cannot tell which node this is; pass --node or --selector")?;
            match node.read().await {
                Err(ApiError::NotFound) => {
                    let message =
                        format!("there is no node {name}; `kubectl get nodes` lists them");
                    return Err(Reason::NotFound.error(message));
                }
                read => nodes.push(read.with_context(|| format!("cannot read node {name}"))?),
            }
        }
        if nodes.is_empty() && !self.allow_empty {
            let selector = self.selector.as_deref().unwrap_or_default();
            let message = format!("no node matches {selector}; pass --allow-empty if that is fine");
            return Err(Reason::NoMatch.error(message));
        }
        let by_name: BTreeMap<_, _> = nodes
            .into_iter()
            .map(|node| (node.name.clone(), node))
            .collect();
        Ok((cluster, by_name.into_values().collect()))
    }
}

pub async fn prepare_credentials(cluster: &Cluster) -> anyhow::Result<()> {
    let prepared = cluster.credentials.prepare().await;
    prepared.map_err(|failure| match failure {
        ApiError::NoKubeconfig => Reason::Credentials.error(
            "there is no kubeconfig; run as root on a node, or pass --kubeconfig with --node or --all",
        ),
        ApiError::Denied(why) => Reason::Credentials.error(why),
        other => other.into(),
    })
}

async fn list_matching(cluster: &Cluster, selector: &str) -> anyhow::Result<Vec<Node>> {
    let listed = cluster
        .nodes(selector)
        .await
        .map_err(|failure| match failure {
            ApiError::Denied(why) if Selector::try_from(selector.to_owned()).is_err() => {
                Reason::Usage.error(why)
            }
            other => other.into(),
        });
    listed.with_context(|| format!("cannot list the nodes that match {selector:?}"))
}

/// Without its daemon's selectors, pods that are meant to stay on the node would be evicted.
pub fn require_readable_selectors(node: &Node) -> anyhow::Result<()> {
    match &node.pod_selectors.error {
        Some(error) => {
            Err(Reason::Refused.error(format!("node {}, {error}; mend or remove it", node.name)))
        }
        None => Ok(()),
    }
}
