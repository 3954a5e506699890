//! The flags that choose an operator's credentials, as kubectl's do.

use std::path::PathBuf;

use clap::Args;

use crate::cluster::{Cluster, Identity};
use crate::runner::context::Context;

/// `--kubeconfig` and `--context`.
#[derive(Args)]
pub struct KubeconfigFlags {
    /// Use this kubeconfig, instead of the one that would be found
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Use this context of the kubeconfig
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubeconfigFlags {
    pub fn are_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub fn cluster(&self, context: &Context) -> Cluster {
        context.cluster(Identity::Operator {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        })
    }
}
