//! Tells people what happened: journal, Events, metrics, webhooks and history. Nothing here is
//! waited for, but by an engine that asks for a flush, and then with a bound.

mod events;
pub mod history;
pub mod messages;
pub mod metrics;
pub mod posts;
pub mod risks;
pub mod router_messages;
pub mod run_posts;
pub mod status;
pub mod surge;
mod webhooks;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

pub use metrics::Metrics;
pub use webhooks::Webhooks;

use crate::aws::{AutoScalingClient, Imds};
use crate::cluster::NodeApi;
use crate::engine::incident::{IncidentStatus, NodeEngine};
use crate::engine::objects::Node;
use crate::engine::protocol::{Origin, Record, Report};
use crate::engine::{NoticeKind, RequestBudget};
use crate::host::clock;
use crate::log::{self, LogSubject};
use crate::template::{NodeDetails, WebhookData, WebhookEvent};

/// Bounds the set of warnings already logged, against an endless variety of error texts.
const MOST_WARNINGS: usize = 64;

/// The reports that are on their way.
#[derive(Clone, Default)]
pub struct PendingReports(watch::Sender<()>);

impl PendingReports {
    fn start(&self, delivery: impl Future<Output = Result<(), String>> + Send + 'static) {
        let pending = self.0.subscribe();
        tokio::spawn(async move {
            delivery.await.unwrap_or_else(log::warning);
            drop(pending);
        });
    }

    pub async fn done(self) {
        self.0.closed().await;
    }
}

/// Where the reports of all nodes go.
#[derive(Clone)]
pub struct Sinks {
    /// `drain` shows its progress itself.
    pub log: bool,
    pub history: Option<PathBuf>,
    /// The cluster's name in the settings, and who runs `drain`.
    pub origin: Origin,
    /// Set where the node is this machine.
    pub imds: Option<Arc<Imds>>,
    pub metrics: Arc<Metrics>,
    pub webhooks: Arc<Webhooks>,
    /// Events count against the same budget as the engines' requests.
    pub budget: RequestBudget,
}

/// What the kubeconfig and the instance's identity say, as far as they have been read.
fn origin_from_aws(node: &NodeApi, imds: Option<&Imds>) -> Origin {
    let instance = imds.and_then(Imds::known_instance);
    Origin {
        cluster_name: node.cluster.credentials.eks_cluster_name(),
        instance_id: instance.map(|it| it.instance_id.clone()),
        instance_type: instance.and_then(|it| it.instance_type.clone()),
        zone: instance.and_then(|it| it.availability_zone.clone()),
        ..Origin::default()
    }
}

/// The reports of one node.
pub struct Reporter {
    sinks: Sinks,
    node: NodeApi,
    last_seen: Option<Node>,
    /// The instance's id, where it is not this machine.
    pub instance: Option<String>,
    /// The daemon's client, which learns the instance's group when it looks up hooks.
    pub auto_scaling: Option<Arc<AutoScalingClient>>,
    /// The last incident is remembered, for the restore that follows it.
    pub subject: LogSubject,
    pub deliveries: PendingReports,
    warnings: BTreeSet<String>,
    events: events::Events,
}

impl Reporter {
    pub fn new(sinks: Sinks, node: NodeApi) -> Reporter {
        Reporter {
            sinks,
            node,
            last_seen: None,
            instance: None,
            auto_scaling: None,
            subject: LogSubject::default(),
            deliveries: PendingReports::default(),
            warnings: BTreeSet::new(),
            events: events::Events::default(),
        }
    }

    pub fn see(&mut self, node: &Node) {
        self.last_seen = Some(node.clone());
    }

    pub fn last_seen(&self) -> Option<&Node> {
        self.last_seen.as_ref()
    }

    pub fn incident_status(&self, engine: &NodeEngine) -> Option<IncidentStatus> {
        let mut incident = engine.incident_status(clock::now())?;
        self.complete(engine, &mut incident.report);
        Some(incident)
    }

    pub fn node_name(&self) -> Option<&str> {
        self.node.known_name()
    }

    /// What has been read already of the cluster and the machine. It makes no request.
    pub fn origin(&self, engine: &NodeEngine) -> Origin {
        let of_node = self.last_seen.as_ref().map(Origin::of_node);
        let group = self.auto_scaling.as_ref().and_then(|it| it.known_group());
        let of_notices = Origin {
            instance_id: self.instance.clone(),
            group: engine.group().map(str::to_owned).or(group),
            ..Origin::default()
        };
        let of_aws = origin_from_aws(&self.node, self.sinks.imds.as_deref());
        let given = self.sinks.origin.clone();
        given
            .or(of_node.unwrap_or_default())
            .or(of_notices)
            .or(of_aws)
    }

    /// Adds to a report what its engine does not know.
    fn complete(&self, engine: &NodeEngine, report: &mut Report) {
        report.node = self.node_name().map(str::to_owned).or(report.node.take());
        report.origin = std::mem::take(&mut report.origin).or(self.origin(engine));
    }

    /// Reports the records of one step, and returns those that were not repeats.
    pub fn hear(&mut self, engine: &NodeEngine, mut records: Vec<Record>) -> Vec<Record> {
        let current = || engine.incident().map(|(id, kind)| (id.to_owned(), kind));
        self.subject.node = self.node.known_name().map(str::to_owned);
        // One step can close an incident and open the next.
        let opening = records
            .iter()
            .position(|record| matches!(record, Record::Noticed { opens: true, .. }));
        let mut position = 0;
        records.retain_mut(|record| {
            if opening == Some(position) {
                self.warnings.clear();
            }
            if opening.is_none_or(|opening| position >= opening)
                && let Some(current) = current()
            {
                self.subject.incident = Some(current);
                self.subject.is_rehearsal = engine.is_rehearsing();
            }
            position += 1;
            match record {
                Record::Ended(report) => {
                    self.complete(engine, report);
                    self.subject.incident = Some((report.id.clone(), report.kind));
                    self.subject.is_rehearsal = report.rehearsal;
                }
                Record::Warning(text)
                    if self.warnings.len() >= MOST_WARNINGS
                        || !self.warnings.insert(text.clone()) =>
                {
                    return false;
                }
                _ => {}
            }
            self.report(engine, record);
            true
        });
        records
    }

    fn report(&mut self, engine: &NodeEngine, record: &Record) {
        let Sinks {
            log,
            history,
            metrics,
            budget,
            ..
        } = &self.sinks;
        if *log {
            log::write(messages::line(record, &self.subject));
        }
        metrics.count(record, self.subject.is_rehearsal);
        self.events
            .post(record, &self.subject, &self.node, budget, &self.deliveries);
        if let (Record::Ended(report), Some(directory)) = (record, history) {
            self.deliveries
                .start(history::add(directory.clone(), (**report).clone()));
        }
        // `drain` posts for its whole run.
        let is_manual = |post: &WebhookData| post.report.kind == NoticeKind::Manual;
        if let Some(post) = self.post_of(engine, record).filter(|it| !is_manual(it)) {
            self.post(engine, post);
        }
    }

    fn post_of(&self, engine: &NodeEngine, record: &Record) -> Option<WebhookData> {
        let (event, notice) = match record {
            Record::Ended(report) => return Some(posts::of_end(report)),
            Record::Scheduled(notice) => {
                let mut report = Report::of_notice(notice.clone());
                report.mode = engine.mode_of(self.last_seen());
                self.complete(engine, &mut report);
                return Some(posts::of_notice(WebhookEvent::Scheduled, notice, report));
            }
            Record::Noticed {
                notice,
                opens: true,
                ..
            } => (WebhookEvent::Start, notice),
            Record::Noticed {
                notice,
                worsens: true,
                ..
            } => (WebhookEvent::Worse, notice),
            _ => return None,
        };
        Some(posts::of_notice(
            event,
            notice,
            self.incident_status(engine)?.report,
        ))
    }

    /// What templates may say of the node, beyond its report.
    pub fn details(&self, engine: &NodeEngine) -> NodeDetails {
        let labels = self.last_seen.as_ref().map(|node| node.labels.clone());
        NodeDetails {
            labels: labels.unwrap_or_default(),
            group: engine.group().map(str::to_owned),
        }
    }

    fn post(&self, engine: &NodeEngine, mut post: WebhookData) {
        let Sinks { webhooks, imds, .. } = self.sinks.clone();
        if !webhooks.want(&post) {
            return;
        }
        post.details = self.details(engine);
        let node = self.node.clone();
        self.deliveries.start(async move {
            if let Some(imds) = imds {
                posts::name_this_machine(&mut post.report, &node, &imds).await;
            }
            webhooks.post(post).await;
            Ok(())
        });
    }
}
