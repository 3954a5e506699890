//! What a surge reads once, rather than follows: a workload, a namespace's policies, a volume's modes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::in_flight::InFlight;
use super::protocol::{SurgeAction, SurgeStep};
use crate::engine::objects::{ApiError, NamespacePolicies, Observed};
use crate::engine::requests::RetryPacer;
use crate::engine::{Moment, RequestClass, secs};

const LONGEST_RETRY: Duration = secs(3);
/// Policies that are older are read again before a pod is judged by them.
const POLICIES_LAST: Duration = secs(10);
/// Services, budgets, NetworkPolicies and quotas.
pub const LISTS_OF_POLICIES: u32 = 4;

/// One read, which is sent again until the API server has given a verdict.
#[derive(Debug)]
pub struct Lookup<T> {
    pub result: Observed<T>,
    pub answered: Moment,
    pacer: RetryPacer,
}

impl<T> Default for Lookup<T> {
    fn default() -> Self {
        Lookup {
            result: Observed::Unknown,
            answered: Moment::BOOT,
            pacer: RetryPacer::default(),
        }
    }
}

impl<T> Lookup<T> {
    /// Lookups yield to releases and gates, which are what they are for.
    pub fn ask(
        &mut self,
        step: &mut SurgeStep,
        in_flight: &mut InFlight,
        read: impl FnOnce() -> SurgeAction,
    ) {
        if self.is_due(step, RequestClass::FirstEviction, 1) {
            in_flight.send(step, read());
        }
    }

    fn is_due(&mut self, step: &mut SurgeStep, class: RequestClass, requests: u32) -> bool {
        !self.result.is_current() && self.pacer.start_as(step, class, requests)
    }

    pub fn see(&mut self, step: &mut SurgeStep, result: Result<T, ApiError>) {
        match &result {
            Ok(_) | Err(ApiError::NotFound | ApiError::Denied(_)) => self.pacer.succeeded(),
            Err(failure) => (self.pacer).throttled(step, failure.retry_after(), LONGEST_RETRY),
        }
        self.answered = step.now;
        self.result.see(result);
    }
}

/// What has been read in one namespace.
#[derive(Debug, Default)]
pub struct NamespaceLookups {
    pub policies: Lookup<NamespacePolicies>,
    /// By the name of the PersistentVolumeClaim.
    pub access_modes: BTreeMap<String, Lookup<Vec<String>>>,
}

impl NamespaceLookups {
    pub fn expire_policies(&mut self, now: Moment) {
        if now >= self.policies.answered + POLICIES_LAST {
            self.policies.result.mark_stale();
        }
    }

    pub fn ask_for_policies(
        &mut self,
        step: &mut SurgeStep,
        in_flight: &mut InFlight,
        namespace: &str,
    ) {
        // Every release in the namespace waits for these, so they go before other lookups.
        if (self.policies).is_due(step, RequestClass::Control, LISTS_OF_POLICIES) {
            in_flight.send(step, SurgeAction::ReadPolicies(namespace.to_owned()));
        }
    }
}

/// `None` until they are known. A claim that is absent or forbidden has no modes, and so is not shared.
pub fn access_modes(
    lookups: &mut BTreeMap<String, Lookup<Vec<String>>>,
    step: &mut SurgeStep,
    in_flight: &mut InFlight,
    namespace: &str,
    pvc: &str,
) -> Option<Vec<String>> {
    let lookup = lookups.entry(pvc.to_owned()).or_default();
    lookup.ask(step, in_flight, || SurgeAction::ReadAccessModes {
        namespace: namespace.to_owned(),
        pvc: pvc.to_owned(),
    });
    let modes = lookup.result.known().cloned().unwrap_or_default();
    lookup.result.is_current().then_some(modes)
}
