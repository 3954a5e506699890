//! Starts a pod's replacement before the pod is evicted. See docs/surge.md.
//!
//! `Surge` is the one state machine. `drain` and `plan` run it directly, and `SurgeController` runs it for
//! the offers in the claims of daemons and of queue mode.

mod announcement;
mod controller;
mod eligibility;
mod followed_workload;
mod gate_writer;
mod gating;
mod in_flight;
mod leftovers;
mod lookups;
mod offers;
mod planning;
mod protocol;
mod releases;
mod state_machine;

pub use controller::{ControllerEvent, ControllerStatus, SurgeController};
pub use eligibility::{Eligibility, Obstacle, ROUNDING, Unneeded, WorkloadFacts};
pub use planning::SHORTEST_WAIT;
pub use protocol::{SurgeAction, SurgeChange, SurgeEvent, SurgeRecord};
pub use state_machine::Surge;
