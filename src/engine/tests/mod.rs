//! The engine on a timeline: each test scripts a machine in the model, runs it, and reads what happened.

mod by_hand;
mod claims;
mod contention;
mod elections;
mod evictions;
mod forecasts;
mod formats;
mod hooks;
mod lines;
mod model;
mod modes;
mod notices;
mod pacing;
mod queue_desk;
mod queue_drains;
mod queue_news;
mod reports;
mod restarts;
mod rollouts;
mod shutdown;
mod simulation;
mod slot_talk;
mod slots;
mod spoilt_input;
mod stages;

use model::*;

use super::*;

fn selector(text: &str) -> Selector {
    text.to_owned().try_into().unwrap()
}
