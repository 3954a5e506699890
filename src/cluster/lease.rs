//! Elects the one replica of `drainlock queue` that works.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Cluster, Request};
use crate::engine::{Failure, secs};
use crate::report::{Complaint, log};

const NAME: &str = "drainlock-queue";
/// How long a Lease must stand unchanged, on the reader's own clock, to be taken over.
const DURATION: Duration = secs(15);
const RENEW: Duration = secs(3);

pub struct Lease {
    cluster: Cluster,
    identity: String,
    /// The last version seen, and since when.
    seen: Option<(Value, Instant)>,
}

impl Lease {
    pub fn new(cluster: &Cluster) -> Lease {
        let host = crate::host::variable("HOSTNAME").unwrap_or_else(|| "drainlock".into());
        Lease { cluster: cluster.clone(), identity: format!("{host}_{:08x}", fastrand::u32(..)), seen: None }
    }

    async fn collection(&self) -> Result<String, Failure> {
        let session = super::bounded(super::USUAL_TIMEOUT, self.cluster.credentials.session()).await?;
        Ok(format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            urlencoding::encode(session.client.default_namespace())
        ))
    }

    /// Returns the holder. With `claim` unset, gives the Lease up if it is ours.
    async fn contend(&mut self, claim: bool) -> Result<String, Failure> {
        let collection = self.collection().await?;
        let (path, holder) = (format!("{collection}/{NAME}"), if claim { self.identity.as_str() } else { "" });
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": DURATION.as_secs(), "renewTime": format!("{:.6}", Timestamp::now())});
        let request = match self.cluster.call::<Value>(Request::get(path.clone())).await {
            Err(Failure::NotFound) => Request::post(collection, &json!({"metadata": {"name": NAME}, "spec": spec})),
            lease => {
                let lease = lease?;
                let (version, other) = (
                    &lease["metadata"]["resourceVersion"],
                    lease["spec"]["holderIdentity"].as_str().unwrap_or_default(),
                );
                self.seen.take_if(|(seen, _)| seen != version);
                let (_, since) = self.seen.get_or_insert_with(|| (version.clone(), Instant::now()));
                if !other.is_empty() && other != self.identity && since.elapsed() < DURATION {
                    return Ok(other.to_owned());
                }
                Request::merge(path, &json!({"metadata": {"resourceVersion": version}, "spec": spec}))
            }
        };
        self.cluster.call::<Value>(request).await.map(|_| holder.to_owned())
    }

    /// Keeps `leading` true for as long as no other replica can have taken over. Returns the one
    /// that has, once this one has led.
    pub async fn hold(&mut self, leading: &watch::Sender<bool>, mut complaint: Complaint) -> String {
        let (mut renewed, mut standing_by) = (None, false);
        loop {
            let began = Instant::now();
            let lapse = async {
                if let Some(at) = renewed {
                    sleep_until(at + DURATION - 2 * RENEW).await;
                    leading.send_replace(false);
                }
                std::future::pending().await
            };
            let holder = tokio::select! { holder = self.contend(true) => holder, never = lapse => never };
            match holder {
                Ok(holder) if holder == self.identity => {
                    complaint.clear();
                    renewed = Some(began);
                }
                Ok(holder) if renewed.is_some() => return holder,
                Ok(holder) if !std::mem::replace(&mut standing_by, true) => {
                    log::notice(format!("standing by, as {holder} leads"))
                }
                Ok(_) | Err(Failure::Conflict) => {}
                // Two drains of a node are better than none.
                Err(failure @ (Failure::Denied(_) | Failure::NotFound)) => {
                    complaint.raise(format!("working without Lease {NAME}, so run one replica only: {failure}"));
                    renewed = Some(began);
                }
                Err(failure) => {
                    complaint.raise(format!("cannot get Lease {NAME}, so no messages are taken: {failure}"))
                }
            }
            let holds = renewed.is_some_and(|at| at.elapsed() < DURATION - 2 * RENEW);
            leading.send_if_modified(|leading| std::mem::replace(leading, holds) != holds);
            sleep(RENEW).await;
        }
    }

    /// Lets the other replica take over at once.
    pub async fn resign(&mut self) {
        let _ = self.contend(false).await;
    }
}
