"""Measures zoneq, RabbitMQ and NATS in one run, and writes the figures into docs/performance.md."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable

import footprint
from report import DURABLE_PEERS, PEERS, Results, write_docs
from servers import BENCH, Report, peer, zoneq

WORKLOADS = ["W1", "W2", "W3", "W4", "W5"]


class Comparison:
    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self.runs: dict[str, dict[str, list[Report]]] = defaultdict(lambda: defaultdict(list))
        self.facts: dict[str, float] = {}

    def record(self, server: str, case: str, run: Callable[[str], Report], flags: str) -> None:
        report = run(flags if case == "backlog" else f"{flags} --seconds {self.seconds}")
        rate, median = report["cycles_per_s"], report["confirm_p50_ms"]
        print(f"{server:10} {case:14} {rate:9,.0f} a second, p50 {median} ms", file=sys.stderr)
        self.runs[server][case].append(report)

    def round(self) -> None:
        """Every server has a turn in each round, so that a slow spell of the machine hits them alike."""
        with zoneq() as cluster:
            for workload in WORKLOADS:
                self.record("zoneq", workload, cluster.run, f"--workload {workload}")
            self.record("zoneq", "W5 REST", cluster.run, "--workload W5 --protocol rest")
            cluster.start_router()
            self.record("zoneq", "W1 router", cluster.run_through_router, "--workload W1")
        with zoneq(slow_sync=True) as cluster:
            self.record("zoneq", "W1 slow sync", cluster.run, "--workload W1 --window 10000")
        for name in PEERS:
            with peer(name) as server:
                for workload in WORKLOADS:
                    self.record(name, workload, server.run, f"--workload {workload}")

    def backlog(self, messages: int) -> None:
        flags = f"--workload backlog --messages {messages}"
        with zoneq() as cluster:
            self.record("zoneq", "W4 before", cluster.run, "--workload W4")
            self.record("zoneq", "backlog", cluster.run, flags)
            self.record("zoneq", "W4 after", cluster.run, "--workload W4")
            self.facts["peak_mib"] = cluster.peak_mib()
        for name in DURABLE_PEERS:
            with peer(name) as server:
                self.record(name, "backlog", server.run, flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--backlog", type=int, default=5_000_000, metavar="MESSAGES")
    options = parser.parse_args()

    comparison = Comparison(options.seconds)
    for _ in range(options.rounds):
        comparison.round()
    comparison.facts["idle_percent"] = footprint.idle_percent()
    comparison.facts["dev_start_seconds"] = footprint.dev_start_seconds()
    comparison.facts["disk_mib_per_second"] = footprint.disk_mib_per_second()
    comparison.backlog(options.backlog)

    measured = {"runs": comparison.runs, "facts": comparison.facts | vars(options)}
    (BENCH.parent / "target/bench.json").write_text(json.dumps(measured, indent=1))
    print(write_docs(Results(comparison.runs, comparison.facts | vars(options))))


if __name__ == "__main__":
    main()
