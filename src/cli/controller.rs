//! `drainlock controller`.

use clap::Args;

use super::kubeconfig::KubeconfigFlags;
use super::{CommandResult, replica};
use crate::cluster::Lease;
use crate::log;
use crate::runner;
use crate::runner::context::Context;

/// The options of `drainlock controller`.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    kubeconfig: KubeconfigFlags,
}

pub async fn run(context: Context, arguments: Arguments) -> CommandResult {
    let stopped = replica::prepare()?;
    let cluster = arguments.kubeconfig.cluster(&context);
    let sinks = context.sinks(true, false);
    log::notice(format!(
        "drainlock {} started, as a controller",
        env!("CARGO_PKG_VERSION")
    ));
    replica::start_services(&context, &sinks, &cluster);
    let mut lease = Lease::of_controller(&cluster);
    tokio::select! {
        () = runner::controller::run(&sinks, &cluster, &mut lease) => {}
        () = stopped => {}
    }
    replica::stop(lease).await
}
