//! Calls to Kubernetes, each with a bound on its time and size. Decides nothing.

mod controllers;
mod credentials;
mod eviction;
mod fleet;
mod history;
mod inventory;
mod kubeconfig;
mod lease;
mod limiter;
mod list;
mod list_reader;
mod node;
mod node_summaries;
mod objects;
mod plugin;
mod pods;
mod policies;
mod request;
mod services;
mod surge;
mod transport;
mod volumes;
mod watch;
mod workloads;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Event;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Notify;

pub use credentials::{Credentials, Identity};
pub use fleet::{FLEET, SLOTS};
pub use lease::Lease;
pub use node::NodeApi;
pub use node_summaries::STATE_ANNOTATION;

use self::limiter::Limiter;
use self::request::{Request, Resource, failure};
use self::watch::SharedWatches;
use crate::engine::objects::ApiError;
use crate::engine::requests::READ_TIMEOUT;
use crate::util::error::causes;
use crate::util::http::date_of;

/// Several times what etcd stores.
const LARGEST_OBJECT: usize = 8 << 20;
/// Up to this many nodes, a request for each costs less than a list of the whole cluster.
pub const FEW_NODES: usize = 8;
/// For each of the limiters.
const LIMITED_AT_ONCE: usize = 16;
/// The pods of 500 nodes are known in 10 s.
const POD_LISTS_PER_SECOND: u32 = 50;
/// No slower than the request budget lets a surge begin to follow workloads.
const WORKLOAD_LISTS_PER_SECOND: u32 = 200;
/// A node's state is written several times in one incident.
const STATE_WRITES_PER_SECOND: u32 = 100;

/// The client of one cluster's API server. Its clones share credentials, connections and watches.
#[derive(Clone)]
pub struct Cluster {
    pub credentials: Arc<Credentials>,
    shared: Arc<Shared>,
}

/// The user that some credentials stand for.
#[derive(Default)]
pub struct User {
    pub name: Option<String>,
    /// The pod whose service account token the credentials are, if they are one.
    pub pod_uid: Option<String>,
}

struct Shared {
    /// Notified whenever the API server answers a request, other than with trouble of its own.
    answered: Notify,
    watches: SharedWatches,
    /// For the lists that the subscribers to the shared watch of pods begin with.
    pod_lists: Limiter,
    /// The same for the pods of a workload, which a surge waits for.
    workload_lists: Limiter,
    /// For the state that queue mode stores on Nodes.
    state_writes: Limiter,
    services: services::LastServiceList,
}

fn now() -> String {
    Timestamp::now().strftime("%FT%TZ").to_string()
}

pub async fn bounded<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let late = |_| ApiError::Unavailable(format!("no answer within {}s", timeout.as_secs()));
    tokio::time::timeout(timeout, work).await.map_err(late)?
}

async fn collect(response: Response<Body>) -> Result<Response<Bytes>, ApiError> {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, LARGEST_OBJECT)
        .collect()
        .await
        .map_err(|error| unavailable(&*error))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// The failure of a connection, without the name that kube gives to all of them.
fn unavailable(error: &(dyn std::error::Error + 'static)) -> ApiError {
    let why = causes(error);
    let why = why.trim_start_matches("ServiceError: ");
    ApiError::Unavailable(why.trim_start_matches("HyperError: ").to_owned())
}

fn garbled(why: impl Display) -> ApiError {
    ApiError::Unavailable(format!("the reply is garbled: {why}"))
}

fn parse<T: DeserializeOwned>(reply: &Response<Bytes>) -> Result<T, ApiError> {
    if !reply.status().is_success() {
        return Err(failure(reply));
    }
    serde_json::from_slice(reply.body()).map_err(garbled)
}

impl Cluster {
    pub fn new(credentials: Credentials) -> Cluster {
        Cluster {
            credentials: Arc::new(credentials),
            shared: Arc::new(Shared {
                answered: Notify::new(),
                watches: SharedWatches::default(),
                pod_lists: Limiter::new(LIMITED_AT_ONCE, POD_LISTS_PER_SECOND),
                workload_lists: Limiter::new(LIMITED_AT_ONCE, WORKLOAD_LISTS_PER_SECOND),
                state_writes: Limiter::new(LIMITED_AT_ONCE, STATE_WRITES_PER_SECOND),
                services: Default::default(),
            }),
        }
    }

    /// Sends a request, and returns with the reply's head. The caller bounds the wait.
    async fn open(&self, request: Request) -> Result<Response<Body>, ApiError> {
        let session = self.credentials.session().await?;
        let request = request
            .http
            .map_err(|error| ApiError::Denied(error.to_string()))?;
        let mut request = request.map(Body::from);
        let headers = request.headers_mut();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("drainlock/", env!("CARGO_PKG_VERSION"))),
        );
        let response = session.client.send(request).await;
        let response = response.map_err(|error| unavailable(&error))?;
        match response.status() {
            StatusCode::UNAUTHORIZED => session.doubt(),
            status if status.is_server_error() => {}
            _ => self.shared.answered.notify_waiters(),
        }
        Ok(response)
    }

    /// As `exchange`, but a success comes with an empty body. The real one is the whole object,
    /// and hundreds of those may be arriving at once.
    async fn exchange_for_status(&self, request: Request) -> Result<Response<Bytes>, ApiError> {
        bounded(request.timeout, async {
            let response = self.open(request).await?;
            if !response.status().is_success() {
                return collect(response).await;
            }
            let (head, body) = response.into_parts();
            // The body is read all the same, since dropping it would reset its stream.
            tokio::spawn(tokio::time::timeout(READ_TIMEOUT, async {
                let mut body = Limited::new(body, LARGEST_OBJECT);
                while let Some(Ok(_)) = body.frame().await {}
            }));
            Ok(Response::from_parts(head, Bytes::new()))
        })
        .await
    }

    async fn exchange(&self, request: Request) -> Result<Response<Bytes>, ApiError> {
        bounded(request.timeout, async {
            collect(self.open(request).await?).await
        })
        .await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, ApiError> {
        parse(&self.exchange(request).await?)
    }

    /// The API server's clock.
    pub async fn date(&self) -> Result<Option<Timestamp>, ApiError> {
        Ok(date_of(
            self.exchange(Request::get("/version")).await?.headers(),
        ))
    }

    /// `attributes` are those of a SelfSubjectAccessReview.
    pub async fn is_allowed(&self, attributes: Value) -> Result<bool, ApiError> {
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let request = Resource::all::<SelfSubjectAccessReview>().create(&review);
        let review: Value = self.call(request.within(READ_TIMEOUT)).await?;
        Ok(review["status"]["allowed"] == true)
    }

    /// Who the API server takes these credentials for, if it says.
    pub async fn user(&self) -> Option<User> {
        let request = Resource::all::<SelfSubjectReview>().create(&json!({}));
        let review: Value = self.call(request.within(READ_TIMEOUT)).await.ok()?;
        let user = &review["status"]["userInfo"];
        let uids = &user["extra"]["authentication.kubernetes.io/pod-uid"];
        Some(User {
            name: user["username"].as_str().map(str::to_owned),
            pod_uid: uids[0].as_str().map(str::to_owned),
        })
    }

    pub async fn post_event(&self, namespace: &str, event: &Value) -> Result<(), ApiError> {
        let request = Resource::namespaced::<Event>(namespace).create(event);
        match self.call::<serde::de::IgnoredAny>(request).await {
            Ok(_) | Err(ApiError::Conflict) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}
