"""The cluster's policies, in a simulation with its own clock."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.simulation import Simulation, storm
from tinywatch.model.errors import UsageError
from tinywatch.pipeline.cluster import scaling
from tinywatch.pipeline.cluster.reconcile import World
from tinywatch.pipeline.cluster.report import describe
from tinywatch.pipeline.cluster.suspects import FORGIVEN_AFTER_S
from tinywatch.pipeline.cluster.teams import OTHERS, deal
from tinywatch.pipeline.cluster.whereabouts import AWAITED_FOR_S
from tinywatch.pipeline.placement import FILES_PER_WORKER, FULL
from tinywatch.pipeline.service.budget import Memory
from tinywatch.pipeline.service.scale import Scale


def running(*cpus, streams=0, cost=0.03, gpus=0, device="auto"):
    simulation = Simulation(device=device)
    for count in cpus:
        simulation.add_host(count, gpus)
    for _ in range(streams):
        simulation.add_stream(cost, 0.001)
    simulation.run(6)
    return simulation


def loads(simulation):
    cores = Counter()
    for name in simulation.goals:
        cores[simulation.node_of(name)] += simulation.costs[name]
    return [cores[host.name] / host.cpus for host in simulation.hosts.values()]


def waiting(simulation):
    nodes = {host.id: simulation._node(host) for host in simulation.hosts.values()}
    world = World(simulation.goals, simulation.scale, nodes, {}, {})
    return describe(simulation.plan, world, Memory(0, 0, False)).facts.waiting


@pytest.mark.parametrize(
    ("seed", "nodes", "streams"), [(0, 200, 10_000), (1, 12, 600), (2, 12, 600)]
)
def test_in_a_storm_no_stream_has_two_owners_and_none_stays_without(seed, nodes, streams):
    simulation, longest_s = storm(seed, nodes, streams, 40 if nodes > 100 else 300)
    assert not simulation.orphans()
    assert longest_s < 30  # failures can strike a stream's next worker too
    assert simulation.moves
    assert len(simulation.failed) == 0
    assert max(len(one.team) for one in simulation.workers().values()) <= 2 + OTHERS


def test_streams_are_placed_by_cost_and_then_stay():
    simulation = running(2, 4, 2)
    for cost in [0.5] * 4 + [0.02] * 100:
        simulation.add_stream(cost, 0.001)
        simulation.run(1)
    assert max(loads(simulation)) - min(loads(simulation)) < 0.05
    counts = Counter(map(simulation.node_of, simulation.goals))
    assert len(set(counts.values())) > 1
    simulation.add_host(16)
    simulation.restart_controller()
    simulation.run(120)
    assert not simulation.moves


@given(st.lists(st.floats(0.01, 0.6), min_size=12, max_size=12))
def test_a_full_node_gives_up_what_it_must_and_no_stream_moves_twice(costs):
    simulation = running(2, 4, 4, streams=60, cost=0.01)
    first = [name for name in simulation.goals if simulation.node_of(name) == "node0"]
    simulation.costs.update(zip(first, costs, strict=False))
    was_full = loads(simulation)[0] > FULL - 0.02
    simulation.run(30)
    assert loads(simulation)[0] <= FULL
    assert set(simulation.moves) <= set(first if was_full else ())
    assert max(simulation.moves.values(), default=1) == 1


def test_when_all_nodes_are_full_every_camera_runs_and_none_moves():
    simulation = running(2, 2, streams=50, cost=0.2)
    simulation.run(60)
    assert not simulation.orphans()
    assert not simulation.moves


def test_files_wait_for_their_turn_and_push_no_camera_away():
    simulation = running(2, 2, streams=4)
    for _ in range(50):
        simulation.add_stream(0.5, live=False)
    simulation.run(30)
    assert len(simulation.orphans()) == 50 - 2 * FILES_PER_WORKER
    assert not simulation.moves


def test_a_file_finds_its_node_waits_while_that_is_away_and_in_the_end_fails():
    simulation = running(2, 2, 2, 2)
    name, nowhere = simulation.add_stream(live=False), simulation.add_stream(live=False)
    simulation.readable = {name: ["node2"], nowhere: []}
    simulation.run(5)
    assert simulation.node_of(name) == "node2"
    assert simulation.failed == {
        nowhere: "no node can read it: No such file on node0, node1, node2 and 1 more"
    }
    simulation.hosts["id2"].down_s = simulation.now_s
    simulation.run(60)
    simulation.restart_controller()
    simulation.run(10)
    assert simulation.plan.places.waiting == {name: "for node2, as no other node can read it"}
    host = simulation.add_host(2, name="node2")
    simulation.run(5)
    assert not simulation.orphans()
    host.down_s = simulation.now_s
    simulation.run(AWAITED_FOR_S + 60)
    assert name in simulation.failed


@pytest.mark.parametrize("nodes", [1, 5])
@pytest.mark.parametrize("poisoned", [1, 3])
def test_streams_that_crash_their_worker_are_found_and_no_other(nodes, poisoned):
    simulation = running(*[4] * nodes, streams=50 * nodes)
    simulation.poison = set(simulation.random.sample(sorted(simulation.goals), poisoned))
    simulation.run(40)
    assert simulation.failed.keys() == simulation.poison
    assert not simulation.orphans()
    assert max(simulation.crashes[one] for one in simulation.goals) <= 5
    simulation.run(FORGIVEN_AFTER_S + 10)
    assert {one.post.role for one in simulation.workers().values()} == {"worker"}
    assert not simulation.orphans()


def test_such_a_stream_is_also_found_where_workers_are_slow_to_start(monkeypatch):
    simulation = running(4, 4, 4, streams=9)
    monkeypatch.setattr("tests.simulation.START_S", 12.0)
    simulation.poison = {min(simulation.goals)}
    simulation.run(150)
    assert simulation.failed.keys() == simulation.poison


def test_lost_nodes_and_rare_crashes_make_no_stream_a_suspect():
    simulation = running(4, streams=1)
    for _ in range(4):
        *_, host = simulation.hosts.values()
        host.down_s = simulation.now_s
        simulation.add_host(4)
        simulation.run(14)
        assert not simulation.orphans()
    for _ in range(2):
        simulation.processes[simulation.owners[next(iter(simulation.goals))]].dead = True
        simulation.run(FORGIVEN_AFTER_S + 10)
    assert not simulation.hires["trial"]


def test_by_default_each_gpu_has_a_detector_and_shares_change_without_a_gap():
    simulation = running(8, streams=10)
    assert [one.post.role for one in simulation.detectors()] == ["cpu"] * 8
    simulation.add_host(8, gpus=2)
    for share, count in (1.0, 2), (0.25, 8), (0.5, 4), (1.0, 2):
        simulation.scale = Scale(gpu_share=share)
        for _ in range(160):
            simulation.step()
            assert all(one.team for one in simulation.workers().values() if one.running)
        assert [one.post.gpus for one in simulation.detectors()] == [share] * count
    assert not simulation.moves


def test_while_gpus_fail_cpus_do_the_work_and_the_gpus_are_tried_again():
    simulation = Simulation()
    simulation.scale = Scale(min=2, max=2)
    for _ in range(20):
        simulation.add_host(4, gpus=1).gpus_work = False
    simulation.add_stream()
    simulation.run(8)
    for _ in range(400):
        simulation.step()
        assert not simulation.orphans()
    assert "a GPU detector fails on node0 and 19 more: it died" in waiting(simulation)
    for host in simulation.hosts.values():
        host.gpus_work = True
    simulation.run(320)
    assert [one.post.role for one in simulation.detectors()] == ["cuda"] * 2
    simulation.run(400)
    assert waiting(simulation) == []


def test_one_bad_gpu_node_does_not_stop_renting_but_most_being_bad_does():
    simulation = running(4, gpus=1, streams=1, device="cuda")
    simulation.scale = Scale(min=6, max=6)
    for wanted in {("GPU", 1.0): 7}, {}:
        simulation.add_host(4, gpus=1).gpus_work = False
        simulation.run(120)
        assert simulation.plan.request == wanted


def test_cpus_take_over_from_the_only_gpu_node_when_it_drains():
    simulation = running(4, streams=4)
    host = simulation.add_host(4, gpus=1)
    simulation.run(15)
    host.draining = True
    for _ in range(30):
        simulation.step()
        assert all(one.team for one in simulation.workers().values() if one.running)
    assert not host.members


def test_a_node_whose_workers_never_start_holds_up_no_camera_and_is_named_for_a_file():
    simulation = running(4, streams=10, cost=0.3)
    simulation.add_host(4, name="far").reaches_redis = False
    simulation.run(10)
    simulation.add_stream(0.3)
    simulation.readable[name := simulation.add_stream(live=False)] = []
    simulation.run(3)
    assert simulation.orphans() == {name}
    assert simulation.plan.places.waiting == {name: "for far, as no other node can read it"}


def test_a_file_wakes_the_nodes_that_rest_if_no_other_can_read_it():
    simulation = running(4, streams=1)
    simulation.scale, host = Scale(min=1, max=1), simulation.add_host(4, rented=True)
    simulation.run(40)
    assert not host.members
    simulation.readable[name := simulation.add_stream(live=False)] = [host.name]
    simulation.run(40)
    assert simulation.node_of(name) == host.name


def test_a_stream_that_hangs_workers_which_are_alone_on_their_nodes_is_found():
    simulation = running(4, 4, 4, streams=30, device="cuda")
    simulation.add_host(0, gpus=1)
    simulation.run(10)
    simulation.poison, simulation.poison_hangs = {next(iter(simulation.goals))}, True
    simulation.run(90)
    assert simulation.failed.keys() == simulation.poison
    assert not simulation.orphans()


def test_what_the_cluster_cannot_meet_waits_with_the_reason_while_the_rest_runs():
    simulation = running(4, streams=3, device="cuda")
    assert waiting(simulation) == ["1 of 1 detectors: no node has a GPU"]
    assert simulation.plan.request == {("GPU", 1.0): 1}
    simulation.scale = Scale(min=3, max=3)
    simulation.add_host(4, gpus=2)
    simulation.run(6)
    assert waiting(simulation) == ["1 of 3 detectors: no node has a free GPU"]
    assert simulation.plan.request == {("GPU", 1.0): 3}
    simulation.scale = Scale()
    simulation.run(1)
    assert simulation.plan.request == {}
    assert not simulation.orphans()


def test_nodes_are_rented_for_the_load_and_given_back_after_it():
    simulation = running(0, device="cuda")
    simulation.scale = Scale(min=0, max=6)

    def run(seconds):
        for _ in range(2 * seconds):
            simulation.step()
            simulation.autoscale(cpus=8, gpus=1)
        return len(simulation.detectors()), len(simulation.hosts) - 1

    assert run(300) == (0, 0)
    names = [simulation.add_stream(0.03, 0.01) for _ in range(290)]
    assert run(200) == (5, 5)
    assert max(simulation.plan.places.berths.values(), key=lambda one: one.fill).fill <= FULL
    hires, moves = simulation.hires.copy(), simulation.moves.copy()
    assert (run(600), simulation.hires, simulation.moves) == ((5, 5), hires, moves)
    for name in names[40:]:
        del simulation.goals[name]
    assert run(300) == (1, 1)
    assert not simulation.orphans()
    simulation.goals.clear()
    assert run(300) == (0, 0)


@given(st.floats(0.1, 200), st.integers(1, 300), st.randoms(use_true_random=False))
def test_a_load_that_wavers_changes_the_number_of_detectors_once_at_most(load, count, random):
    follower = scaling.Follower(count)
    wavering = [load * random.uniform(0.9, 1.1) for _ in range(40)] * 30
    counts = [follower.follow(second, one, 1, 1000) for second, one in enumerate(wavering)]
    assert len({count, *counts}) <= 2
    assert counts[-1] >= load
    assert (counts[-1] - 1) * scaling.SHRINK_BELOW <= max(wavering)


def test_a_burst_or_a_lull_changes_nothing_and_bounds_hold_at_once():
    follower = scaling.Follower(4)
    loads = [2.5] * 20 + [30.0] * 9 + [2.5] * 5 + [0.0] * 100 + [2.5]
    assert {follower.follow(second, one, 1, 9) for second, one in enumerate(loads)} == {4}
    assert [follower.follow(200, 2.5, *bounds) for bounds in ((6, 9), (1, 2))] == [6, 2]


def test_the_last_detector_outlasts_short_gaps_between_streams():
    follower = scaling.Follower(0)
    loads = ([0.0] * 30 + [None] * 60) * 3 + [None] * 62
    counts = [follower.follow(second, one, 0, 9) for second, one in enumerate(loads)]
    assert (set(counts[:-3]), counts[-1]) == ({1}, 0)


def members(prefix, most):
    names = st.integers(0, most).map(lambda number: f"{prefix}{number}")
    return st.dictionaries(names, st.sampled_from("abcd"), min_size=1)


@given(members("w", 20), members("d", 60))
def test_teams_use_every_detector_the_near_ones_first_and_then_stay(workers, detectors):
    teams = deal(workers, detectors, {})
    assert {one for team in teams.values() for one in team} == detectors.keys()
    for worker, team in teams.items():
        assert len(team) >= min(OTHERS, len(detectors))
        assert team == {one: detectors[one] == workers[worker] for one in team}
        assert any(team.values()) == (workers[worker] in detectors.values())
    again = deal(workers, detectors, teams)
    assert all(len(again[name].keys() - teams[name].keys()) <= 1 for name in workers)


def test_a_new_detector_gets_its_share_of_workers_and_few_change_theirs():
    workers = {f"w{number}": "cpu" for number in range(200)}
    detectors = {f"d{number}": "gpu" for number in range(9)}
    before = deal(workers, detectors, {})
    after = deal(workers, detectors | {"new": "gpu"}, before)
    users = Counter(one for team in after.values() for one in team)
    assert 55 <= min(users.values()) <= max(users.values()) <= 65
    assert sum(len(after[name].keys() - before[name].keys()) for name in workers) < 90


@pytest.mark.parametrize(
    ("given_", "expected"),
    [
        ((3, None, None, None), "3, each with 0.5 of a GPU"),
        (("auto", None, None, 1), "auto"),
        ((None, None, 9, 1), "2 to 9"),
        ((None, 0, None, 1 / 3), "0 to 4, each with 0.3333 of a GPU"),
        ((None, None, 0, 1), "0"),
        ((2, 1, None, None), "not both"),
        ((-1, None, None, None), "from 0 to 10,000"),
        (("many", None, None, None), "from 0 to 10,000"),
        ((None, 5, None, None), "must not be above"),
        ((None, None, None, float("nan")), "from 0.05 to 1"),
    ],
)
def test_a_scale_changes_only_in_what_is_given(given_, expected):
    try:
        assert str(Scale(min=2, max=4, gpu_share=0.5).changed(*given_)) == expected
    except UsageError as error:
        assert expected in str(error)
