//! Tells what a surge has done: in words, in metrics, and in Events on the workload.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Semaphore;

use super::Sinks;
use super::events::{LONGEST_MESSAGE, LONGEST_WAIT, wait_for_budget};
use super::messages::span;
use crate::cluster::{Cluster, bounded};
use crate::engine::objects::ApiError;
use crate::engine::protocol::{SurgeReport, SurgeResult};
use crate::engine::surge::{SurgeChange, SurgeRecord};
use crate::log::{self, LogLine, Priority};
use crate::util::text::printable;

/// More Events at once would delay the gates in a busy API server.
const EVENTS_IN_FLIGHT: usize = 8;

/// What follows a pod's name, in the log and below a report.
pub fn describe(surge: &SurgeReport) -> String {
    let why = surge.why.as_deref().unwrap_or("no reason was given");
    match surge.result {
        SurgeResult::Waiting => format!("is not evicted yet: {why}"),
        SurgeResult::Replaced => format!("was replaced first, in {}", span(surge.waited())),
        SurgeResult::NotReplaced => format!("is not replaced first: {why}"),
    }
}

pub fn line(record: &SurgeRecord) -> LogLine {
    let (pod, workload, change) = match record {
        SurgeRecord::Warning(text) => {
            return LogLine {
                priority: Priority::Warning,
                text: text.clone(),
                ..LogLine::default()
            };
        }
        SurgeRecord::Pod {
            pod,
            workload,
            change,
            ..
        } => (pod, workload, change),
    };
    let text = match change {
        SurgeChange::Released => {
            format!("released {pod}, so that {workload} starts its replacement")
        }
        SurgeChange::Replaced(after) => {
            format!("{pod} has been replaced after {}, and may go", span(*after))
        }
        SurgeChange::NotReleased(why) => format!("{pod} is not released: {why}"),
        SurgeChange::Undone(why) => format!("gave {pod} back to its ReplicaSet: {why}"),
    };
    LogLine {
        priority: Priority::Info,
        text,
        pod: Some(pod.to_string()),
        ..LogLine::default()
    }
}

/// The reports of a surge.
pub struct SurgeReporter {
    sinks: Sinks,
    cluster: Cluster,
    event_turns: Arc<Semaphore>,
}

impl SurgeReporter {
    pub fn new(sinks: &Sinks, cluster: &Cluster) -> SurgeReporter {
        SurgeReporter {
            sinks: sinks.clone(),
            cluster: cluster.clone(),
            event_turns: Arc::new(Semaphore::new(EVENTS_IN_FLIGHT)),
        }
    }

    pub fn report(&self, record: &SurgeRecord) {
        if self.sinks.log {
            log::write(line(record));
        }
        self.sinks.metrics.count_surge(record);
        self.post_event(record);
    }

    fn post_event(&self, record: &SurgeRecord) {
        let SurgeRecord::Pod {
            pod,
            workload,
            workload_uid,
            change,
        } = record
        else {
            return;
        };
        let (reason, kind) = match change {
            SurgeChange::Released => ("SurgeStarted", "Normal"),
            SurgeChange::Replaced(_) => ("SurgeCompleted", "Normal"),
            SurgeChange::Undone(_) => ("SurgeUndone", "Normal"),
            SurgeChange::NotReleased(_) => ("SurgeNotPossible", "Warning"),
        };
        let time = Timestamp::now().strftime("%FT%TZ").to_string();
        let message = printable(&line(record).text);
        let event = json!({
            "metadata": {"generateName": "drainlock."},
            "involvedObject": {
                "apiVersion": workload.api_version,
                "kind": workload.kind,
                "namespace": workload.namespace,
                "name": workload.name,
                "uid": workload_uid,
            },
            "related": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "reason": reason,
            "message": message.chars().take(LONGEST_MESSAGE).collect::<String>(),
            "type": kind,
            "source": {"component": "drainlock"},
            "reportingComponent": "drainlock",
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let namespace = workload.namespace.clone();
        let cluster = self.cluster.clone();
        let budget = self.sinks.budget.clone();
        let turns = self.event_turns.clone();
        let errors = self.sinks.metrics.errors("events");
        // An Event is not worth a retry or a warning: the log and the report have the same.
        tokio::spawn(async move {
            let posted: Result<(), ApiError> = async {
                let _turn = bounded(LONGEST_WAIT, async { Ok(turns.acquire().await) }).await?;
                wait_for_budget(&budget).await?;
                cluster.post_event(&namespace, &event).await
            }
            .await;
            posted.map_err(|_| errors.inc())
        });
    }
}
