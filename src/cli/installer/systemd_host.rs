//! Installs on a host with systemd. The pod runs this binary again in the host's mount namespace,
//! where it does what `drainlock install` or `uninstall` does.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use nix::libc;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::{HOST_ROOT, Options, private_files, remove_condition};
use crate::cli::install::{self, HostOptions, Installation, Outcome, Report};
use crate::cli::{CommandResult, output};
use crate::config::chart::ChartSettings;
use crate::config::service::ENVIRONMENT;
use crate::config::{self, DROP_INS};
use crate::engine::secs;
use crate::host::Host;

pub const RUNTIME_DIRECTORY: &str = "/run/drainlock";
/// Holds the webhooks' URLs, and marks a host that the chart has installed on.
pub const FOLDER: &str = "/etc/drainlock/helm";
/// Sorted last, so that the chart's settings win over the host's own files.
const SETTINGS: &str = "/etc/drainlock/conf.d/zz-helm.toml";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Each of an install's steps has a shorter limit of its own.
const TIMEOUT: Duration = secs(600);

/// What the pod asks for, on standard input, which no other process can read.
#[derive(Serialize, Deserialize)]
struct Request {
    uninstall: bool,
    take_power_key: bool,
    reload_with_gpus: bool,
    settings: Option<ChartSettings>,
}

type Reply = Result<String, String>;

/// Returns the settings' digest after an install, and what was done after a removal.
pub async fn change(options: &Options, settings: Option<&ChartSettings>) -> anyhow::Result<String> {
    let request = serde_json::to_vec(&Request {
        uninstall: options.uninstall,
        take_power_key: options.take_power_key,
        reload_with_gpus: options.reload_with_gpus,
        settings: settings.cloned(),
    })?;
    let mut child = spawn_on_host().context(
        "cannot enter the host's mount namespace; the pod must be privileged, and have hostPID",
    )?;
    let exchange = async {
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&request).await?;
        }
        child.wait_with_output().await
    };
    let ended = timeout(TIMEOUT, exchange).await;
    let ended = ended.context("the work on the host did not end in time")??;
    let reply: Reply = serde_json::from_slice(&ended.stdout)
        .with_context(|| format!("the work on the host ended with {}", ended.status))?;
    reply.map_err(|why| anyhow!(why))
}

fn spawn_on_host() -> io::Result<tokio::process::Child> {
    let root = Path::new(HOST_ROOT);
    let namespace = File::open(root.join("proc/1/ns/mnt"))?;
    // The binary is static, and this link leads to it from any mount namespace.
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["installer", "on-host"])
        .envs([("PATH", HOST_PATH), ("HOME", "/root")])
        // The daemon's proxy and kubeconfig, for the Node's condition.
        .envs(config::service::environment(root))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    // SAFETY: setns is one system call, on a descriptor that the closure owns.
    unsafe {
        command.pre_exec(
            move || match libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNS) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            },
        );
    }
    command.spawn()
}

/// `drainlock installer on-host`.
pub async fn serve() -> CommandResult {
    let request: Request = serde_json::from_reader(io::stdin().lock())?;
    let host = HostOptions {
        reload_with_gpus: request.reload_with_gpus,
        ..HostOptions::default()
    };
    let result = match request.uninstall {
        true => uninstall(&host).await,
        false => install(host, request).await,
    };
    let reply: Reply = result.map_err(|error| format!("{error:#}"));
    output::json(&reply)?;
    Ok(reply.is_ok())
}

async fn install(host: HostOptions, request: Request) -> anyhow::Result<String> {
    let options = install::Options {
        take_power_key: request.take_power_key,
        host,
    };
    let installation = match Installation::prepare(&options).await? {
        Ok(installation) => installation,
        Err(refusal) if refusal.outcome == Outcome::GpuForbidsReload => {
            bail!(
                "{}, which is the chart's value reloadWithGpus",
                refusal.message
            )
        }
        Err(refusal) => bail!(refusal.message),
    };
    let folder = Path::new(FOLDER);
    fs::create_dir_all(DROP_INS).with_context(|| format!("cannot create {DROP_INS}"))?;
    private_files::create_folder(folder)?;
    let last_good = fs::read_to_string(SETTINGS).ok();
    let last_urls = private_files::read_all(folder)?;
    if let Some(settings) = &request.settings {
        private_files::write_all(folder, &settings.urls)?;
        private_files::write(SETTINGS.as_ref(), &settings.toml)?;
    }
    match installation.apply().await {
        Ok(report) => warn(&report),
        Err(error) => {
            private_files::write_all(folder, &last_urls)?;
            match last_good {
                Some(text) => private_files::write(SETTINGS.as_ref(), &text)?,
                None => remove_settings()?,
            }
            return Err(error);
        }
    }
    if let Some(settings) = &request.settings {
        private_files::remove_others(folder, &settings.urls)?;
        let variables = config::service::overriding(Path::new("/"), &settings.toml)?;
        ensure!(
            variables.is_empty(),
            "the daemon runs, but {ENVIRONMENT} on the host overrides the chart's settings; remove {} there",
            variables.join(", ")
        );
    }
    Ok(config::service::digest())
}

async fn uninstall(options: &HostOptions) -> anyhow::Result<String> {
    if !Path::new(FOLDER).exists() {
        return Ok("the chart has nothing installed on this host".into());
    }
    let report = install::uninstall(options).await?;
    warn(&report);
    let has_package = report.outcome == Outcome::PackageOwnsHost;
    if !has_package {
        remove_condition(Host::detect()).await?;
    }
    remove_settings()?;
    // Last, so that a removal that is cut short is done again.
    fs::remove_dir_all(FOLDER).with_context(|| format!("cannot remove {FOLDER}"))?;
    if has_package {
        return Ok("the chart's settings are removed, and drainlock's package stays".into());
    }
    // These stay if they hold the administrator's files.
    for folder in Path::new(DROP_INS).ancestors().take(2) {
        let _ = fs::remove_dir(folder);
    }
    Ok("drainlock is removed from the host".into())
}

fn remove_settings() -> anyhow::Result<()> {
    match fs::remove_file(SETTINGS) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {SETTINGS}")),
    }
}

fn warn(report: &Report) {
    for warning in &report.steps.warnings {
        output::warning(warning);
    }
}
