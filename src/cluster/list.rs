//! Lists a collection one object at a time, so that a reply is never in memory whole.

use kube::core::params::ListParams;
use serde::de::DeserializeOwned;

use super::list_reader::ListReader;
use super::objects::{Metadata, Object};
use super::request::{Request, Resource, failure};
use super::{Cluster, bounded, collect};
use crate::engine::objects::ApiError;
use crate::engine::secs;

const PAGE: u32 = 500;
/// Over three times the pods of the largest cluster that Kubernetes supports.
const MOST_PAGES: u32 = 1000;
/// How often one list waits out a 429.
const MOST_THROTTLES: u32 = 3;
/// The version that lets the API server's cache answer with whatever it has.
pub const ANY_VERSION: &str = "0";
/// Matches no pod, since no Node can have this name. The API server's cache has an index for it.
const NO_PODS: &str = "spec.nodeName=-";

#[derive(Clone, Copy)]
enum Listing {
    /// From the API server's cache, as kubelet lists.
    Cached,
    /// Up to date, and in pages that are small enough for the API server to hold.
    InPages,
    /// No pods, but only the version from which to watch them.
    VersionOnly,
}

/// The objects of a resource that a selector matches.
pub struct Collection {
    pub resource: Resource,
    pub selectors: ListParams,
    listing: Listing,
    /// The API server cannot select by owner, so the objects of others are dropped as they arrive.
    owner: Option<String>,
}

/// The objects of a collection, at one version.
pub struct Snapshot<T> {
    pub objects: Vec<T>,
    pub version: String,
}

impl Collection {
    pub fn with_fields(resource: Resource, fields: &str) -> Collection {
        Collection {
            resource,
            selectors: ListParams::default().fields(fields),
            listing: Listing::Cached,
            owner: None,
        }
    }

    pub fn with_labels(resource: Resource, labels: &str) -> Collection {
        Collection {
            resource,
            selectors: ListParams::default().labels(labels),
            listing: Listing::Cached,
            owner: None,
        }
    }

    pub fn named(resource: Resource, name: &str) -> Collection {
        Collection::with_fields(resource, &format!("metadata.name={name}"))
    }

    /// For a collection that grows with the cluster.
    pub fn in_pages(resource: Resource, labels: &str) -> Collection {
        Collection {
            resource,
            selectors: ListParams::default().labels(labels),
            listing: Listing::InPages,
            owner: None,
        }
    }

    pub fn owned_by(self, name: &str) -> Collection {
        Collection {
            owner: Some(name.to_owned()),
            ..self
        }
    }

    pub fn and_fields(mut self, fields: &str) -> Collection {
        self.selectors = self.selectors.fields(fields);
        self
    }

    /// For following the changes to `pods` without reading those that exist.
    pub fn changes_only(pods: Resource) -> Collection {
        Collection {
            resource: pods,
            selectors: ListParams::default(),
            listing: Listing::VersionOnly,
            owner: None,
        }
    }

    /// With no `oldest` version, the request is for the latest.
    fn page(&self, oldest: Option<&str>, next: &str) -> Request {
        let mut params = self.selectors.clone();
        params.resource_version = oldest.map(str::to_owned);
        self.resource.list(&match self.listing {
            Listing::Cached => params,
            Listing::VersionOnly => params.fields(NO_PODS),
            Listing::InPages => self.selectors.clone().limit(PAGE).continue_token(next),
        })
    }
}

impl Cluster {
    /// Lists a collection, at the version `oldest` or a later one.
    pub(super) async fn list<T: Object>(
        &self,
        collection: &Collection,
        oldest: &str,
    ) -> Result<Snapshot<T::Seen>, ApiError> {
        let all = |_: &T::Seen| true;
        match self.list_some::<T>(collection, Some(oldest), all).await {
            // This server's cache is behind another's, or etcd has been restored from a backup.
            Err(ApiError::Unavailable(why)) if why.contains("Too large resource version") => {
                self.list_some::<T>(collection, None, all).await
            }
            result => result,
        }
    }

    /// Lists a collection, and holds only the objects that `keep` accepts.
    pub(super) async fn list_some<T: Object>(
        &self,
        collection: &Collection,
        oldest: Option<&str>,
        keep: impl Fn(&T::Seen) -> bool,
    ) -> Result<Snapshot<T::Seen>, ApiError> {
        self.list_until::<T>(collection, oldest, keep, usize::MAX)
            .await
    }

    /// Whether an object matches. No page is read after the first that has one.
    pub(super) async fn has_any<T: Object>(
        &self,
        collection: &Collection,
        matches: impl Fn(&T::Seen) -> bool,
    ) -> Result<bool, ApiError> {
        let found = self.list_until::<T>(collection, None, matches, 1).await?;
        Ok(!found.objects.is_empty())
    }

    /// As `list_some`, but ends with the page that brings the objects to `enough`.
    async fn list_until<T: Object>(
        &self,
        collection: &Collection,
        oldest: Option<&str>,
        keep: impl Fn(&T::Seen) -> bool,
        enough: usize,
    ) -> Result<Snapshot<T::Seen>, ApiError> {
        let mut objects = Vec::new();
        let mut next = String::new();
        for _ in 0..MOST_PAGES {
            let is_wanted = |object: &T| {
                collection
                    .owner
                    .as_ref()
                    .is_none_or(|it| object.has_owner(it))
            };
            let take = |object: T| {
                objects.extend(Some(object).filter(is_wanted).map(T::seen).filter(&keep))
            };
            let metadata = self.read_page(collection.page(oldest, &next), take).await?;
            next = metadata.r#continue;
            if next.is_empty() || objects.len() >= enough {
                let version = metadata.resource_version;
                return Ok(Snapshot { objects, version });
            }
        }
        Err(too_many())
    }

    /// Hands over each object as it arrives, and holds none. A throttled page is asked for again.
    pub(super) async fn list_each<T: DeserializeOwned>(
        &self,
        collection: &Collection,
        mut take: impl FnMut(T),
    ) -> Result<(), ApiError> {
        let mut next = String::new();
        let mut throttles = 0;
        for _ in 0..MOST_PAGES {
            match self
                .read_page(collection.page(None, &next), &mut take)
                .await
            {
                Ok(page) if page.r#continue.is_empty() => return Ok(()),
                Ok(page) => next = page.r#continue,
                Err(ApiError::Throttled { retry_after }) if throttles < MOST_THROTTLES => {
                    throttles += 1;
                    tokio::time::sleep(retry_after.unwrap_or(secs(1))).await;
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(too_many())
    }

    async fn read_page<T: DeserializeOwned>(
        &self,
        request: Request,
        take: impl FnMut(T),
    ) -> Result<Metadata, ApiError> {
        bounded(request.timeout, async {
            let response = self.open(request).await?;
            if !response.status().is_success() {
                return Err(failure(&collect(response).await?));
            }
            ListReader::new(response.into_body()).read(take).await
        })
        .await
    }
}

fn too_many() -> ApiError {
    ApiError::Denied(format!("there are more than {} objects", MOST_PAGES * PAGE))
}
