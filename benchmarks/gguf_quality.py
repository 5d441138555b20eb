"""Measures how good SmolLM2's GGUF files are, as narrowcast and llama-quantize make them.

    cargo build --release && python benchmarks/gguf_quality.py --chart docs/quality.svg

It prints each file's size, and its KL divergence from the bf16 file. It needs llama.cpp on the PATH
or in LLAMA_CPP_BIN, and the packages of the test and bench groups. What it makes stays in the
scratch folder, so a second run goes on from there.
"""

import argparse
import configparser
import inspect
import json
import statistics
import textwrap
from dataclasses import asdict, dataclass
from pathlib import Path
from pydoc_data.topics import topics

from huggingface_hub import snapshot_download

from llama_cpp_tools import Reference, run, write_smollm

#: Each model, with the windows of each text that are scored.
MODELS = {"135M": 4, "360M": 2, "1.7B": 1}
WINDOW, CALIBRATION_WINDOWS = 512, 8
MIXES = ["Q4_K_M", "Q3_K_M"]
CHARTED_MODEL, CHARTED_MIXES = "360M", ["Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M"]

PLAIN_PEER, PEER = "llama-quantize", "llama-quantize with an imatrix"
SIZED = "narrowcast --size"
OTHERS = ["narrowcast --to", "narrowcast --to, the same imatrix", "narrowcast --to, no importance"]


@dataclass
class Result:
    size: int
    divergence: float


def texts() -> dict[str, str]:
    licence = (Path(__file__).parent.parent / "LICENSE-APACHE").read_text()
    return {
        "law": " ".join(licence.split()),
        "manual": " ".join(topics["types"].split()),
        "code": inspect.getsource(textwrap),
    }


def calibration_text() -> str:
    """Of the same kinds as the scored texts, which favours the peer, but none of those."""
    licence = (Path(__file__).parent.parent / "LICENSE-MIT").read_text()
    prose = (" ".join(topics[topic].split())[:4500] for topic in ("compound", "debugger"))
    return "\n\n".join([licence, *prose, inspect.getsource(configparser)[12000:]])


def write_model(name: str, path: Path) -> None:
    patterns = ["*.json", "model.safetensors"]
    folder = snapshot_download(f"HuggingFaceTB/SmolLM2-{name}-Instruct", allow_patterns=patterns)
    write_smollm(Path(folder), path)


def divergence(name: str, source: Path, model: Path) -> float:
    """The geometric mean over the texts."""
    references = (
        Reference(source, text, source.with_name(kind), WINDOW, MODELS[name])
        for kind, text in texts().items()
    )
    return statistics.geometric_mean(each.divergence(model) for each in references)


def write_imatrix(source: Path, path: Path) -> None:
    text = path.with_suffix(".txt")
    text.write_text(calibration_text())
    windows = ["-c", WINDOW, "-b", WINDOW, "--chunks", CALIBRATION_WINDOWS]
    run("llama-imatrix", "-m", source, "-f", text, "-o", path, "--no-ppl", *windows)


class Bench:
    """One model's files."""

    def __init__(self, name: str, scratch: Path, binary: str) -> None:
        self.name, self.folder, self.binary = name, scratch / name, binary
        self.folder.mkdir(parents=True, exist_ok=True)
        self.source, self.imatrix = self.folder / "bf16.gguf", self.folder / "imatrix.gguf"
        if not self.imatrix.exists():
            write_model(name, self.source)
            write_imatrix(self.source, self.imatrix)

    def command(self, way: str, mix: str, output: Path) -> list[object]:
        files, imatrix = [self.source, output], ["--imatrix", self.imatrix]
        if way in (PLAIN_PEER, PEER):
            return ["llama-quantize", *(imatrix if way == PEER else []), *files, mix]
        if way == SIZED:
            return [self.binary, "convert", *files, "--size", self.result(PEER, mix).size]
        options = [[], imatrix, ["--imatrix", "none"]][OTHERS.index(way)]
        return [self.binary, "convert", *files, "--to", mix, *options]

    def result(self, way: str, mix: str) -> Result:
        saved, output = self.folder / f"{way} {mix}.json", self.folder / f"{way} {mix}.gguf"
        if not saved.exists():
            output.unlink(missing_ok=True)
            run(*self.command(way, mix, output))
            result = Result(output.stat().st_size, divergence(self.name, self.source, output))
            saved.write_text(json.dumps(asdict(result)))
            output.unlink()
        return Result(**json.loads(saved.read_text()))


def draw(bench: Bench, path: Path) -> None:
    styles = {PLAIN_PEER: "#999999", PEER: "#4477aa", SIZED: "#cc3311"}
    lines = {way: [bench.result(way, mix) for mix in CHARTED_MIXES] for way in styles}

    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "narrowcast"})
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for way, results in lines.items():
        sizes = [result.size / 1e6 for result in results]
        axes.plot(sizes, [each.divergence for each in results], "o-", color=styles[way], label=way)
    for mix, result in zip(CHARTED_MIXES, lines[PLAIN_PEER], strict=True):
        place = result.size / 1e6, result.divergence
        axes.annotate(mix, place, (5, 4), textcoords="offset points", color="#666666")
    axes.set(yscale="log", xlabel="Size in MB", ylabel="KL divergence (lower is better)")
    axes.set_title(f"SmolLM2-{bench.name} in llama.cpp")
    axes.margins(0.1)
    axes.grid(which="both", color="#eeeeee")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/narrowcast")
    parser.add_argument("--scratch", type=Path, default=Path("target/gguf-quality"))
    parser.add_argument("--model", action="append", choices=MODELS, help="measure only this")
    parser.add_argument("--chart", type=Path, help="where to draw the chart")
    arguments = parser.parse_args()

    print("| Model | Mix | Made by | MB | KL | Of the peer's |")
    print("|---|---|---|--:|--:|--:|")
    for name in arguments.model or MODELS:
        bench = Bench(name, arguments.scratch, arguments.binary)
        for mix in MIXES:
            for way in [PEER, *OTHERS, SIZED]:
                own, peer = bench.result(way, mix), bench.result(PEER, mix)
                print(
                    f"| {name} | {mix} | {way} | {own.size / 1e6:.1f} | {own.divergence:.4f} "
                    f"| {own.divergence / peer.divergence:.2f} |",
                    flush=True,
                )
    if arguments.chart:
        draw(Bench(CHARTED_MODEL, arguments.scratch, arguments.binary), arguments.chart)


if __name__ == "__main__":
    main()
