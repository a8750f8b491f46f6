"""Turns measurements into the tables and the chart of docs/performance.md."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from servers import BENCH, Report

DOCS = BENCH.parent / "docs"
DURABLE_PEERS = ["rabbitmq", "nats-sync"]
PEERS = [*DURABLE_PEERS, "nats"]
NAMES = {
    "zoneq": "zoneq",
    "rabbitmq": "RabbitMQ",
    "nats-sync": "NATS, synced",
    "nats": "NATS, unsynced",
}
COLOURS = {"zoneq": "#1f6feb", "rabbitmq": "#d97706", "nats-sync": "#6b7280", "nats": "#b8bec8"}
RATE = "cycles_per_s"
W3_MIB_ON_DISK = 3 * 48 / 1024


@dataclass
class Row:
    title: str
    case: str
    target: float
    rivals: list[str]
    field: str = RATE


ROWS = [
    Row("W1, one queue", "W1", 2, PEERS),
    Row("W2, 64 queues", "W2", 3, PEERS),
    Row("W3, 48 KiB", "W3", 1.25, PEERS),
    Row("W4, median latency (ms)", "W4", 2, DURABLE_PEERS, "confirm_p50_ms"),
    Row("W4, p99 latency (ms)", "W4", 2, DURABLE_PEERS, "confirm_p99_ms"),
    Row("W5 over gRPC", "W5", 3, DURABLE_PEERS),
    Row("W5 over Azure REST", "W5 REST", 2, DURABLE_PEERS),
    Row("Backlog, filling", "backlog", 1.5, DURABLE_PEERS, "fill_per_s"),
    Row("Backlog, draining", "backlog", 1.5, DURABLE_PEERS, "drain_per_s"),
]


@dataclass
class Results:
    runs: dict[str, dict[str, list[Report]]]
    facts: dict[str, float]

    def figure(self, server: str, case: str, field: str = RATE) -> float:
        return float(median(report[field] for report in self.runs[server][case]))

    def figures(self, row: Row) -> dict[str, float]:
        """A peer always uses its own protocol."""
        cases = {"zoneq": row.case} | dict.fromkeys(PEERS, row.case.removesuffix(" REST"))
        measured = {name: case for name, case in cases.items() if case in self.runs[name]}
        return {name: self.figure(name, case, row.field) for name, case in measured.items()}


def shown(figure: float | None) -> str:
    return "" if figure is None else f"{figure:,.0f}" if figure >= 100 else f"{figure:.2f}"


def table(*rows: list[str]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def against_peers(results: Results) -> str:
    lines = [["Messages a second, or latency", *NAMES.values(), "Ratio", "Target", ""]]
    for row in ROWS:
        figures = results.figures(row)
        ratios = [figures["zoneq"] / figures[name] for name in row.rivals]
        ratio = 1 / max(ratios) if row.field.endswith("_ms") else min(ratios)
        goal = f"{row.target}x the best {'peer' if row.rivals == PEERS else 'durable peer'}"
        cells = [shown(figures.get(name)) for name in NAMES]
        lines.append([row.title, *cells, f"{ratio:.2f}x", goal, verdict(ratio >= row.target)])
    return table(*lines)


def by_itself(results: Results) -> str:
    def share(title: str, case: str, target: float) -> list[str]:
        rate = results.figure("zoneq", case)
        part = rate / results.figure("zoneq", "W1")
        return [title, f"{shown(rate)}, {part:.0%} of W1", f"{target:.0%}", verdict(part >= target)]

    def under(title: str, fact: str, unit: str, limit: float) -> list[str]:
        value = results.facts[fact]
        return [title, f"{shown(value)}{unit}", f"under {limit}{unit}", verdict(value < limit)]

    before, after = (
        results.figure("zoneq", f"W4 {when}", "delivery_p50_ms") for when in ("before", "after")
    )
    disk = results.facts["disk_mib_per_second"]
    disk_share = results.figure("zoneq", "W3") * W3_MIB_ON_DISK / disk
    return table(
        ["zoneq alone", "Measured", "Target", ""],
        share("W1 through a separate router", "W1 router", 0.7),
        share("W1 with 2 ms added to each sync, 10,000 in flight", "W1 slow sync", 0.8),
        under("Peak memory of a node, with the backlog", "peak_mib", " MiB", 512),
        under("CPU of an idle node, 1,000 queues over 256 partitions", "idle_percent", "%", 3),
        under("Start of `zoneq dev`", "dev_start_seconds", " s", 1),
        [
            "W4's median time from send to receipt, before and after the backlog",
            f"{before:.2f} ms, {after:.2f} ms",
            "",
            "",
        ],
        [
            "W3's three copies, as a share of the disk's write rate",
            f"{disk_share:.0%} of {disk:,.0f} MiB/s",
            "",
            "",
        ],
    )


def chart(results: Results) -> str:
    """One group of bars for each rate, scaled to the fastest in its group."""
    shapes, top = [], 10
    for row in (row for row in ROWS if not row.field.endswith("_ms")):
        figures = results.figures(row)
        shapes.append(f'<text x="10" y="{top + 12}" font-weight="bold">{row.title}</text>')
        for name, figure in figures.items():
            width = round(340 * figure / max(figures.values()))
            shapes += [
                f'<text x="270" y="{top + 12}" text-anchor="end">{NAMES[name]}</text>',
                f'<rect x="278" y="{top}" width="{width}" height="14" fill="{COLOURS[name]}"/>',
                f'<text x="{284 + width}" y="{top + 12}">{shown(figure)}</text>',
            ]
            top += 17
        top += 12
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="690" height="{top}"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join(
        [f'{opening} font-family="sans-serif" font-size="12">', background, *shapes, "</svg>\n"]
    )


def write_docs(results: Results) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    facts = results.facts
    method = (
        f"Measured on {os.cpu_count()} cores ({', '.join(set(models))}), shared by the servers and the"
        f" load generator.\nEach figure is the median of {facts['rounds']} runs of {facts['seconds']}"
        f" seconds. The backlog is one run of {facts['backlog']:,} messages."
    )
    section = f"{method}\n\n{against_peers(results)}\n\n{by_itself(results)}"
    page = DOCS / "performance.md"
    start, _, end = page.read_text().split("<!-- make bench -->")
    page.write_text("<!-- make bench -->".join([start, f"\n{section}\n", end]))
    (DOCS / "performance.svg").write_text(chart(results))
    return section
