"""Reports on races in which each case has a family, a label and some peers."""

import statistics
from collections import defaultdict
from typing import NamedTuple

from report import table


class Score(NamedTuple):
    family: str
    label: str
    pestle: float
    peers: dict[str, float]
    bound: float | None = None

    @property
    def lead(self) -> float:
        """How many times as fast as the fastest peer."""
        return min(self.peers.values()) / self.pestle

    @property
    def meets_speed_rule(self) -> bool:
        is_near_bound = self.bound is not None and self.bound >= 0.9 * self.pestle
        return self.lead >= 2 or (is_near_bound and self.lead >= 0.97)


def _summary_row(family: str, scores: list[Score]) -> list[str]:
    ratios = defaultdict(list)
    for score in scores:
        for name, time in score.peers.items():
            ratios[name].append(time / score.pestle)
    shares = [score.bound / score.pestle for score in scores if score.bound]
    if len(ratios) > 1:
        ratios["the fastest"] = [score.lead for score in scores]
    worst = min(scores, key=lambda score: score.lead)
    return [
        family,
        ", ".join(f"{name} {statistics.geometric_mean(r):.2f}" for name, r in ratios.items()),
        f"{statistics.median(shares):.0%}" if shares else "",
        f"{sum(score.meets_speed_rule for score in scores)}/{len(scores)}",
        str(sum(score.lead < 0.97 for score in scores)),
        f"{worst.lead:.2f} at {worst.label}",
    ]


def reports(scores: list[Score], unit: str) -> tuple[str, str]:
    """Return a row for each family, and one for each case."""
    families = defaultdict(list)
    for score in scores:
        families[score.family].append(score)
    header = ["Job", "Times as fast as", "Of bound", "Meet rule", "Behind", "Worst"]
    rows = [
        [
            s.family,
            s.label,
            f"{s.pestle:.2f}",
            f"{s.bound:.2f}" if s.bound else "",
            f"{s.lead:.2f}",
            ", ".join(f"{name} {time:.2f}" for name, time in s.peers.items()),
        ]
        for s in scores
    ]
    return (
        table(header, (_summary_row(*item) for item in families.items())),
        table(["Job", "Case", f"Pestle, {unit}", "Bound", "Lead", "Peers"], rows),
    )
