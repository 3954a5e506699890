//! Exec credential plugins. kube would run one three times, blocking and without a timeout.

use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use serde::Deserialize;
use serde_json::json;

use crate::aws::Aws;
use crate::aws::eks::TokenRequest;
use crate::engine::secs;
use crate::host::{Host, commands};

const NODE_TIMEOUT: Duration = secs(20);
/// A person may have to log in.
const OPERATOR_TIMEOUT: Duration = secs(180);

#[derive(Deserialize)]
struct ExecCredential {
    status: Grant,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the user's plugin, if any, by what it grants, and returns when that expires.
/// `signer` is given on a node, whose EKS token is signed in this process.
pub async fn authenticate(user: &mut AuthInfo, signer: Option<&Aws>, host: &Host) -> Result<Option<Timestamp>, String> {
    let Some(plugin) = user.exec.take() else { return Ok(None) };
    let command = plugin.command.as_deref().unwrap_or_default();
    let chooses_credentials = variables(&plugin).any(|(name, _)| name.starts_with("AWS_") && !name.contains("REGION"));
    let request =
        TokenRequest::of_plugin(command, plugin.args.as_deref().unwrap_or_default()).filter(|_| !chooses_credentials);
    let signed = match request.zip(signer) {
        Some((request, aws)) => Some(request.sign(aws).await),
        None => None,
    };
    let grant = match signed {
        Some(Ok((token, expires))) => {
            Grant { token: Some(token), expiration_timestamp: Some(expires), ..Grant::default() }
        }
        Some(Err(why)) if host.is_bottlerocket() => return Err(format!("cannot sign the EKS token: {why}")),
        _ => {
            run(command, &plugin, signer.is_none()).await.map_err(|why| format!("credential plugin {command} {why}"))?
        }
    };
    user.token = grant.token.map(Into::into);
    if let Some((certificate, key)) = grant.client_certificate_data.zip(grant.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(grant.expiration_timestamp)
}

fn variables(plugin: &ExecConfig) -> impl Iterator<Item = (&String, &String)> {
    plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")))
}

async fn run(command: &str, plugin: &ExecConfig, attended: bool) -> Result<Grant, String> {
    let info = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    let mut child = commands::child(command);
    child.args(plugin.args.iter().flatten()).envs(variables(plugin)).env("KUBERNETES_EXEC_INFO", info.to_string());
    let (timeout, stderr) =
        if attended { (OPERATOR_TIMEOUT, Stdio::inherit()) } else { (NODE_TIMEOUT, Stdio::piped()) };
    let child =
        child.stdout(Stdio::piped()).stderr(stderr).spawn().map_err(|error| format!("cannot be started: {error}"))?;
    let output = tokio::time::timeout(timeout, child.wait_with_output()).await;
    let output = output
        .map_err(|_| format!("gave no answer within {}s", timeout.as_secs()))?
        .map_err(|error| error.to_string())?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("failed ({}) {:.200}", output.status, said.trim().lines().last().unwrap_or_default()));
    }
    // The parser's own message could quote the token.
    serde_json::from_slice(&output.stdout)
        .map(|ExecCredential { status }| status)
        .map_err(|_| "printed no ExecCredential".into())
}
