//! Turns what sources see into notices, and keeps those that stand.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::deadline::{SPOT_WARNING, notice_deadline, time_given};
use crate::engine::protocol::{
    ManualRequest, NodeStep, NoticeReport, RebalanceRecommendation, ScheduledEvent,
    SpotInterruption, TargetState,
};
use crate::engine::{Moment, NoticeAction, NoticeKind, NoticeToDeadline, Now, Rules, secs};

pub const REBALANCE_LIFE: Duration = secs(2 * 3600);

/// One warning that a machine is going or may go, with its action and its times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub kind: NoticeKind,
    pub id: String,
    pub detail: String,
    #[serde(rename = "response")]
    pub action: NoticeAction,
    /// When the notice was announced; `None` until then.
    pub seen: Option<Moment>,
    pub deadline: Option<Moment>,
    /// The notice is live only between `from` and `until`.
    pub from: Option<Moment>,
    pub until: Option<Moment>,
    pub not_before: Option<Moment>,
    pub not_after: Option<Moment>,
    /// Auto Scaling may be waiting on a hook.
    pub hooked: bool,
    /// In queue mode, the time of the latest message that told of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Timestamp>,
    /// It comes from `drainlock rehearse`. Such a notice is never stored.
    #[serde(skip)]
    pub is_rehearsal: bool,
}

impl Notice {
    pub fn new(kind: NoticeKind, id: &str, detail: String, action: NoticeAction) -> Notice {
        Notice {
            kind,
            id: id.to_owned(),
            detail,
            action,
            seen: None,
            deadline: None,
            from: None,
            until: None,
            not_before: None,
            not_after: None,
            hooked: false,
            sent: None,
            is_rehearsal: false,
        }
    }

    pub fn spot(rules: &Rules, id: &str, action: &str) -> Notice {
        Notice::new(
            NoticeKind::Spot,
            id,
            format!("spot interruption ({action})"),
            rules.spot,
        )
    }

    pub fn rebalance(rules: &Rules, id: &str) -> Notice {
        Notice::new(
            NoticeKind::Rebalance,
            id,
            "rebalance recommendation".into(),
            rules.rebalance,
        )
    }

    pub fn lifecycle(state: &str, action: NoticeAction) -> Notice {
        Notice::new(
            NoticeKind::Lifecycle,
            state,
            format!("Auto Scaling target state {state}"),
            action,
        )
    }

    pub fn maintenance(step: &NodeStep, rules: &Rules, event: &ScheduledEvent) -> Notice {
        let detail = format!("scheduled {} ({})", event.code, event.description);
        let not_before = event.not_before.map(|date| step.aws_clock.moment_of(date));
        Notice {
            from: not_before.map(|at| at - rules.maintenance_lead),
            not_before,
            not_after: event.not_after.map(|date| step.aws_clock.moment_of(date)),
            ..Notice::new(
                NoticeKind::Maintenance,
                &event.id,
                detail,
                rules.maintenance,
            )
        }
    }

    /// The notice that a source of that kind would give now, but held by no hook.
    pub fn rehearsal(step: &NodeStep, rules: &Rules, kind: NoticeKind) -> Notice {
        let (what, action) = match kind {
            NoticeKind::Shutdown => ("a shutdown", rules.shutdown),
            NoticeKind::Spot => ("a spot interruption", rules.spot),
            NoticeKind::Lifecycle => ("an Auto Scaling termination", rules.lifecycle),
            NoticeKind::Maintenance => ("scheduled maintenance", rules.maintenance),
            NoticeKind::Rebalance => ("a rebalance recommendation", rules.rebalance),
            NoticeKind::Manual => ("a manual drain", NoticeAction::Ignore),
        };
        let is_maintenance = kind == NoticeKind::Maintenance;
        Notice {
            deadline: time_given(kind, rules).map(|time| step.now + time),
            not_before: is_maintenance.then(|| step.now + rules.maintenance_lead),
            is_rehearsal: true,
            ..Notice::new(kind, "rehearsal", format!("rehearsal of {what}"), action)
        }
    }

    pub fn report(&self, clock: Now) -> NoticeReport {
        let date = |moment: Option<Moment>| moment.map(|moment| clock.date_of(moment));
        NoticeReport {
            kind: self.kind,
            id: self.id.clone(),
            detail: self.detail.clone(),
            action: self.action,
            seen: clock.wall,
            deadline: date(self.deadline),
            not_before: date(self.not_before),
            not_after: date(self.not_after),
        }
    }

    pub fn is_live(&self, step: &mut NodeStep) -> bool {
        self.from.is_none_or(|from| step.reached(from)) && !step.reached(self.until)
    }

    pub fn window(&self) -> Option<NoticeToDeadline> {
        Some(NoticeToDeadline {
            since: self.seen?,
            deadline: self.deadline?,
        })
    }
}

/// One node's active notices, and the history needed to interpret the next observation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notices {
    #[serde(rename = "standing")]
    pub active: Vec<Notice>,
    /// Only after `InService` does `Warmed:*` mean that the machine is leaving.
    in_service: bool,
    /// The spot notice that the machine has already been stopped or hibernated for.
    spent_spot: Option<String>,
}

impl Notices {
    pub fn of(&self, kind: NoticeKind) -> Option<&Notice> {
        self.active.iter().find(|notice| notice.kind == kind)
    }

    /// The machine has been down: what stood before says nothing about now.
    pub fn reset(&mut self) {
        let spent_spot = self
            .of(NoticeKind::Spot)
            .map(|spot| spot.id.clone())
            .or(self.spent_spot.take());
        *self = Notices {
            spent_spot,
            ..Notices::default()
        };
    }

    /// Puts `notices` in place of all of their kind. One that stood already is not announced again.
    pub fn replace(&mut self, kind: NoticeKind, notices: impl IntoIterator<Item = Notice>) {
        let (old, others) = self
            .active
            .drain(..)
            .partition::<Vec<_>, _>(|notice| notice.kind == kind);
        self.active = others;
        let told_apart_by_id = matches!(kind, NoticeKind::Maintenance | NoticeKind::Lifecycle);
        for notice in notices
            .into_iter()
            .filter(|notice| notice.action != NoticeAction::Ignore)
        {
            let same = old.iter().find(|old| {
                old.action >= notice.action && (old.id == notice.id || !told_apart_by_id)
            });
            self.active.push(Notice {
                seen: same.and_then(|same| same.seen),
                ..notice
            });
        }
    }

    pub fn spot(&mut self, step: &NodeStep, rules: &Rules, spot: Option<SpotInterruption>) {
        let notice = spot.map(|SpotInterruption { action, time }| {
            let id = time.map_or(action.clone(), |time| format!("{action}@{time}"));
            // Whatever the clocks say, EC2 gives no more than its warning.
            let named =
                time.map(|time| step.aws_clock.moment_of(time).min(step.now + SPOT_WARNING));
            let deadline = notice_deadline(step.now, named);
            let deadline = match self.of(NoticeKind::Spot) {
                // Read again, the same date would follow every step of the wall clock.
                Some(old) if old.id == id || time.is_none() => old.deadline,
                Some(old) => old.deadline.min(Some(deadline)),
                None => Some(deadline),
            };
            Notice {
                deadline,
                ..Notice::spot(rules, &id, &action)
            }
        });
        self.spent_spot
            .take_if(|spent| notice.as_ref().is_none_or(|notice| notice.id != *spent));
        self.replace(
            NoticeKind::Spot,
            notice.filter(|_| self.spent_spot.is_none()),
        );
    }

    pub fn rebalance(
        &mut self,
        step: &NodeStep,
        rules: &Rules,
        rebalance: Option<RebalanceRecommendation>,
    ) {
        let notice = rebalance.map(|RebalanceRecommendation { issued }| {
            let id = issued.map_or("rebalance".to_owned(), |issued| issued.to_string());
            let issued = issued.map_or(step.now, |issued| {
                step.aws_clock.moment_of(issued).min(step.now)
            });
            let old = self.of(NoticeKind::Rebalance).filter(|old| old.id == id);
            let until = old.map_or(Some(issued + REBALANCE_LIFE), |old| old.until);
            Notice {
                until,
                ..Notice::rebalance(rules, &id)
            }
        });
        self.replace(NoticeKind::Rebalance, notice);
    }

    pub fn maintenance(&mut self, step: &NodeStep, rules: &Rules, events: Vec<ScheduledEvent>) {
        let notices = events
            .iter()
            .map(|event| Notice::maintenance(step, rules, event));
        self.replace(
            NoticeKind::Maintenance,
            notices.filter(|notice| notice.not_before.is_none_or(|at| at >= Moment::BOOT)),
        );
    }

    pub fn lifecycle(&mut self, step: &mut NodeStep, rules: &Rules, state: Option<TargetState>) {
        if state == Some(TargetState::InService) && !self.in_service {
            self.in_service = true;
            step.store_first = true;
        }
        let notice = state.and_then(|state| {
            let (name, most, hooked) = match state {
                TargetState::InService => return None,
                TargetState::Terminated => ("Terminated".to_owned(), NoticeAction::Drain, true),
                TargetState::Warmed(how) if self.in_service => {
                    (format!("Warmed:{how}"), NoticeAction::Drain, true)
                }
                // The instance never served, so there is nothing to drain, yet a hook of ours would keep it.
                TargetState::Warmed(how) if how == "Terminated" => {
                    (format!("Warmed:{how}"), NoticeAction::Notify, true)
                }
                TargetState::Warmed(_) => return None,
                TargetState::Standby => ("Standby".to_owned(), NoticeAction::Notify, false),
                TargetState::Detached => ("Detached".to_owned(), NoticeAction::Notify, false),
            };
            Some(Notice {
                hooked,
                ..Notice::lifecycle(&name, rules.lifecycle.min(most))
            })
        });
        self.replace(NoticeKind::Lifecycle, notice);
    }

    pub fn manual(&mut self, step: &NodeStep, manual: Option<ManualRequest>) {
        let notice = manual.map(|manual| Notice {
            deadline: manual.deadline.map(|span| step.now + span),
            ..Notice::new(
                NoticeKind::Manual,
                "manual",
                "drainlock drain".into(),
                manual.action,
            )
        });
        self.replace(NoticeKind::Manual, notice);
    }
}
