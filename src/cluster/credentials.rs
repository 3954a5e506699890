//! Finds the kubeconfig, and keeps a client that fits it as files rotate and tokens expire.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::plugin;
use crate::aws::Aws;
use crate::engine::{Failure, secs};
use crate::host::{Host, KUBECONFIGS, variable};
use crate::report::causes;

/// A token is renewed this long before it expires, so that one is in hand for a whole shutdown.
const AHEAD: Duration = secs(5 * 60);
/// However often the API server refuses credentials, they are fetched anew only this often.
const RENEWAL_PAUSE: Duration = secs(2);

pub enum Identity {
    /// Kubelet's own.
    Node,
    /// Whatever kubectl would use, else a pod's service account, else kubelet's.
    Operator { kubeconfig: Option<PathBuf>, context: Option<String> },
}

pub struct Credentials {
    identity: Identity,
    host: Host,
    aws: Arc<Aws>,
    current: Mutex<Option<Arc<Session>>>,
    renewing: tokio::sync::Mutex<()>,
}

pub(super) struct Session {
    pub client: kube::Client,
    /// The files that it was made from, by the host's names, and when each was written.
    files: Vec<(PathBuf, Option<SystemTime>)>,
    expires: Option<Timestamp>,
    made: Instant,
    doubted: AtomicBool,
}

impl Session {
    pub fn doubt(&self) {
        self.doubted.store(self.made.elapsed() > RENEWAL_PAUSE, Ordering::Relaxed);
    }
}

impl Credentials {
    pub fn new(identity: Identity, host: Host, aws: Arc<Aws>) -> Credentials {
        Credentials { identity, host, aws, current: Mutex::new(None), renewing: Default::default() }
    }

    /// Gets credentials now, with no request waiting on a plugin that may ask its user to log in.
    pub async fn prepare(&self) -> Result<(), Failure> {
        self.session().await.map(drop)
    }

    pub async fn keep_warm(self: Arc<Self>) {
        loop {
            tokio::time::sleep(secs(30)).await;
            let _ = self.session_lasting(AHEAD).await;
        }
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>, Failure> {
        self.session_lasting(secs(10)).await
    }

    async fn session_lasting(&self, span: Duration) -> Result<Arc<Session>, Failure> {
        let current = || self.current.lock().ok().and_then(|current| current.clone());
        let fits = |session: &Arc<Session>| {
            let lasts = session.expires.is_none_or(|expires| expires > Timestamp::now() + span);
            (lasts || session.made.elapsed() < RENEWAL_PAUSE)
                && !session.doubted.load(Ordering::Relaxed)
                && session.files.iter().all(|(file, written)| self.written(file) == *written)
        };
        if let Some(session) = current().filter(fits) {
            return Ok(session);
        }
        let _turn = self.renewing.lock().await;
        if let Some(session) = current().filter(fits) {
            return Ok(session);
        }
        match self.make_session().await {
            Ok(session) => {
                let session = Arc::new(session);
                let _ = self.current.lock().map(|mut current| *current = Some(session.clone()));
                Ok(session)
            }
            // A file may be half written, and what was read before may well still work.
            Err(failure) => current().filter(|old| old.expires.is_none_or(|at| at > Timestamp::now())).ok_or(failure),
        }
    }

    fn written(&self, file: &Path) -> Option<SystemTime> {
        self.host.path(file).metadata().and_then(|file| file.modified()).ok()
    }

    /// The kubeconfigs to merge; empty where there is none, or a service account is to be used.
    pub fn kubeconfigs(&self) -> Vec<PathBuf> {
        let present = |file: &PathBuf| self.host.path(file).metadata().is_ok_and(|file| file.len() > 0);
        let named = variable("KUBECONFIG").map(|list| std::env::split_paths(&list).filter(present).collect());
        let of_kubelet = || KUBECONFIGS.iter().map(PathBuf::from).find(present);
        let usual = match &self.identity {
            Identity::Operator { kubeconfig: Some(file), .. } => return vec![file.clone()],
            Identity::Operator { .. } => {
                std::env::home_dir().map(|home| home.join(".kube/config")).filter(present).or_else(of_kubelet)
            }
            Identity::Node => of_kubelet(),
        };
        named.unwrap_or_else(|| usual.into_iter().collect())
    }

    async fn make_session(&self) -> Result<Session, Failure> {
        let mut files = self.kubeconfigs();
        let mut config = match (files.first(), &self.identity) {
            (Some(first), _) => {
                let unusable = format!("kubeconfig {} cannot be used", first.display());
                self.read(&mut files)
                    .await
                    .map_err(|error| Failure::Denied(format!("{unusable}: {}", describe(&error))))?
            }
            (None, Identity::Operator { .. }) => kube::Config::incluster().map_err(|_| Failure::NoKubeconfig)?,
            (None, Identity::Node) => return Err(Failure::NoKubeconfig),
        };
        let files = files.into_iter().map(|file| (file.clone(), self.written(&file))).collect();
        let signer = matches!(self.identity, Identity::Node).then_some(&*self.aws);
        let expires =
            plugin::authenticate(&mut config.auth_info, signer, &self.host).await.map_err(Failure::Unavailable)?;
        // kube would retry a 429, which is how a budget refuses.
        (config.default_retry, config.connect_timeout) = (false, Some(secs(4)));
        let client = kube::Client::try_from(config);
        let client =
            client.map_err(|error| Failure::Denied(format!("the credentials cannot be used: {}", causes(&error))))?;
        Ok(Session { client, files, expires, made: Instant::now(), doubted: AtomicBool::new(false) })
    }

    /// Adds the files that the kubeconfigs name to `files`.
    async fn read(&self, files: &mut Vec<PathBuf>) -> Result<kube::Config, KubeconfigError> {
        let mut merged = Kubeconfig::default();
        for file in files.iter() {
            merged = merged.merge(Kubeconfig::read_from(self.host.path(file))?)?;
        }
        let authorities =
            merged.clusters.iter_mut().flat_map(|it| &mut it.cluster).map(|it| &mut it.certificate_authority);
        let users = merged.auth_infos.iter_mut().flat_map(|it| &mut it.auth_info);
        let secrets = users.flat_map(|user| [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
        for named in authorities.chain(secrets).flatten() {
            // kube has put the kubeconfig's own folder, and with it the host's root, before relative paths.
            let on_host = Path::new(named)
                .strip_prefix(self.host.path("/"))
                .map_or(PathBuf::from(&named), |it| Path::new("/").join(it));
            *named = self.host.path(&on_host).display().to_string();
            files.push(on_host);
        }
        let context = match &self.identity {
            Identity::Operator { context, .. } => context.clone(),
            Identity::Node => None,
        };
        kube::Config::from_custom_kubeconfig(merged, &KubeConfigOptions { context, ..Default::default() }).await
    }
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        // The parser quotes the lines around the fault, which may hold a key or a token.
        KubeconfigError::Parse(_) => "it is not a kubeconfig in valid YAML".into(),
        other => causes(other),
    }
}
