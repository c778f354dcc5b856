"""Figures beside their targets, as every benchmark prints them."""

import statistics
import sys
from collections.abc import Sequence
from typing import NoReturn


class Targets:
    def __init__(self) -> None:
        self._missed = 0

    def show(self, name: str, figures: Sequence[float], note: str = "") -> None:
        spread = f"{min(figures):.5g} to {max(figures):.5g}" if len(figures) > 1 else ""
        print(f"{name:62} {statistics.median(figures):8.5g}  {note:22} {spread}", flush=True)

    def at_least(self, name: str, figures: Sequence[float], target: float) -> None:
        self._judge(name, figures, f">= {target}", statistics.median(figures) >= target)

    def at_most(self, name: str, figures: Sequence[float], target: float) -> None:
        self._judge(name, figures, f"<= {target}", statistics.median(figures) <= target)

    def finish(self) -> NoReturn:
        sys.exit(self._missed > 0)

    def _judge(self, name: str, figures: Sequence[float], target: str, is_met: bool) -> None:
        self._missed += not is_met
        self.show(
            name,
            [round(figure, 3) for figure in figures],
            f"{target} {'met' if is_met else 'MISSED'}",
        )
