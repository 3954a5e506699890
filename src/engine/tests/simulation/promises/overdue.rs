//! What must have been done by now.

use super::*;

/// Called before the clock moves on to `now`.
pub fn nothing_is_overdue(
    witness: &Witness,
    machine: &Machine,
    shared: &Shared,
    now: Moment,
    finale: Moment,
) -> Result<(), Broken> {
    let Some(up) = witness.up else { return Ok(()) };
    if let Some(shutdown) = witness.live.get(&NoticeKind::Shutdown)
        && machine.role == Role::Daemon
        && !matches!(machine.daemon.hold, Some(InhibitorState::Unlocked { .. }))
    {
        promise!(
            1,
            Some(now) <= shutdown.deadline.map(|deadline| deadline.latest),
            "the machine is held past its deadline"
        );
        let rules = &machine.rules;
        let idles = (rules.before_commands + rules.after_commands).is_zero();
        let nothing_there =
            idles && (machine.pods.is_empty() || machine.absent == Some(ApiError::NoKubeconfig));
        // A notice that joins has its own report to send, and perhaps a hook to complete.
        let joined = witness
            .live
            .values()
            .map(|heard| heard.since)
            .max()
            .unwrap_or_default();
        let began = joined
            .max(can_see_from(witness))
            .max(witness.stirred)
            .max(witness.resumed);
        // The cordon and the label are each waited for, for a few seconds.
        let node_writes = if witness.faulted_until(&Subject::Node) + secs(7) > began {
            secs(6)
        } else {
            Duration::ZERO
        };
        let due = began + node_writes + REPORTS_TIMEOUT + cold_start(shared, machine);
        promise!(
            1,
            !nothing_there || now <= due,
            "the machine is held with nothing to drain"
        );
        if let Some((from, until)) = witness.silence {
            // A late reply can still arrive some seconds into the silence.
            let due = (from + secs(16))
                .max(shutdown.since)
                .max(up)
                .max(witness.stirred)
                + secs(15)
                + REPORTS_TIMEOUT * 2;
            promise!(
                1,
                now.min(until) <= due,
                "the machine is held though the API server is silent"
            );
        }
    }
    if now >= finale
        && witness.live.contains_key(&NoticeKind::Lifecycle)
        && machine.denied.is_none()
        && up < t(200)
        && !observe_has_stopped_a_drain(witness, machine)
    {
        let waiting = machine
            .hooks
            .iter()
            .any(|hook| hook.terms.name.starts_with("drainlock") && hook.action.is_some());
        promise!(1, !waiting, "a hook is still held long after max_wait");
    }
    promise!(
        5,
        !witness.watching
            || witness.strongest() >= NoticeAction::Cordon
            || witness.live.contains_key(&NoticeKind::Lifecycle),
        "it watches with no cause"
    );
    stuck_pods_are_named(witness, machine, shared, now)?;
    free_pods_go_at_once(witness, machine, shared, now)?;
    pods_are_warned(witness, machine, shared, now)
}

/// Its hook is then kept for as long as `observe` stays, and pods do.
fn observe_has_stopped_a_drain(witness: &Witness, machine: &Machine) -> bool {
    let is_labelled = machine.node.mode() == Some(Mode::Observe);
    // A drain goes on without its cordon while a request for the Node hangs.
    let heard = witness.live.get(&NoticeKind::Lifecycle);
    let may_lack_cordon =
        is_labelled && heard.is_some_and(|it| witness.faulted_until(&Subject::Node) > it.since);
    (witness.fleet_observes || is_labelled)
        && (witness.has_acted || !machine.node.claims.is_empty() || may_lack_cordon)
        && !machine.pods.is_empty()
}

/// Before a near deadline, a pod that nothing guards is told within seconds of the last fault.
fn free_pods_go_at_once(
    witness: &Witness,
    machine: &Machine,
    shared: &Shared,
    now: Moment,
) -> Result<(), Broken> {
    let Some(deadline) = witness
        .earliest_deadline()
        .filter(|deadline| now + secs(1) < *deadline)
    else {
        return Ok(());
    };
    let is_first_pass = witness.story.draining
        && witness.story.summary.is_none()
        && witness.restarted.is_none()
        && witness.resumed <= witness.draining_since;
    if !is_first_pass
        || !must_drain(witness, machine)
        || witness.has_given_up
        || witness.is_unsure
        || machine.rules.at_deadline == AtDeadline::Leave
    {
        return Ok(());
    }
    let noticed = witness
        .live
        .values()
        .filter(|heard| heard.deadline.is_some())
        .map(|heard| heard.since)
        .max()
        .unwrap_or(deadline);
    let began = witness
        .draining_since
        .max(noticed)
        .max(can_see_from(witness))
        .max(witness.removals_faulted_until);
    // A pause that began while no deadline was near can be longer.
    let pause = if witness.draining_since < noticed {
        secs(13)
    } else {
        RETRY
    };
    let due = began + pause + secs(2) + cold_start(shared, machine);
    let is_free = |it: &&Workload| {
        it.told.is_none()
            && it.budget.is_none()
            && it.refusal.is_none()
            && !it.dry_run
            && it.pod.labels.is_empty()
            && !stops_last(it)
    };
    for it in to_drain(machine, Moment::BOOT).filter(is_free) {
        let webhook_ends = witness.webhook_ends.get(&it.pod.id.uid);
        promise!(
            3,
            webhook_ends.is_none_or(|at| now <= *at),
            "{} is not told once the webhook has timed out",
            it.pod.id
        );
        promise!(
            3,
            now <= due,
            "{} is not told, though nothing holds it",
            it.pod.id
        );
    }
    Ok(())
}

/// Checked where there is no fleet, since a drain that is taken up again waits for its turn,
/// and no lifecycle action to wait for.
fn stuck_pods_are_named(
    witness: &Witness,
    machine: &Machine,
    shared: &Shared,
    now: Moment,
) -> Result<(), Broken> {
    let is_working = machine
        .daemon
        .engine
        .as_ref()
        .is_some_and(NodeEngine::is_working);
    if !is_working
        || !witness.story.draining
        || !must_drain(witness, machine)
        || !machine.has_aws_date
        || shared.fleet.is_ok()
        || witness.label_mistyped.is_some()
        || machine
            .hooks
            .iter()
            .any(|hook| hook.began.is_none() && witness.live.contains_key(&NoticeKind::Lifecycle))
    {
        return Ok(());
    }
    let began = witness
        .stirred
        .max(can_see_from(witness))
        .max(witness.resumed)
        .max(witness.pause_changed.unwrap_or_default())
        .max(witness.faulted_until(&Subject::Node))
        .max(witness.faulted_until(&Subject::Slots));
    for it in awaited(witness, machine, now).filter(|it| it.stuck && !stops_last(it)) {
        let due = it.told.map_or(Moment::NEVER, |(at, grace)| {
            (at + grace).max(began)
                + secs(60)
                + shared.watch_lag
                + machine.rules.before_commands
                + machine.rules.load_balancer_delay.unwrap_or_default()
        });
        promise!(
            1,
            now <= due,
            "{} is waited for long after its grace",
            it.pod.id
        );
    }
    Ok(())
}

fn pods_are_warned(
    witness: &Witness,
    machine: &Machine,
    shared: &Shared,
    now: Moment,
) -> Result<(), Broken> {
    let Some(deadline) = witness.earliest_deadline() else {
        return Ok(());
    };
    if !must_drain(witness, machine) || witness.has_given_up || witness.is_unsure {
        return Ok(());
    }
    let notices = witness
        .live
        .values()
        .filter(|heard| heard.deadline.is_some() || heard.action == NoticeAction::Drain);
    let since = notices
        .map(|heard| heard.since)
        .max()
        .unwrap_or_default()
        .max(witness.stirred);
    let first = witness
        .live
        .values()
        .map(|heard| heard.since)
        .min()
        .unwrap_or_default();
    let began = since.max(can_see_from(witness));
    // The cordon, and the lookup of a pod's volumes, are each waited for for a second.
    let wait_for = |subject| {
        if witness.faulted_until(&subject) + secs(7) > began {
            secs(1)
        } else {
            Duration::ZERO
        }
    };
    let ready = began + wait_for(Subject::Node) + cold_start(shared, machine);
    let wave = round_trip(shared) * 2 + PER_POD * machine.pods.len() as u32;
    for workload in awaited(
        witness,
        machine,
        if machine.watch(WatchKind::Pods).state != WatchState::Off {
            now
        } else {
            first
        },
    )
    .filter(|it| it.told.is_none())
    {
        let uid = || workload.pod.id.uid.clone();
        let faulted_until = witness
            .faulted_until(&Subject::Eviction(uid()))
            .max(witness.faulted_until(&Subject::Deletion(uid())));
        let is_guarded = workload.budget.is_some()
            || workload.refusal.is_some()
            || workload.dry_run
            || faulted_until > Moment::BOOT;
        if is_guarded && machine.rules.at_deadline == AtDeadline::Leave {
            continue;
        }
        let last_safe_moment = witness
            .no_inhibitor_since(machine)
            .filter(|_| !stops_last(workload))
            .or(witness.before_end(
                &machine.rules,
                if stops_last(workload) {
                    Duration::ZERO
                } else {
                    reserve(workload)
                },
            ))
            .unwrap_or(deadline);
        // A short window is not all spent on the wave.
        let in_time = last_safe_moment
            + AT_ONCE
            + round_trip(shared) * if workload.dry_run { 3 } else { 2 }
            + wave.saturating_sub(last_safe_moment.since(since) / 4);
        // A late pod may wait for the next round of its owner's, and for the drain to be taken up again.
        let arrived = workload.arrived.map_or(Moment::BOOT, |at| {
            at + secs(2) + cold_start(shared, machine)
        });

        let retried = faulted_until + RETRY + wave;
        let due = in_time.max(ready).max(arrived).max(retried);
        promise!(
            3,
            now <= due || due + secs(1) >= deadline,
            "{} is past its last safe moment, unwarned",
            workload.pod.id
        );
    }
    Ok(())
}

/// Called when every notice has been withdrawn, and the machine has booted again.
pub fn all_is_undone(witness: &Witness, machine: &Machine) -> Result<(), Broken> {
    let node = &machine.node;
    if machine.absent.is_none() && !machine.off && !machine.is_replaced {
        promise!(
            6,
            node.taints.is_empty(),
            "a taint is left on {}",
            node.name
        );
        promise!(
            6,
            node.claims.is_empty(),
            "a claim is left on {}",
            node.name
        );
        promise!(
            6,
            node.unschedulable == witness.cordoned_by_another,
            "the cordon of {} is wrong",
            node.name
        );
        promise!(
            6,
            node.is_excluded() == witness.excluded_by_another,
            "the label of {} is wrong",
            node.name
        );
    }
    Ok(())
}
