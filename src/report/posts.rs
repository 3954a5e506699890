//! What webhooks are told, in words that someone can act on with no other source at hand.

use std::time::Duration;

use super::messages;
use crate::aws::Imds;
use crate::cluster::NodeApi;
use crate::engine::protocol::{NoticeReport, Origin, PodReport, Report};
use crate::engine::{Mode, NoticeAction, NoticeKind, millis};
use crate::template::{WebhookData, WebhookEvent, example_report};

/// How many pods a text names in each list. The report has them all.
const MOST_NAMED: usize = 20;
/// How long a post waits to learn which machine it is about.
const NAMING_TIMEOUT: Duration = millis(500);
const NAMING_INTERVAL: Duration = millis(20);
const TEST: &str = "a test by `drainlock config test-webhooks`; no node is going";

pub fn of_notice(event: WebhookEvent, notice: &NoticeReport, report: Report) -> WebhookData {
    let lead = match event {
        WebhookEvent::Worse => "now also ",
        WebhookEvent::Scheduled => "ahead: ",
        _ => "",
    };
    let mut text = format!("{lead}{}", messages::notice(notice));
    // An incident's end says so too, but that of scheduled maintenance may be days away.
    if event == WebhookEvent::Scheduled && report.mode == Mode::Observe {
        text += "; this node only observes, and will not be drained";
    }
    WebhookData {
        notice: Some(notice.clone()),
        ..WebhookData::new(event, text, report)
    }
}

pub fn of_end(report: &Report) -> WebhookData {
    let text = format!("{}{}", messages::summary(report), harmed_pods(report));
    WebhookData::new(WebhookEvent::End, text, report.clone())
}

/// It has the pods of an example, since a template for the end of an incident may need some.
pub fn of_test(cluster_name: Option<String>) -> serde_json::Result<WebhookData> {
    let now = jiff::Timestamp::now();
    let notice = NoticeReport {
        kind: NoticeKind::Manual,
        id: "test".into(),
        detail: TEST.into(),
        action: NoticeAction::Notify,
        seen: now,
        deadline: None,
        not_before: None,
        not_after: None,
    };
    let report = Report {
        node: Some("drainlock-test".into()),
        origin: Origin {
            cluster_name,
            started_by: crate::host::login_name(),
            ..Origin::default()
        },
        rehearsal: true,
        pods: example_report()?.pods,
        ..Report::of_notice(notice)
    };
    Ok(WebhookData::new(WebhookEvent::Test, TEST.into(), report))
}

/// Names the pods that were forced or not drained, each with what refused its eviction.
pub fn harmed_pods(report: &Report) -> String {
    let forced = report.pods.iter().filter(|pod| pod.forced.is_some());
    list("forced", forced.collect()) + &list("not drained", report.lost().collect())
}

fn list(title: &str, pods: Vec<&PodReport>) -> String {
    let describe = |pod: &&PodReport| match pod.refused_by.as_ref().or(pod.reason.as_ref()) {
        Some(why) => format!("{} ({why})", pod.id),
        None => pod.id.to_string(),
    };
    let named: Vec<String> = pods.iter().take(MOST_NAMED).map(describe).collect();
    match pods.len() - named.len() {
        _ if named.is_empty() => String::new(),
        0 => format!("; {title}: {}", named.join(", ")),
        more => format!("; {title}: {} and {more} more", named.join(", ")),
    }
}

/// The end of each text, such as ` [cluster shop, instance i-0abc, m6i.large, us-west-2a]`.
pub fn origin(origin: &Origin) -> String {
    let parts = [
        ("cluster ", &origin.cluster_name),
        ("instance ", &origin.instance_id),
        ("", &origin.instance_type),
        ("", &origin.zone),
        ("group ", &origin.group),
        ("started by ", &origin.started_by),
    ];
    let known = parts
        .iter()
        .filter_map(|(label, value)| Some(format!("{label}{}", value.as_ref()?)));
    match known.collect::<Vec<_>>().join(", ") {
        known if known.is_empty() => known,
        known => format!(" [{known}]"),
    }
}

/// A notice that stands when the daemon starts is seen before the Node's name and the instance's
/// identity are. This waits for those reads, and makes none of its own.
pub async fn name_this_machine(report: &mut Report, node: &NodeApi, imds: &Imds) {
    let fill_in = async {
        loop {
            let learnt = super::origin_from_aws(node, Some(imds));
            report.origin = std::mem::take(&mut report.origin).or(learnt);
            report.node = report.node.take().or(node.known_name().map(str::to_owned));
            if report.node.is_some() && report.origin.instance_id.is_some() {
                return;
            }
            tokio::time::sleep(NAMING_INTERVAL).await;
        }
    };
    let _ = tokio::time::timeout(NAMING_TIMEOUT, fill_in).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::protocol::{Outcome, PodState};

    #[test]
    fn an_end_names_forced_and_lost_pods_with_their_budgets_up_to_a_limit() {
        let mut report = example_report().unwrap();
        assert_eq!(harmed_pods(&report), "; forced: shop/b (budget shop/db)");

        let blocked = PodReport {
            state: PodState::Blocked,
            forced: None,
            ..report.pods[0].clone()
        };
        report.pods = vec![blocked; MOST_NAMED + 3];
        report.outcome = Some(Outcome::Interrupted);
        let text = harmed_pods(&report);
        assert!(text.starts_with("; not drained: shop/b (budget shop/db), "));
        assert!(text.ends_with(" and 3 more"), "{text}");
    }
}
