"""The machine goes off in time, whatever becomes of the daemon or the cluster."""

from testbed.waiting import wait_until

NO_RESTART = {"/etc/systemd/system/drainlock.service.d/once.conf": "[Service]\nRestart=no\n"}


def test_daemon_killed_for_good_just_after_the_press(boot, cluster, workloads):
    budget = 30
    machine = boot(f'[shutdown]\nbudget = "{budget}s"\n', files=NO_RESTART)
    pod = cluster.add_pod("stubborn", machine.name, wait=False, grace=5, spec=workloads.spec(0))
    workloads.wait_until_running(pod)
    cluster.add_budget("stubborn", min_available=1)
    machine.wait_for_locks()
    pid = machine.unit("MainPID")

    pressed = machine.press_power_button()
    wait_until(lambda: cluster.is_cordoned(machine.name), 15, "the cordon")
    machine.run(f"kill -9 {pid}")
    machine.wait_for_power_off(budget + 60)

    assert not pod.told_at and not machine.summaries(), "the daemon was to die before it ended"
    assert machine.powering_down() < pressed + budget + 10


def test_unreachable_api_server_delays_power_off_by_15_seconds(boot):
    machine = boot()
    machine.wait_for_locks()

    machine.unplug_network()
    pressed = machine.press_power_button()
    machine.wait_for_power_off()

    delay = machine.powering_down() - pressed
    assert 14 < delay < 28
    assert [entry.fields["OUTCOME"] for entry in machine.summaries()] == ["unreachable"]


def test_no_kubeconfig_does_not_delay_power_off(boot):
    machine = boot(joined=False)
    machine.wait_for_locks()

    pressed = machine.press_power_button()
    machine.wait_for_power_off()

    delay = machine.powering_down() - pressed
    assert delay < 6
    assert [entry.fields["OUTCOME"] for entry in machine.summaries()] == ["no_node"]
