//! The fleet's limits.

use super::*;

/// A node that its hook keeps up takes its turn, and pushes out no holder that is alive and well.
pub fn line_is_respected(
    witnesses: &[Witness],
    world: &World,
    index: usize,
    action: &Action,
) -> Result<(), Broken> {
    let (witness, machine) = (&witnesses[index], &world.machines[index]);
    let (Action::WriteSlots { version, keys }, Ok(slots), Ok(fleet)) =
        (action, &world.shared.slots, &world.shared.fleet)
    else {
        return Ok(());
    };
    let read = |text: Option<&String>| {
        text.and_then(|text| TicketLock::read(text).ok())
            .unwrap_or_default()
    };
    if *version != slots.version {
        return Ok(());
    }
    let (before, after) = (
        read(slots.data.get("cluster")),
        read(keys["cluster"].as_ref()),
    );
    let holds = |line: &TicketLock, machine: &Machine| {
        line.holders
            .iter()
            .any(|holder| holder.node == machine.node.name)
    };
    for (other, its) in world
        .machines
        .iter()
        .zip(witnesses)
        .filter(|(other, _)| other.node.name != machine.node.name)
    {
        // An outage that strikes every node excuses nothing.
        let is_recent = |at: Option<Moment>| at.is_some_and(|at| world.shared.now < at + secs(50));
        // A drain that needs its slot no longer may have failed to say so, or died before it knew of it.
        let has_met_faults =
            its.faulted_until(&Subject::Slots) > Moment::BOOT || its.restarted.is_some();
        let needs_slot = |engine: &NodeEngine| {
            engine.is_working() && !(has_met_faults && engine.state().slot.is_out())
        };
        let well = its.up.is_some()
            && other.daemon.engine.as_ref().is_some_and(needs_slot)
            && !is_recent(Some(its.resumed))
            && !is_recent(its.own_slots_fault)
            && !is_recent(its.restarted);
        promise!(
            5,
            !(well && holds(&before, other)) || holds(&after, other),
            "{} loses its slot",
            other.node.name
        );
    }
    let now = world.shared.now;
    let kept_up = machine.denied.is_none()
        && machine.hooks.iter().any(|hook| {
            hook.terms.name == "drainlock" && !hook.expired && hook.completed.is_none()
        });
    // A hook that may be about to expire leaves no time to wait, and a drain cannot be taken back.
    let may_go = witness.may_skip_the_line
        || witness.has_held_slot
        || witness.skipped_for_expiry
        || witness.expiry_in_doubt(machine, now).is_some();
    if kept_up && !may_go && holds(&after, machine) && !holds(&before, machine) {
        promise!(
            5,
            !must_wait_for_action(witness, machine, now)
                || witness.faulted_until(&Subject::Hooks) > Moment::BOOT,
            "a slot is taken before the lifecycle action has begun"
        );
        let fleet = FleetConfig::read(&fleet.data);
        let zones_fit = fleet.max_zones == 0 || after.zones().len() <= fleet.max_zones;
        promise!(
            5,
            after.holders.len() <= fleet.max_concurrent && zones_fit,
            "the fleet's limit is exceeded"
        );
    }
    Ok(())
}
