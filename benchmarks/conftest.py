"""The `race` fixture, through which every benchmark reports."""

import pytest
from problems import PROBLEMS
from timing import Runner


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="two models, and fewer rounds")


def pytest_generate_tests(metafunc):
    if "problem" in metafunc.fixturenames:
        names = ["exponential", "logistic"] if metafunc.config.option.quick else list(PROBLEMS)
        metafunc.parametrize("problem", [PROBLEMS[name] for name in names], ids=names)


@pytest.fixture
def race(benchmark, request):
    """Times `ours`, with a round of each peer before each of its rounds.

    Callers have checked the answers by then, which also compiles the peers.
    """
    budget, fewest = (0.1, 2) if request.config.option.quick else (0.4, 4)

    def run(table, work, column, ours, peers=None, patience=1, **facts):
        ours, peers = Runner(ours), peers or {}
        lap = sum(runner.calibrate() for runner in (ours, *peers.values()))

        def run_peers():
            for peer in peers.values():
                peer.round()
            if ours.seconds < 0.01:
                ours.call()  # The peers have emptied the caches, as a loop of fits would not.

        benchmark.group = work
        rounds = patience * max(fewest, int(budget / lap))
        benchmark.pedantic(ours.round, setup=run_peers, rounds=rounds)
        benchmark.extra_info.update(
            table=table,
            work=work,
            column=column,
            seconds=ours.seconds,
            calls_a_round=ours.number,
            peers={name: [peer.seconds, peer.target] for name, peer in peers.items()},
            **facts,
        )

    return run
