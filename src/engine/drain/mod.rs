//! The drain of one node, from the cordon to the last command.

mod context;
mod controller_silence;
mod delegation;
mod eviction_pass;
mod eviction_retries;
mod evictor;
mod forecast;
mod giving_up;
mod last_safe_moments;
mod load_balancers;
mod mode_check;
mod node_reconciler;
mod offering;
mod pod_action;
mod pod_outcomes;
mod replies;
mod spared_pods;
mod stages;
mod stop_order;
mod surge_gates;
mod tracked_pod;
mod treatment;
mod turn;
mod volumes;

pub use context::DrainContext;
pub use forecast::{Forecast, PlannedAction};
pub use load_balancers::load_balancer_delay;
pub use node_reconciler::NodeReconciler;
pub use stages::{Drain, DrainStage};
pub use stop_order::{schedule_of_pod, stops_last};
pub use surge_gates::{NO_TIME, wait_ends_by};
pub use treatment::{DrainCause, Immovable, MOVED_REGARDLESS, Treatment, eviction_costs};
