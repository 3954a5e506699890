//! `drainlock history`.

use std::io::ErrorKind;

use anyhow::anyhow;
use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::cluster_history::{self, Query};
use super::{CommandResult, output};
use crate::engine::protocol::{PodReport, Report};
use crate::report::{history, messages, posts, surge};
use crate::runner::context::Context;

const NO_DAEMON: &str =
    "no daemon has run on this machine; for the cluster's nodes, pass --node, --instance or --all";

/// The options of `drainlock history`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    query: Query,
    /// Show only so many of the latest
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(context: &Context, arguments: Arguments) -> CommandResult {
    if arguments.query.is_given() {
        return cluster_history::run(context, arguments.query, arguments.last, arguments.json)
            .await;
    }
    let host = &context.host;
    let entries = history::read(&host.state_directory).map_err(|error| {
        let advice = if error.kind() == ErrorKind::PermissionDenied {
            "; it takes root"
        } else {
            ""
        };
        let directory = host.state_directory.display();
        anyhow!(error).context(format!("cannot read the history in {directory}{advice}"))
    })?;
    let readable =
        |entry: Result<Report, String>| entry.inspect_err(|why| output::warning(why)).ok();
    let reports: Vec<Report> = entries.into_iter().filter_map(readable).collect();
    let reports = latest(&reports, arguments.last);
    let has_had_daemon = host.state_directory.exists();
    if arguments.json {
        if !has_had_daemon {
            output::warning(NO_DAEMON);
        }
        output::json(&json!({"incidents": reports}))?;
    } else if !has_had_daemon {
        output::line(NO_DAEMON);
    } else if reports.is_empty() {
        output::line("no incidents");
    } else {
        for (number, report) in reports.iter().enumerate() {
            if number > 0 {
                output::line("");
            }
            print(report, &messages::summary(report));
        }
    }
    Ok(true)
}

/// The `last` of incidents that are in order of time, or all.
pub fn latest<T>(incidents: &[T], last: Option<usize>) -> &[T] {
    let skipped = last.map_or(0, |last| incidents.len().saturating_sub(last));
    &incidents[skipped..]
}

/// An incident's kind, for a table.
pub fn cause(report: &Report) -> String {
    let mark = if report.rehearsal { " (rehearsal)" } else { "" };
    format!("{}{mark}", report.kind.name())
}

/// Prints one incident, with times counted from its start.
pub fn print(report: &Report, headline: &str) {
    let after = |time: Option<Timestamp>| {
        time.map_or(String::new(), |time| {
            format!(
                "+{}",
                messages::span(messages::between(report.started, time))
            )
        })
    };
    let origin = posts::origin(&report.origin);
    output::line(format!("{:.0} {headline}{origin}", report.started));
    for notice in &report.notices {
        output::line(format!(
            "{} {}",
            after(Some(notice.seen)),
            messages::notice(notice)
        ));
    }
    let row = |pod: &PodReport| {
        let asked = pod.grace_asked_seconds;
        let grace = pod
            .grace_given_seconds
            .map_or(format!("asks {asked}s"), |given| {
                format!("{given}s of {asked}s")
            });
        let refused = pod.refused_by.as_ref().map_or(String::new(), |by| {
            format!("{} by {by}", after(pod.refused))
        });
        [
            pod.id.to_string(),
            messages::name_of(pod.state),
            refused,
            after(pod.evicted),
            after(pod.forced),
            grace,
            after(pod.gone),
        ]
    };
    output::table(
        [
            "POD", "STATE", "REFUSED", "EVICTED", "FORCED", "GRACE", "GONE",
        ],
        report.pods.iter().map(row),
    );
    for pod in &report.pods {
        if let Some(surge) = &pod.surge {
            output::line(format!("{} {}", pod.id, surge::describe(surge)));
        }
        if let Some(reason) = &pod.reason {
            output::line(format!("{}: {reason}", pod.id));
        }
        for cost in &pod.costs {
            output::line(format!("{} {cost}", pod.id));
        }
    }
}
