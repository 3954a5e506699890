//! Lists a collection once, then watches it, through outages and expired versions.

use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use super::objects::{Metadata, Object};
use super::{Cluster, LIST_TIMEOUT, Request, USUAL_TIMEOUT, bounded, collect, failure};
use crate::engine::{Change, Failure, secs};

/// The API server sends a bookmark each minute, so longer silence means a dead connection.
const SILENCE: Duration = secs(75);
/// Several times what etcd stores.
const LARGEST_OBJECT: usize = 8 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = secs(5);
const DENIED_PAUSE: Duration = secs(60);

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Option<Vec<T>>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The objects of a collection that a selector matches.
pub struct Collection {
    pub path: String,
    pub selector: &'static str,
    pub value: String,
}

impl Collection {
    pub fn named(path: &str, name: &str) -> Collection {
        Collection { path: path.into(), selector: "fieldSelector", value: format!("metadata.name={name}") }
    }

    fn request(&self, query: &str) -> Request {
        Request::get(format!("{}?{}={}{query}", self.path, self.selector, urlencoding::encode(&self.value)))
    }
}

/// One object as it is now, from a collection that holds only that.
pub fn single<T>(change: Change<T>) -> Result<T, Failure> {
    match change {
        Change::All(objects) => objects.into_iter().next().ok_or(Failure::NotFound),
        Change::Put(object) => Ok(object),
        Change::Removed(_) => Err(Failure::NotFound),
        Change::Failed(failure) => Err(failure),
    }
}

/// Slows down after each failure, and never in step with the rest of a fleet.
pub struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Backoff {
        Backoff(FIRST_PAUSE)
    }

    pub async fn pause(&mut self, longest: Duration) {
        sleep(self.0.min(longest).mul_f64(0.7 + 0.6 * fastrand::f64())).await;
        self.0 = (self.0 * 2).min(longest);
    }
}

impl Cluster {
    /// From the API server's cache, as kubelet lists, unless it must be `current`.
    pub(super) async fn list<T: Object>(
        &self,
        collection: &Collection,
        current: bool,
    ) -> Result<(Vec<T::Seen>, String), Failure> {
        let request = collection.request(if current { "" } else { "&resourceVersion=0" });
        let list: List<T> = self.call(request.within(LIST_TIMEOUT)).await?;
        Ok((list.items.into_iter().flatten().map(T::seen).collect(), list.metadata.resource_version))
    }

    /// Never returns.
    pub(super) async fn follow<T: Object>(&self, collection: &Collection, tell: impl Fn(Change<T::Seen>)) {
        let (mut version, mut backoff) = (None, Backoff::new());
        loop {
            let began = Instant::now();
            let result = self.catch_up::<T>(collection, &mut version, &tell).await;
            if began.elapsed() > LIST_TIMEOUT {
                backoff = Backoff::new();
            }
            let denied = matches!(result, Err(Failure::Denied(_)));
            if let Err(failure) = result {
                tell(Change::Failed(failure));
            }
            if denied {
                (version, backoff) = (None, Backoff(backoff.0.max(secs(10))));
            }
            backoff.pause(if denied { DENIED_PAUSE } else { LONGEST_PAUSE }).await;
        }
    }

    /// Returns when one watch ends. `version` is where the next starts; `None` if it must list.
    async fn catch_up<T: Object>(
        &self,
        collection: &Collection,
        version: &mut Option<String>,
        tell: &impl Fn(Change<T::Seen>),
    ) -> Result<(), Failure> {
        if version.is_none() {
            let (objects, listed) = self.list::<T>(collection, false).await?;
            tell(Change::All(objects));
            *version = Some(listed);
        }
        let (from, seconds) = (urlencoding::encode(version.as_deref().unwrap_or_default()), fastrand::u32(240..480));
        let query = format!("&watch=true&allowWatchBookmarks=true&resourceVersion={from}&timeoutSeconds={seconds}");
        let response = bounded(USUAL_TIMEOUT, self.open(collection.request(&query))).await?;
        if !response.status().is_success() {
            let reply = bounded(USUAL_TIMEOUT, collect(response)).await?;
            // A restarted API server can be behind the version, as well as past it.
            version.take_if(|_| matches!(reply.status().as_u16(), 410 | 504));
            return if version.is_none() { Ok(()) } else { Err(failure(&reply)) };
        }
        let (mut body, mut pending) = (response.into_body(), Vec::new());
        while let Ok(Some(Ok(frame))) = timeout(SILENCE, body.frame()).await {
            pending.extend_from_slice(&frame.into_data().unwrap_or_default());
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let mut lines = pending[..whole].split_inclusive(|byte| *byte == b'\n');
            if pending.len() - whole > LARGEST_OBJECT || !lines.all(|line| pass_on::<T>(line, version, tell).is_some())
            {
                *version = None;
                break;
            }
            pending.drain(..whole);
        }
        Ok(())
    }
}

/// `None` if the watch cannot go on from here.
fn pass_on<T: Object>(line: &[u8], version: &mut Option<String>, tell: &impl Fn(Change<T::Seen>)) -> Option<()> {
    let event: WatchEvent = serde_json::from_slice(line).ok()?;
    let change = match event.r#type {
        "ADDED" | "MODIFIED" => Change::Put,
        "DELETED" => Change::Removed,
        "BOOKMARK" => {
            let bookmark: Value = serde_json::from_str(event.object.get()).ok()?;
            *version = Some(bookmark["metadata"]["resourceVersion"].as_str()?.to_owned());
            return Some(());
        }
        _ => return None,
    };
    let object: T = serde_json::from_str(event.object.get()).ok()?;
    *version = Some(object.version().to_owned());
    tell(change(object.seen()));
    Some(())
}
