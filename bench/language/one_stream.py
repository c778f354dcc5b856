"""Texts for one stream, and its pace."""

import time
from collections.abc import Callable
from typing import Any

from streams import events

Turns = dict[str, list[float]]

QUESTIONS = [
    "Why are there two tides a day?",
    "Give me a recipe for lentil soup, step by step.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Write a polite email that asks my landlord to mend the heating.",
    "What should I see in three days in Lisbon?",
]
PROGRAM = "\n".join(
    f"""def {name}(orders, {argument}):
    \"\"\"{comment}\"\"\"
    result = {start}
    for order in orders:
        if {test}:
            {step}
    return result
"""
    for name, argument, comment, start, test, step in [
        (
            "total_price",
            "limit",
            "Adds up the cheap ones.",
            "0",
            "order.price < limit",
            "result += order.price",
        ),
        (
            "by_city",
            "city",
            "Finds those for a town.",
            "[]",
            "order.city == city",
            "result.append(order)",
        ),
        ("count_late", "today", "Counts overdue parcels.", "0", "order.due < today", "result += 1"),
        (
            "buyers_of",
            "item",
            "Lists who bought it.",
            "set()",
            "item in order.items",
            "result.add(order.name)",
        ),
        (
            "heaviest",
            "floor",
            "The largest weight.",
            "floor",
            "order.weight > result",
            "result = order.weight",
        ),
    ]
)
EDIT = f"Repeat this whole program, but rename `result` to `answer`.\n\n```python\n{PROGRAM}```"


def chat_prompt(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def stream(address: str, request: dict[str, Any]) -> tuple[list[int], float]:
    """Its tokens, and the seconds from the first to the last."""
    tokens, times = [], []
    for event in events(address, "/v2/models/m/generate_stream", request):
        tokens += event["output_ids"]
        times.append(time.perf_counter())
    return tokens, times[-1] - times[0]


def pace(address: str, request: dict[str, Any]) -> float:
    tokens, seconds = stream(address, request)
    return (len(tokens) - 1) / seconds


def take_turns(sides: dict[str, Callable[[int], float]], rounds: int) -> Turns:
    """Each side is given the round's number. They go forwards and backwards in turn."""
    figures: Turns = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            figures[name].append(sides[name](number))
    return figures


def over(figures: Turns, ours: str, theirs: str) -> list[float]:
    return [one / other for one, other in zip(figures[ours], figures[theirs], strict=True)]
