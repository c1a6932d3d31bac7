"""The table and the chart."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from matplotlib.figure import Figure

from cases import Case, Result

Key = TypeVar("Key")

_KINDS = {"static": "int8, 8-bit in and out", "int8": "int8, float in and out"}


def _family(case: Case) -> str:
    interface = {"cpp": "C++", "torch": "PyTorch"}[case.interface]
    return f"{interface} {_KINDS.get(case.kind, case.kind)}{', AVX2' * (case.isa == 'avx2')}"


def _setting(case: Case) -> str:
    return f"{case.threads}, {'cold' if case.cold else 'warm'}"


def _shape(case: Case) -> str:
    return "x".join(map(str, case.shape))


def _grouped(results: Iterable[Result], key: Callable[[Case], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result.case)].append(result)
    return groups


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _lead(result: Result) -> float:
    """How many times as fast as the fastest peer."""
    return min(result.peers.values()) / result.pestle


def _summary_row(family: str, setting: str, results: list[Result]) -> list[str]:
    ratios = defaultdict(list)
    for result in results:
        for name, time in result.peers.items():
            ratios[name + "*" * (name in result.saturating)].append(time / result.pestle)
    contested = [result for result in results if result.peers]
    worst = min(contested, key=_lead, default=None)
    return [
        family,
        setting,
        ", ".join(f"{name} {statistics.geometric_mean(r):.2f}" for name, r in ratios.items()),
        f"{statistics.median(result.bound / result.pestle for result in results):.0%}",
        f"{sum(result.meets_speed_rule for result in results)}/{len(results)}",
        str(sum(_lead(result) < 0.97 for result in contested)),
        f"{_lead(worst):.2f} at {_shape(worst.case)}" if worst else "",
    ]


def summary(results: list[Result]) -> str:
    header = [
        "Product",
        "Threads, weights",
        "Times as fast as",
        "Of bound",
        "Meet rule",
        "Behind",
        "Worst",
    ]
    groups = _grouped(results, lambda case: (_family(case), _setting(case)))
    return table(header, (_summary_row(*key, group) for key, group in groups.items()))


def details(results: list[Result]) -> str:
    """Return each case's microseconds and errors."""
    sections = []
    for family, group in _grouped(results, _family).items():
        names = list(dict.fromkeys(name for result in group for name in ("Pestle", *result.peers)))
        rows = [
            [
                _shape(result.case),
                _setting(result.case),
                f"{result.bound:.2f}",
                *(
                    f"{result.microseconds[name]:.2f} ({result.errors[name]:.1e})"
                    if name in result.microseconds
                    else ""
                    for name in names
                ),
            ]
            for result in group
        ]
        rows_text = table(["MxNxK", "Threads, weights", "Bound", *names], rows)
        sections.append(f"## {family}: microseconds (relative error)\n\n{rows_text}")
    return "\n".join(sections)


def chart(results: list[Result], path: Path) -> None:
    families = _grouped((result for result in results if result.peers), _family)
    figure = Figure(figsize=(11, 0.6 + 2.1 * -(-len(families) // 3)), layout="constrained")
    for position, (family, group) in enumerate(families.items(), 1):
        axes = figure.add_subplot(-(-len(families) // 3), 3, position)
        for setting, part in _grouped(group, _setting).items():
            axes.plot([r.bound for r in part], [_lead(r) for r in part], ".", label=setting)
        axes.axhline(1, color="black", linewidth=0.6)
        axes.set(xscale="log", yscale="log", title=family)
        axes.set_yticks([0.5, 1, 2, 4, 8], ["0.5", "1", "2", "4", "8"])
        axes.minorticks_off()
        axes.title.set_fontsize(9)
        if position == 1:
            figure.legend(title="threads, weights", loc="outside right upper")
    figure.supxlabel("the case's bound, in microseconds")
    figure.supylabel("times as fast as the fastest peer")
    figure.savefig(path, dpi=80)
