//! The engine on a timeline.
