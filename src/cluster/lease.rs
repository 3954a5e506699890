//! Holds the election of queue mode or of the controller in a Lease. The crates for this compare two
//! machines' clocks, or need to be told their skew; `Election` times a Lease on its own clock.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as coordination;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::fleet::NAMESPACE;
use super::list::Collection;
use super::objects::Object;
use super::request::{Request, Resource};
use super::transport::Priority;
use super::watch::single;
use super::{Cluster, bounded};
use crate::engine::objects::ApiError;
use crate::engine::queue::{Election, ElectionResult, LEASE_DURATION, LEASE_RENEWAL};
use crate::engine::secs;
use crate::host::clock;
use crate::log::{self, ThrottledWarning};

const QUEUE: &str = "drainlock-queue";
pub(super) const CONTROLLER: &str = "drainlock-controller";
/// How long a replica that stops waits to have given the Lease up.
const RESIGNATION: Duration = secs(2);
/// A renewal that takes longer comes too late to keep the Lease, and holds up the next.
const TIMEOUT: Duration = secs(10);

/// One replica's part in the election of the replica that works.
pub struct Lease {
    name: &'static str,
    cluster: Cluster,
    election: Election,
}

impl Lease {
    pub fn of_queue(cluster: &Cluster) -> Lease {
        Lease::new(QUEUE, cluster)
    }

    pub fn of_controller(cluster: &Cluster) -> Lease {
        Lease::new(CONTROLLER, cluster)
    }

    fn new(name: &'static str, cluster: &Cluster) -> Lease {
        let host = crate::util::env::variable("HOSTNAME").unwrap_or_else(|| "drainlock".into());
        let mut election = Election::new(format!("{host}_{:08x}", fastrand::u32(..)));
        election.requires_lease = name == CONTROLLER;
        Lease {
            name,
            cluster: cluster.clone(),
            election,
        }
    }

    /// Contends from now on as a replica that has never led.
    pub fn start_afresh(&mut self) {
        *self = Lease::new(self.name, &self.cluster);
    }

    async fn leases(&self) -> Result<Resource, ApiError> {
        // The controller is one for the cluster, like the fleet's ConfigMaps beside its Lease.
        if self.name == CONTROLLER {
            return Ok(Resource::namespaced::<coordination::Lease>(NAMESPACE));
        }
        let session = bounded(TIMEOUT, self.cluster.credentials.session()).await?;
        Ok(Resource::namespaced::<coordination::Lease>(
            session.client.default_namespace(),
        ))
    }

    /// Tries to take or renew the Lease, and returns its holder. With `claim` unset, gives the
    /// Lease up if it is ours.
    async fn contend(&mut self, claim: bool) -> Result<String, ApiError> {
        let leases = self.leases().await?;
        let name = self.name;
        let holder = if claim {
            self.election.identity.clone()
        } else {
            String::new()
        };
        let spec = json!({
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        });
        let request = match self.send(leases.get(name)).await {
            Err(ApiError::NotFound) => {
                leases.create(&json!({"metadata": {"name": name}, "spec": spec}))
            }
            lease => {
                let lease = lease?;
                let version = lease["metadata"]["resourceVersion"]
                    .as_str()
                    .unwrap_or_default();
                let other = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
                if !self.election.may_take(clock::now().moment, version, other) {
                    return Ok(other.to_owned());
                }
                let patch = json!({"metadata": {"resourceVersion": version}, "spec": spec});
                leases.merge(name, &patch)
            }
        };
        self.send(request).await?;
        Ok(holder)
    }

    /// A leader must not lose the Lease to the backlog of its own requests.
    async fn send(&self, request: Request) -> Result<Value, ApiError> {
        let request = request.within(TIMEOUT).with_priority(Priority::High);
        self.cluster.call(request).await
    }

    /// Keeps `leading` true for as long as no other replica can have taken over. Returns the one
    /// that has, once this one has led.
    pub async fn hold(
        &mut self,
        leading: &watch::Sender<bool>,
        mut warning: ThrottledWarning,
    ) -> String {
        let name = self.name;
        let given_up = Arc::new(Notify::new());
        let _watch = (name == CONTROLLER).then(|| {
            AbortOnDropHandle::new(tokio::spawn(notify_when_given_up(
                self.cluster.clone(),
                given_up.clone(),
            )))
        });
        let mut standing_by = false;
        loop {
            let began = clock::now().moment;
            let until = self.election.leads_until();
            let lapse = async {
                clock::sleep_until(until).await;
                leading.send_replace(false);
                std::future::pending().await
            };
            let holder =
                tokio::select! { holder = self.contend(true) => holder, never = lapse => never };
            match self.election.conclude(began, holder) {
                ElectionResult::Won => warning.clear(),
                ElectionResult::DeposedBy(holder) => return holder,
                ElectionResult::LostTo(holder) if !std::mem::replace(&mut standing_by, true) => {
                    log::notice(format!("standing by, as {holder} leads"))
                }
                ElectionResult::LostTo(_) | ElectionResult::Undecided(ApiError::Conflict) => {}
                ElectionResult::WonWithoutLease(failure) => warning.raise(format!(
                    "working without Lease {name}, so run one replica only: {failure}"
                )),
                ElectionResult::Undecided(failure) => warning.raise(format!(
                    "cannot get Lease {name}, so this replica does nothing: {failure}"
                )),
            }
            let holds = self.election.leads_until() > Some(clock::now().moment);
            leading.send_if_modified(|leading| std::mem::replace(leading, holds) != holds);
            let _ = timeout(LEASE_RENEWAL, given_up.notified()).await;
        }
    }

    /// Lets the other replica take over at once.
    pub async fn resign(&mut self) {
        let _ = timeout(RESIGNATION, self.contend(false)).await;
    }
}

impl Object for coordination::Lease {
    /// Whether it has no holder.
    type Seen = bool;

    fn version(&self) -> &str {
        self.metadata
            .resource_version
            .as_deref()
            .unwrap_or_default()
    }

    fn seen(self) -> bool {
        let holder = self.spec.and_then(|spec| spec.holder_identity);
        holder.is_none_or(|holder| holder.is_empty())
    }
}

/// A daemon waits 2 s for the controller, which is less than a standby waits between two rounds.
async fn notify_when_given_up(cluster: Cluster, given_up: Arc<Notify>) {
    let lease = Collection::named(
        Resource::namespaced::<coordination::Lease>(NAMESPACE),
        CONTROLLER,
    );
    let tell = |change| {
        if single(change) == Ok(true) {
            given_up.notify_one();
        }
    };
    cluster.watch::<coordination::Lease>(&lease, tell).await;
}
