"""Where a model would be cut."""

import html
import json
import os
from typing import Any

from . import _native
from ._connection import interruptibly
from ._options import as_options


def _describe(stage: dict[str, Any]) -> str:
    memory = f"{stage['estimated_bytes'] / 2**20:,.0f} of {stage['budget_bytes'] / 2**20:,.0f} MiB"
    work = f"{stage['node_count']} nodes, {stage['estimated_seconds'] * 1e3:.3g} ms"
    return f"rank {stage['rank']}: {memory}, {work}, to {stage['last_node'] or 'none'}"


class Plan(dict[str, Any]):
    """The JSON of `stagepipe plan`. A notebook draws it; `json.dump` saves it for `plan=FILE`."""

    def __repr__(self) -> str:
        return "\n".join([self["model"], *map(_describe, self["stages"])])

    def _repr_svg_(self) -> str:
        """A bar for each rank: its weights, within its estimate."""
        width, height = 760, 44
        scale = width / max(1, *(stage["estimated_bytes"] for stage in self["stages"]))
        rows = []
        for row, stage in enumerate(self["stages"]):
            top = height * row
            rows.append(f'<text y="{top + 16}">{html.escape(_describe(stage))}</text>')
            for key, colour in (("estimated_bytes", "#9ec5e8"), ("weight_bytes", "#2a6fb0")):
                length = round(stage[key] * scale)
                rows.append(f'<rect y="{top + 22}" height="14" width="{length}" fill="{colour}"/>')
        size = f'width="{width}" height="{height * len(self["stages"])}"'
        style = 'font-family="sans-serif" font-size="13" fill="currentColor"'
        return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(rows)}</svg>'


def plan(model: str | os.PathLike[str], **options: Any) -> Plan:
    """Plans as `stagepipe plan` does, with its options, and starts no rank."""
    core = _native.Core()
    text = interruptibly(core, lambda: core.plan_json(os.fspath(model), as_options(options)))
    return Plan(json.loads(text))
