//! The two ConfigMaps that a fleet shares.

use std::collections::BTreeMap;

use serde_json::json;

use super::follow::{Collection, single};
use super::objects::{ConfigMapObject, Object};
use super::{Cluster, Request, path};
use crate::engine::{ConfigMap, Failure, Fleet, Mode};

pub const FLEET: &str = "drainlock-fleet";
pub const SLOTS: &str = "drainlock-slots";
const NAMESPACE: &str = "kube-system";

impl Cluster {
    pub async fn config_map(&self, name: &str) -> Result<ConfigMap, Failure> {
        self.call(Request::get(path(NAMESPACE, "configmaps", name))).await.map(ConfigMapObject::seen)
    }

    /// `None` if the fleet sets none, or cannot be asked.
    pub async fn fleet_mode(&self) -> Option<Mode> {
        Fleet::read(&self.config_map(FLEET).await.ok()?.data).mode
    }

    /// Never returns.
    pub async fn follow_config_map(&self, name: &str, tell: impl Fn(Result<ConfigMap, Failure>)) {
        let collection = Collection::named(&format!("/api/v1/namespaces/{NAMESPACE}/configmaps"), name);
        self.follow::<ConfigMapObject>(&collection, |change| tell(single(change))).await;
    }

    pub async fn write_slots(
        &self,
        version: &str,
        keys: &BTreeMap<String, Option<String>>,
    ) -> Result<ConfigMap, Failure> {
        let patch = json!({"metadata": {"resourceVersion": version}, "data": keys});
        self.call(Request::merge(path(NAMESPACE, "configmaps", SLOTS), &patch)).await.map(ConfigMapObject::seen)
    }
}
