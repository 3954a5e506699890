//! Which notices are active, and the deadline of each.

mod announced_maintenance;
mod aws_clock;
mod deadline;
mod message_history;
mod notice;
mod shutdown;

pub use announced_maintenance::AnnouncedMaintenance;
pub use deadline::{SPOT_WARNING, time_given};
pub use message_history::InstanceMessageHistory;
pub use notice::{Notice, Notices};
pub use shutdown::Shutdown;

pub use aws_clock::AwsClock;
