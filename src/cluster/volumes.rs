//! Finds a pod's VolumeAttachments by name, since a node may not list them.

use ring::digest::{SHA256, digest};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{NodeApi, Request, path};
use crate::engine::Failure;

impl NodeApi {
    /// Claims that cannot be read, or are not CSI volumes, are left out.
    pub async fn attachments(&self, namespace: &str, claims: &[String]) -> Vec<String> {
        let found = futures::future::join_all(claims.iter().map(|claim| self.attachment(namespace, claim))).await;
        found.into_iter().flatten().collect()
    }

    async fn attachment(&self, namespace: &str, claim: &str) -> Option<String> {
        let claim: Value =
            self.cluster.call(Request::get(path(namespace, "persistentvolumeclaims", claim))).await.ok()?;
        let volume =
            format!("/api/v1/persistentvolumes/{}", urlencoding::encode(claim["spec"]["volumeName"].as_str()?));
        let volume: Value = self.cluster.call(Request::get(volume)).await.ok()?;
        let (handle, driver) =
            match (&volume["spec"]["csi"], volume["spec"]["awsElasticBlockStore"]["volumeID"].as_str()) {
                // The EBS driver attaches volumes of the old kind too, under their bare id.
                (_, Some(id)) => (id.rsplit('/').next()?, "ebs.csi.aws.com"),
                (csi, None) => (csi["volumeHandle"].as_str()?, csi["driver"].as_str()?),
            };
        let hash = digest(&SHA256, format!("{handle}{driver}{}", self.name().await.ok()?).as_bytes());
        Some(hash.as_ref().iter().fold("csi-".to_owned(), |name, byte| format!("{name}{byte:02x}")))
    }

    pub async fn is_attached(&self, attachment: &str) -> Result<bool, Failure> {
        let request = Request::get(format!("/apis/storage.k8s.io/v1/volumeattachments/{attachment}"));
        match self.cluster.call::<IgnoredAny>(request).await {
            Ok(_) => Ok(true),
            // A node's right to read one ends with it.
            Err(Failure::NotFound | Failure::Denied(_)) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}
