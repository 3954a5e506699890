//! Brings the Node to the state that is wanted of it, one request at a time, so that a restore
//! cannot overtake the cordon that it undoes.

use std::time::Duration;

use crate::engine::objects::{
    ApiError, Claim, Claimant, Node, NodeIdentity, NodePatch, Observed, Role, is_older,
};
use crate::engine::protocol::{Action, NodeStep, Record};
use crate::engine::requests::RetryPacer;
use crate::engine::{Moment, secs};

const CLAIM_RETRY: Duration = secs(5);
const RESTORE_RETRY: Duration = secs(15);
/// Kubelet and the controllers write the Node too, most of all as it goes down. So many are no reason to slow down.
const USUAL_CONFLICTS: u32 = 3;
/// The API server works on a request for a minute at most, also after its client has given up.
const TAKES_EFFECT_WITHIN: Duration = secs(61);

/// Follows one Node, and sets and removes a claim on it.
///
/// While the Node is unknown it is read. A stale one can still be patched, since a patch names the
/// version that it changes. Only a 404, or the lack of a kubeconfig, makes it absent.
#[derive(Debug)]
pub struct NodeReconciler {
    pub claimant: Claimant,
    /// Set where the engine is not on the machine, so that the Node's name could pass to another.
    pub machine: Option<NodeIdentity>,
    /// A Node of another machine has been seen under the name.
    is_replaced: bool,
    node: Observed<Node>,
    /// Kept while the Node is unknown or absent, for its name and labels.
    last_seen: Option<Node>,
    /// A conflict has shown that there is a later version.
    outdated: bool,
    has_no_kubeconfig: bool,
    pacer: RetryPacer,
    sent: Option<NodePatch>,
    sent_at: Moment,
    node_answered: Moment,
    /// The version for which a patch got no answer, and until when that may still take effect.
    unanswered: Option<(String, Moment)>,
    /// The longest pause after the request in flight, should it fail.
    retry: Duration,
    may_have_claim: bool,
}

impl NodeReconciler {
    pub fn new(role: Role, may_have_claim: bool) -> NodeReconciler {
        NodeReconciler {
            claimant: Claimant::new(role),
            machine: None,
            is_replaced: false,
            node: Observed::Unknown,
            last_seen: None,
            outdated: false,
            has_no_kubeconfig: false,
            pacer: RetryPacer::default(),
            sent: None,
            sent_at: Moment::BOOT,
            node_answered: Moment::BOOT,
            unanswered: None,
            retry: CLAIM_RETRY,
            may_have_claim,
        }
    }

    pub fn node(&self) -> &Observed<Node> {
        &self.node
    }

    pub fn last_seen(&self) -> Option<&Node> {
        self.node.last().or(self.last_seen.as_ref())
    }

    /// The Node, unless a later version is known to exist.
    pub fn latest(&self) -> Option<&Node> {
        self.node.last().filter(|_| !self.outdated)
    }

    pub fn is_absent(&self) -> bool {
        self.node == Observed::Absent
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    pub fn has_no_kubeconfig(&self) -> bool {
        self.is_absent() && self.has_no_kubeconfig
    }

    pub fn may_have_claim(&self) -> bool {
        self.may_have_claim
    }

    /// When a read or a patch last succeeded.
    pub fn node_answered(&self) -> Moment {
        self.node_answered
    }

    /// What was learnt while nobody followed the Node may no longer hold.
    pub fn forget(&mut self) {
        self.replace(Observed::Unknown);
        if !self.pacer.in_flight() {
            self.pacer.succeeded();
        }
    }

    fn replace(&mut self, node: Observed<Node>) {
        self.outdated = false;
        if let Observed::Known(old) | Observed::Stale(old) = std::mem::replace(&mut self.node, node)
        {
            self.last_seen = Some(old);
        }
    }

    pub fn watched(&mut self, result: Result<Node, ApiError>) {
        match result {
            Ok(node)
                if self
                    .machine
                    .as_ref()
                    .is_some_and(|machine| !machine.is_same_machine(&node.identity)) =>
            {
                self.is_replaced = true;
                self.replace(Observed::Absent);
            }
            // The watch can trail a reply, but it has shown that it works.
            Ok(node) => {
                let later = self
                    .latest()
                    .filter(|known| is_older(&node.version, &known.version));
                self.replace(Observed::Known(later.cloned().unwrap_or(node)));
            }
            Err(failure @ (ApiError::NotFound | ApiError::NoKubeconfig)) => {
                self.has_no_kubeconfig = failure == ApiError::NoKubeconfig;
                self.replace(Observed::Absent);
            }
            Err(_) if self.is_absent() => {}
            Err(_) => self.node.mark_stale(),
        }
    }

    pub fn answered(&mut self, step: &mut NodeStep, result: Result<Node, ApiError>) {
        match (&result, self.sent.take()) {
            (Ok(node), Some(patch)) => {
                self.pacer.succeeded();
                self.report(step, &patch, node);
            }
            (Ok(_), None) => self.pacer.answered(),
            (Err(ApiError::Conflict), _) if self.pacer.failures() < USUAL_CONFLICTS => {
                self.pacer.retry_at(step.now)
            }
            (Err(ApiError::NoKubeconfig), _) => self.pacer.failed(step, secs(2)),
            (Err(ApiError::Unavailable(_)), Some(patch)) => {
                self.unanswered = Some((patch.version, step.now + TAKES_EFFECT_WITHIN));
                self.pacer.failed(step, self.retry);
            }
            (Err(failure), _) => self
                .pacer
                .throttled(step, failure.retry_after(), self.retry),
        }
        match result {
            Ok(_) => {
                step.budget.measure(step.now.since(self.sent_at));
                self.node_answered = step.now;
                self.watched(result);
            }
            Err(ApiError::NotFound | ApiError::NoKubeconfig) => self.watched(result),
            Err(failure) => self.outdated |= failure == ApiError::Conflict,
        }
    }

    fn report(&self, step: &mut NodeStep, patch: &NodePatch, node: &Node) {
        match node.claim_of(&self.claimant) {
            None => step.record(Record::Restored {
                schedulable: !node.unschedulable,
                claimed: !node.claims.is_empty(),
            }),
            Some(claim) if patch.unschedulable.is_some() => step.record(Record::Cordoned {
                by_us: claim.cordoned,
            }),
            Some(_) => {}
        }
        if patch.labels.values().any(Option::is_some) {
            step.record(Record::Excluded);
        }
    }

    /// With no patch, reads the Node.
    fn send(&mut self, step: &mut NodeStep, patch: Option<NodePatch>, retry: Duration) {
        if self.pacer.start(step) {
            step.act(patch.clone().map_or(Action::ReadNode, Action::PatchNode));
            self.sent = patch;
            self.sent_at = step.now;
            self.retry = retry;
        }
    }

    /// For a decision that cannot rely on the watch, which may trail.
    pub fn read(&mut self, step: &mut NodeStep) {
        self.send(step, None, CLAIM_RETRY);
    }

    /// Whether the node is cordoned under `claim`, and with `exclude` out of its load balancers.
    pub fn claim(&mut self, step: &mut NodeStep, claim: &Claim, exclude: bool) -> bool {
        self.may_have_claim = true;
        match self
            .latest()
            .map(|node| node.claiming(&self.claimant, claim, exclude))
        {
            Some(None) => true,
            None if self.is_absent() => false,
            patch => {
                let patch = patch.flatten();
                // Nothing waits for a claim's action or deadline to be brought up to date.
                let holds = patch.as_ref().is_some_and(|patch| {
                    patch.unschedulable.is_none()
                        && patch.taints.is_none()
                        && patch.labels.is_empty()
                });
                self.send(step, patch, CLAIM_RETRY);
                holds
            }
        }
    }

    pub fn restore(&mut self, step: &mut NodeStep) {
        if !self.may_have_claim || self.pacer.in_flight() {
            return;
        }
        match self.latest().map(|node| node.withdrawing(&self.claimant)) {
            Some(None) => self.may_have_claim = self.may_be_claimed_late(step),
            None if self.is_absent() && !self.has_no_kubeconfig => self.may_have_claim = false,
            patch => self.send(step, patch.flatten(), RESTORE_RETRY),
        }
    }

    /// A patch that got no answer can take effect for as long as the Node stays at its version.
    /// The Node is read again when the time for that is over.
    fn may_be_claimed_late(&mut self, step: &mut NodeStep) -> bool {
        let version = self.node.last().map(|node| &node.version);
        self.unanswered
            .take_if(|(patched, _)| Some(&*patched) != version);
        let Some((_, until)) = self.unanswered else {
            return false;
        };
        if step.reached(until) {
            self.unanswered = None;
            self.forget();
            self.send(step, None, RESTORE_RETRY);
        }
        true
    }
}
