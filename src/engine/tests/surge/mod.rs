//! Each row of the table in docs/surge.md, and what the controller adds to it.

mod bursts;
mod controller;
mod eligibility;
mod waits;

use super::simulation::surge::{
    App, Installed, Scenario, Scripted, Seen, deployment, selecting, stateful_set,
};
use super::*;

/// With the controller, a spot notice for node `a` at second 10.
fn on_spot(apps: impl IntoIterator<Item = App>) -> Scenario {
    Scenario::new(Installed::Controller, apps).at(10, Scripted::Spot("a"))
}

/// A notice with no deadline for node `a` at second 10.
fn drained(installed: Installed, apps: impl IntoIterator<Item = App>) -> Scenario {
    Scenario::new(installed, apps).at(10, Scripted::Drain("a"))
}

fn web() -> App {
    deployment("web", &["a"])
}

fn why(seen: &Seen, pod: &str) -> String {
    seen.surges[pod].why.clone().unwrap_or_default()
}
