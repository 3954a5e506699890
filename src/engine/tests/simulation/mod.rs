//! Random histories, with the promises checked after every step. See docs/testing.md.

mod election;
mod fault_costs;
mod group_drain;
mod harness;
mod history;
mod machines;
mod promises;
mod rehearsals;
mod routing;
pub mod surge;
mod witness;

use harness::{Verdict, check_histories};
use history::History;
use promises::Broken;
use witness::Witness;

use super::*;

fn watch(History { world, finale, end }: &mut History) -> Result<(), Broken> {
    let mut witnesses: Vec<Witness> = world
        .machines
        .iter()
        .map(|machine| Witness::new(machine, &world.shared))
        .collect();
    let mut read = 0;
    let mut checked = Moment::BOOT;
    let pods: usize = world
        .machines
        .iter()
        .map(|machine| machine.pods.len())
        .sum();
    for _ in 0..MOST_HAPPENINGS + 1000 * pods as u64 {
        let next = world.next_moment().map_or(*end, |next| next.min(*end));
        // With hundreds of pods the checks cost far more than the step, so they are made less often.
        if next > world.shared.now && (pods < 100 || next >= checked + millis(100)) {
            checked = next;
            for (witness, machine) in witnesses.iter().zip(&world.machines) {
                promises::nothing_is_overdue(witness, machine, &world.shared, next, *finale)?;
            }
        }
        if next == *end {
            return witnesses
                .iter()
                .zip(&world.machines)
                .try_for_each(|(it, machine)| promises::all_is_undone(it, machine));
        }
        world.advance();
        for logged in &world.shared.log[read..] {
            promises::entry_is_allowed(&witnesses, world, logged)?;
            for (index, (witness, machine)) in witnesses.iter_mut().zip(&world.machines).enumerate()
            {
                witness.see(machine, logged, logged.machine == index);
            }
        }
        read = world.shared.log.len();
    }
    Err(Broken(5, "an engine spins".into()))
}

fn play(seed: u64, traced: bool) -> (Verdict, World) {
    let mut history = History::new(seed);
    history.world.shared.traced = traced;
    let verdict = watch(&mut history)
        .map_err(|Broken(promise, how)| format!("promise {promise} is broken: {how}"));
    (verdict, history.world)
}

#[test]
fn random_histories_keep_the_promises() {
    check_histories(1, |seed, timeline| {
        let (verdict, world) = play(seed, timeline.shown);
        if timeline.shown {
            for machine in &world.machines {
                println!("{}: {:?}", machine.node.name, machine.rules);
            }
            println!("{}", world.timeline());
        }
        verdict
    });
}

#[test]
fn same_seed_gives_the_same_history() {
    let timelines = |seed| play(seed, true).1.timeline();
    assert!(
        (0..10).all(
            |seed| timelines(seed) == timelines(seed) && timelines(seed) != timelines(seed + 1)
        )
    );
}
