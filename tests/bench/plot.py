"""Draws the results that bench.py, rows.py or hierarchical.py saved with --json."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Results = list[dict[str, Any]]
BARS = {"lossfold": "#0b6fb8", "compile": "#e08a1e", "eager": "#9a9a9a"}


def percent_of_floor(result: dict[str, Any], column: str) -> float:
    return float(100 * result["times"]["floor"] / result["times"][column])


def draw_table(axes: Axes, results: Results) -> None:
    rows = [result for result in results if "compile" in result["times"]]
    height = 0.8 / len(BARS)
    for place, (column, color) in enumerate(BARS.items()):
        positions = [row + (place - 1) * height for row in range(len(rows))]
        label = column if column == "lossfold" else f"PyTorch {column}"
        axes.barh(
            positions, [percent_of_floor(row, column) for row in rows], height, color=color, label=label
        )
    axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
    axes.set(xlabel="% of the read floor's bandwidth", ylim=(len(rows) - 0.5, -0.5))


def draw_sweep(axes: Axes, results: Results) -> None:
    for axis, label in enumerate(("column sums", "row sums")):
        rows = [result for result in results if result["name"].startswith(f"axis {axis}")]
        lengths = [int(re.findall(r"\d+", row["name"])[-1]) for row in rows]
        axes.plot(lengths, [percent_of_floor(row, "lossfold") for row in rows], marker=".", label=label)
    axes.set_xscale("log", base=2)
    axes.set(
        xlabel="row length, of 2^26 floats in all", ylabel="% of the read floor's bandwidth", ylim=(0, 105)
    )


def draw_row_losses(axes: Axes, results: Results) -> None:
    lengths = [int(row["name"]) for row in results]
    shares = [percent_of_floor(row, "lossfold") for row in results]
    axes.plot(lengths, shares, marker=".", label="cross-entropy with its gradient")
    axes.set_xscale("log", base=2)
    axes.set(xlabel="row length, of 2^26 floats in all", ylabel="% of a copy's bandwidth", ylim=(0, 105))


def draw_hierarchical(axes: Axes, results: Results) -> None:
    """Each mark has the error that was measured for a signed vector."""
    for tolerance in sorted({row["tolerance"] for row in results}):
        rows = [row for row in results if row["tolerance"] == tolerance]
        sizes = [row["size"] for row in rows]
        axes.loglog(sizes, [row["product"] for row in rows], marker=".", label=f"tolerance {tolerance:.0e}")
        for row in rows:
            axes.annotate(f" {row['signed']:.0e}", (row["size"], row["product"]), fontsize=7, va="top")
    axes.loglog(sizes, [row["exact"] for row in rows], color="#9a9a9a", label="exact")
    axes.set(xlabel="points", ylabel="ms a product, with its error")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("image", type=Path)
    parser.add_argument("--sweep", action="store_true", help="the results are from bench.py --sweep")
    parser.add_argument("--rows", action="store_true", help="the results are from rows.py --sweep")
    parser.add_argument("--hierarchical", action="store_true", help="the results are from hierarchical.py")
    options = parser.parse_args()

    saved = json.loads(options.json.read_text())
    figure = Figure(figsize=(9, 4 if options.sweep or options.rows else 8), layout="constrained")
    axes = figure.subplots()
    draw = draw_row_losses if options.rows else draw_sweep if options.sweep else draw_table
    (draw_hierarchical if options.hierarchical else draw)(axes, saved["results"])
    axes.set_title(saved["device"], fontsize="medium")
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(options.image, dpi=100)


if __name__ == "__main__":
    main()
