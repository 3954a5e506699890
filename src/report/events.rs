//! Kubernetes Events: a handful on the Node and one on each forced pod, however long an incident lasts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::Mutex;

use super::{PendingReports, messages};
use crate::cluster::NodeApi;
use crate::engine::history::{HistoryEntry, REPORT_ANNOTATION};
use crate::engine::objects::{ApiError, PodId};
use crate::engine::protocol::{Outcome, Record};
use crate::engine::{NoticeAction, NoticeKind, RequestBudget, RequestClass, secs};
use crate::host::clock;
use crate::log::LogSubject;
use crate::util::backoff;
use crate::util::text::printable;

const ATTEMPTS: u32 = 3;
/// How long an Event waits for the request budget, which drains use first.
pub const LONGEST_WAIT: Duration = secs(300);
/// The API server refuses more.
pub const LONGEST_MESSAGE: usize = 1000;

/// Posts the Events of one node.
#[derive(Default)]
pub struct Events {
    incident: String,
    /// The reasons that the Node has been given in this incident.
    given: BTreeSet<&'static str>,
    /// Pods' Events go out one at a time, so that they never crowd out the drain.
    pods_turn: Arc<Mutex<()>>,
}

/// With NTH's reasons, where one fits. The flag marks a warning.
fn reason(record: &Record, is_rehearsal: bool) -> Option<(&'static str, bool)> {
    Some(match record {
        // Whoever watches for the reason of a real notice must not take the machine to be going.
        Record::Noticed { .. } if is_rehearsal => ("Rehearsal", false),
        Record::Noticed { notice, .. } => match notice.kind {
            NoticeKind::Shutdown => ("StateChange", false),
            NoticeKind::Spot => ("SpotInterruption", false),
            NoticeKind::Lifecycle => ("ASGLifecycle", false),
            NoticeKind::Maintenance => ("ScheduledEvent", false),
            NoticeKind::Rebalance => ("RebalanceRecommendation", false),
            // A node of a group drain that only waits its turn costs its cordon and nothing more.
            NoticeKind::Manual if notice.action < NoticeAction::Drain => return None,
            NoticeKind::Manual => ("ManualDrain", false),
        },
        Record::Paused(_) => ("DrainPaused", true),
        Record::Refused { first: true, .. } => ("DrainBlocked", true),
        Record::Forced { first: true, .. } => ("DrainForced", true),
        Record::Ended(report) => match report.outcome? {
            Outcome::Drained => ("CordonAndDrain", false),
            Outcome::Incomplete | Outcome::Unreachable | Outcome::Interrupted => {
                ("CordonAndDrainError", true)
            }
            Outcome::Cordoned => ("Cordon", false),
            Outcome::Withdrawn => ("CancelDrain", false),
            Outcome::Observed => ("DrainObserved", false),
            Outcome::NoNode | Outcome::Notified | Outcome::Delegated => return None,
        },
        Record::Restored {
            schedulable: true, ..
        } => ("Uncordon", false),
        _ => return None,
    })
}

impl Events {
    pub fn post(
        &mut self,
        record: &Record,
        subject: &LogSubject,
        node: &NodeApi,
        budget: &RequestBudget,
        deliveries: &PendingReports,
    ) {
        // A restore after a reboot follows no incident of this run.
        let incident = subject.incident.as_ref().map_or_else(
            || format!("{:012x}", fastrand::u64(..1 << 48)),
            |(id, _)| id.clone(),
        );
        if incident != self.incident {
            self.incident = incident;
            self.given.clear();
        }
        let event = |reason, warning, pod| KubernetesEvent {
            node: node.clone(),
            budget: budget.clone(),
            incident: self.incident.clone(),
            is_rehearsal: subject.is_rehearsal,
            reason,
            warning,
            message: printable(&messages::marked_text(record, subject))
                .chars()
                .take(LONGEST_MESSAGE)
                .collect(),
            time: Timestamp::now(),
            pod,
            entry: match record {
                Record::Ended(report) => {
                    Some(HistoryEntry::new((**report).clone(), Timestamp::now()).write())
                }
                _ => None,
            },
        };
        if let Record::Forced { pod, .. } = record {
            let event = event("PodEviction", true, Some(pod.clone()));
            let turn = self.pods_turn.clone();
            deliveries.start(async move {
                let _turn = turn.lock().await;
                event.deliver(1).await
            });
        }
        if let Some((reason, warning)) =
            reason(record, subject.is_rehearsal).filter(|(reason, _)| !self.given.contains(reason))
        {
            deliveries.start(event(reason, warning, None).deliver(ATTEMPTS));
            self.given.insert(reason);
        }
    }
}

struct KubernetesEvent {
    node: NodeApi,
    budget: RequestBudget,
    incident: String,
    is_rehearsal: bool,
    reason: &'static str,
    warning: bool,
    message: String,
    time: Timestamp,
    pod: Option<PodId>,
    /// The report, for the controller's history. An Event outlasts its Node, and a change of leader.
    entry: Option<String>,
}

impl KubernetesEvent {
    async fn deliver(self, attempts: u32) -> Result<(), String> {
        let retries = attempts.saturating_sub(1) as usize;
        let result = (|| self.send())
            .retry(backoff::up_to(secs(2)).with_max_times(retries))
            .when(|failure| {
                matches!(
                    failure,
                    ApiError::Unavailable(_) | ApiError::Throttled { .. }
                )
            })
            .await;
        match result {
            // An outage is logged by the drain, and a pod's namespace may be on its way out.
            Err(ApiError::Denied(why)) if self.pod.is_none() => {
                Err(format!("cannot record Event {}: {why}", self.reason))
            }
            _ => Ok(()),
        }
    }

    /// The name follows from the incident, so a retry or a restart cannot make a second one.
    async fn send(&self) -> Result<(), ApiError> {
        wait_for_budget(&self.budget).await?;
        let node = self.node.name().await?;
        let (namespace, name, object) = match &self.pod {
            Some(PodId {
                namespace,
                name,
                uid,
            }) => (
                namespace.as_str(),
                uid.clone(),
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}),
            ),
            // Kubelet too gives the name as the UID, which is how `kubectl describe` finds these.
            None => (
                "default",
                self.reason.to_lowercase(),
                json!({"kind": "Node", "name": node, "uid": node}),
            ),
        };
        let time = self.time.strftime("%FT%TZ").to_string();
        let mut event = json!({
            "metadata": {"name": format!("drainlock.{}.{name}", self.incident), "annotations": {"drainlock/incident": self.incident}},
            "involvedObject": object,
            "reason": self.reason,
            "message": self.message,
            "type": if self.warning { "Warning" } else { "Normal" },
            "source": {"component": "drainlock", "host": node},
            "reportingComponent": "drainlock",
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        if self.is_rehearsal {
            event["metadata"]["annotations"]["drainlock/rehearsal"] = "true".into();
        }
        if let Some(entry) = &self.entry {
            event["metadata"]["annotations"][REPORT_ANNOTATION] = entry.as_str().into();
        }
        self.node.cluster.post_event(namespace, &event).await
    }
}

pub async fn wait_for_budget(budget: &RequestBudget) -> Result<(), ApiError> {
    let until = clock::now().moment + LONGEST_WAIT;
    while budget
        .take(clock::now().moment, RequestClass::Report, 1)
        .is_err()
    {
        if clock::now().moment >= until {
            return Err(ApiError::Denied(
                "drains have been using the whole request budget".into(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..500))).await;
    }
    Ok(())
}
