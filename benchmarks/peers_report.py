"""The tables and the chart of the peers benchmark."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import cv2
import faiss
import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure

import narrowcast as nc
from peers_calls import SmallCall
from peers_forms import OURS, PEERS

COPY = "Copy"


@dataclass(frozen=True)
class Row:
    job: str
    #: In 10^9 elements a second.
    rates: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return max(PEERS, key=lambda peer: self.rates.get(peer, 0))

    def ratio(self, other: str) -> float:
        return self.rates[OURS] / self.rates[other]


def _processor() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def describe_machine() -> str:
    info = nc.info()
    packages = ", ".join(f"{p} {version(p)}" for p in ("numpy", "ml_dtypes", "torch", "numkong"))
    return (
        f"{_processor()}, {info['isa']}, {info['threads']} threads; narrowcast {nc.__version__}, "
        f"{packages}, OpenCV {cv2.__version__}, faiss {faiss.__version__}.\n"
        "Rates are in 10^9 elements a second. A copy reads and writes as many bytes as the job; "
        "for 2^25 elements, its time is scaled from a copy of 256 MiB."
    )


def _line(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _heading(title: str, first: str, *figures: str) -> None:
    print(f"\n### {title}\n")
    _line(first, *figures)
    _line("---", *("--:" for _ in figures))


def print_table(title: str, rows: Iterable[Row]) -> list[Row]:
    """Print each row as soon as it is measured."""
    libraries = (OURS, *PEERS, COPY)
    printed: list[Row] = []
    for row in rows:
        if not printed:
            _heading(title, "Job", *libraries, "Over fastest peer", "Over copy")
        ratios = [
            f"{row.ratio(other):.2f}" if other in row.rates else "-"
            for other in (row.fastest_peer, COPY)
        ]
        rates = (f"{row.rates[name]:.2f}" if name in row.rates else "-" for name in libraries)
        _line(row.job, *rates, *ratios)
        printed.append(row)
    return printed


def print_small_calls(kind: str, calls: list[SmallCall]) -> None:
    cast = calls[0]
    figures = "Nanoseconds", f"Times `{cast.peer}`", "Peer", "Its nanoseconds", "Times the peer"
    _heading(f"One call on 16 elements, {kind}", "Call", *figures)
    for call in calls:
        _line(
            f"`{call.ours}`",
            f"{call.seconds * 1e9:.0f}",
            f"{call.seconds / cast.peer_seconds:.2f}",
            f"`{call.peer}`",
            f"{call.peer_seconds * 1e9:.0f}",
            f"{call.seconds / call.peer_seconds:.2f}",
        )


def draw(title: str, rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(8.5, 1.2 + 0.4 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = np.arange(len(rows))
    ours = [row.rates[OURS] for row in rows]
    bars = axes.barh(places - 0.24, ours, 0.32, color="#1f6fb5", label=OURS)
    names = [row.fastest_peer if row.fastest_peer in row.rates else "" for row in rows]
    pairs = list(zip(rows, names, strict=True))
    ratios = [f"{row.ratio(name):.2f}x" if name else "" for row, name in pairs]
    axes.bar_label(bars, ratios, padding=4, fontsize=8, fontweight="bold")
    peers = [row.rates.get(name, 0) for row, name in pairs]
    label = f"fastest of {', '.join(PEERS)}"
    bars = axes.barh(places + 0.08, peers, 0.32, color="#b9bfc6", label=label)
    axes.bar_label(bars, names, padding=4, fontsize=8, color="#555")
    copies = [row.rates.get(COPY, 0) for row in rows]
    axes.barh(places + 0.3, copies, 0.08, color="#e08a2e", label="a copy of as many bytes")
    axes.set_yticks(places, [row.job for row in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.1)
    axes.set_xlabel(f"Billion elements a second: {title}, {_processor()}, {nc.info()['isa']}")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "narrowcast"}):
        figure.savefig(path, metadata={"Date": None})
