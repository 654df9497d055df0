"""Draws the ratios of one or more races as an SVG bar chart.

python benchmarks/race.py --json race.json
python benchmarks/chart.py race.json -o docs/performance.svg
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from race import ratio
from workloads import WORKLOADS

TITLE = "The fastest peer's time over tensorkiln's"
WIDTH, LEFT, RIGHT, TOP, BOTTOM = 640, 130, 50, 34, 28
ROW, BAR, GROUP_GAP = 22, 14, 12
# Mid-tones on no background, which read on a light page and on a dark one.
INK, AHEAD, BEHIND = "#768390", "#2f81f7", "#d9730d"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def svg_lines(ratios: dict[str, float]) -> Iterator[str]:
    tops, bottom = {}, TOP
    for _, names in itertools.groupby(ratios, lambda name: WORKLOADS[name].group):
        for name in names:
            tops[name], bottom = bottom, bottom + ROW
        bottom += GROUP_GAP
    bottom -= GROUP_GAP
    longest = math.ceil(max(ratios.values()))
    unit, height = (WIDTH - LEFT - RIGHT) / longest, bottom + BOTTOM
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">'
    )
    yield f"<title>{TITLE}</title>"
    yield text(LEFT, 18, f"{TITLE}: past the line, tensorkiln is ahead")
    for name, top in tops.items():
        length, colour = ratios[name] * unit, AHEAD if ratios[name] >= 1 else BEHIND
        yield text(LEFT - 8, top + BAR - 2, name, "end")
        yield f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" rx="2" fill="{colour}"/>'
        yield text(LEFT + max(length, unit) + 6, top + BAR - 2, f"{ratios[name]:.2f}")
    yield f'<path d="M{LEFT + unit:.1f} {TOP - 6}V{bottom}" stroke="{INK}" stroke-dasharray="4 3"/>'
    for tick in range(longest + 1):
        yield text(LEFT + tick * unit, bottom + 16, str(tick), "middle")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("races", nargs="+", type=Path, help="files from race.py --json")
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    races = {name: results for path in args.races for name, results in json.loads(path.read_text()).items()}
    ratios = {name: found for name in WORKLOADS if (found := ratio(races.get(name, {})))}
    if not ratios:
        parser.error("no workload has times for both tensorkiln and a peer")
    args.output.write_text("\n".join(svg_lines(ratios)) + "\n")


if __name__ == "__main__":
    main()
