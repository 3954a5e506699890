//! What a node's engine does in queue mode only.

use super::node_engine::NodeEngine;
use super::open_incident::Incident;
use super::stored_state::StoredState;
use crate::engine::drain::NodeReconciler;
use crate::engine::fleet::ModeInForce;
use crate::engine::hooks::is_ours;
use crate::engine::objects::Role;
use crate::engine::protocol::NodeStep;
use crate::engine::{Mode, Moment, Rules};

/// Settings that are imported from NTH have this pattern, since NTH completes whichever hook it is
/// sent. So it stands for the hooks that a message names, and not for other programs'.
const ANY_HOOK: &str = "*";

impl NodeEngine {
    /// `state` is what the Node keeps, and `claimed` whether it has the queue's claim.
    pub fn queue(
        mut rules: Rules,
        mut state: StoredState,
        claimed: bool,
        now: Moment,
        seed: u64,
    ) -> NodeEngine {
        state.message_history.get_or_insert_default();
        if let Some(incident) = &mut state.incident {
            incident.forget_removals();
        }
        // The last leader's cordon may take effect after the Node was read.
        let may_have_claim = claimed || state.incident.as_ref().is_some_and(Incident::is_working);
        let takes_named_hooks = rules.hooks.iter().any(|pattern| pattern == ANY_HOOK);
        rules.hooks.retain(|pattern| pattern != ANY_HOOK);
        let mut engine = NodeEngine {
            role: Role::Queue,
            state,
            takes_named_hooks,
            reconciler: NodeReconciler::new(Role::Queue, may_have_claim),
            ..NodeEngine::manual(rules, "", now, seed)
        };
        engine.rules.hooks.extend(engine.newly_named_hooks());
        engine.state.resume_hooks(&engine.rules);
        engine
    }

    fn newly_named_hooks(&self) -> Vec<String> {
        let named = self
            .state
            .message_history
            .iter()
            .flat_map(|state| &state.named_hooks);
        named
            .filter(|name| {
                self.takes_named_hooks
                    && !is_ours(&self.rules.hooks, name)
                    && is_ours(&[ANY_HOOK.into()], name)
            })
            .cloned()
            .collect()
    }

    pub(super) fn take_named_hooks(&mut self) {
        let named = self.newly_named_hooks();
        if let Some(hooks) = self
            .state
            .incident
            .as_mut()
            .and_then(|incident| incident.hooks.as_mut())
            .filter(|_| !named.is_empty())
        {
            hooks.look_up_again();
        }
        self.rules.hooks.extend(named);
    }

    /// The instance's Auto Scaling group, if a message has named it.
    pub fn group(&self) -> Option<&str> {
        self.state.message_history.as_ref()?.group.as_deref()
    }

    /// Whether the engine can be stopped, with nothing left for it to do. `gone` is set if its Node has been deleted.
    pub fn is_finished(&self, gone: bool) -> bool {
        (gone || (self.incident().is_none() && !self.may_have_claim()))
            && self.is_idle()
            && self.progress().settled
    }

    /// The taint frees the pods and volumes of a machine that cannot, so it is safe only once that is off.
    fn needs_out_of_service_taint(&self) -> Option<&Incident> {
        let message_history = self.state.message_history.as_ref()?;
        let is_off = self.rules.out_of_service_taint && message_history.is_off(&self.state.notices);
        let incident = self
            .state
            .incident
            .as_ref()
            .filter(|incident| is_off && incident.has_drained());
        incident.filter(|incident| incident.drain.mode.max(self.rules.mode) != Mode::Observe)
    }

    /// Whether the Node and the fleet must be followed for the sake of the taint.
    pub(super) fn awaits_out_of_service_taint(&self) -> bool {
        !self.is_out_of_service_settled && self.needs_out_of_service_taint().is_some()
    }

    /// A drain that was over at once has not learnt its mode, so that is read first.
    pub(super) fn mark_out_of_service(&mut self, step: &mut NodeStep) {
        let Some(incident) = self.needs_out_of_service_taint() else {
            self.is_out_of_service_settled = false;
            return;
        };
        if self.is_out_of_service_settled
            || !self.fleet.is_current()
            || !self.reconciler.node().is_current()
        {
            return;
        }
        let claim = incident.claim(&self.rules, "").out_of_service();
        let mode = ModeInForce::of(
            self.rules.mode,
            self.reconciler.last_seen(),
            self.fleet.config(),
        )
        .mode;
        self.is_out_of_service_settled = mode == Mode::Observe
            || self.reconciler.is_absent()
            || self.reconciler.claim(step, &claim, false);
    }
}
