"""The cases of the linear benchmark, and what is measured for each."""

from dataclasses import dataclass, field

Shape = tuple[int, int, int]
"""M, N and K."""

SHAPES: dict[str, list[Shape]] = {
    "fbgemm": [
        (64, 800, 320), (64, 768, 512), (16, 256, 512), (128, 128, 128), (256, 512, 256),
        (1024, 1024, 1024), (1, 128, 512), (1, 1024, 256), (1, 4096, 1024), (1, 800, 3200),
        (1, 128, 2722), (6, 512, 512), (6, 4096, 1024), (20, 2048, 256), (16, 256, 1567),
        (102, 2323, 256), (156800, 16, 36), (3136, 64, 256), (392, 512, 4608),
    ],
    "transformer": [
        (1, 768, 768), (1, 3072, 768), (16, 384, 384), (128, 1536, 384), (128, 768, 768),
        (512, 768, 3072), (4096, 384, 384), (1, 4096, 4096), (64, 4096, 4096),
    ],
    "awkward": [(3, 100, 75), (7, 1001, 333), (33, 257, 1000), (100, 300, 301), (1000, 1000, 999)],
}  # fmt: skip

WEIGHT_BYTES = {"static": 1, "int8": 1, "float16": 2, "bfloat16": 2, "float32": 4}
"""By kind: a weight format with float input, or "static" for int8 with 8-bit input and output."""

COLD_BYTES = 128 << 20
MOST_COPIES = 4096


@dataclass(frozen=True)
class Case:
    interface: str
    isa: str
    kind: str
    threads: int
    cold: bool
    shape: Shape

    @property
    def copies(self) -> int:
        """How many copies of the weights take turns. Cold ones overflow the last-level cache."""
        if not self.cold:
            return 1
        _, outputs, inputs = self.shape
        return min(COLD_BYTES // (outputs * inputs * WEIGHT_BYTES[self.kind]) + 1, MOST_COPIES)


@dataclass
class Result:
    case: Case
    microseconds: dict[str, float]
    errors: dict[str, float] = field(default_factory=dict)
    """Relative to the size of the exact result."""
    saturating: list[str] = field(default_factory=list)
    """The contestants whose integer sums can be wrong."""

    @property
    def pestle(self) -> float:
        return self.microseconds["Pestle"]

    @property
    def bound(self) -> float:
        return max(self.microseconds["arithmetic"], self.microseconds["traffic"])

    @property
    def peers(self) -> dict[str, float]:
        own = ("Pestle", "arithmetic", "traffic", "empty call")
        return {name: time for name, time in self.microseconds.items() if name not in own}

    @property
    def meets_speed_rule(self) -> bool:
        fastest = min(self.peers.values(), default=0.0)
        near_bound = self.bound / 0.9 + self.microseconds.get("empty call", 0.0)
        return self.pestle <= min(max(fastest / 2, near_bound), fastest or near_bound)
