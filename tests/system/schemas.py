"""JSON schemas that between them use each keyword that is enforced."""

import enum
from typing import Annotated, Literal

import pydantic


class Mood(enum.Enum):
    GOOD = "good"
    BAD = 'b"ad'


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    mood: Mood | None


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=12)
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SHORT = {"type": "string", "minLength": 2, "maxLength": 9}
SCHEMAS = [
    Owner.model_json_schema(),
    record(text={"type": "string"}, ok={"type": "boolean"}),
    record(
        end={"pattern": r"^[^-x]\.$", "format": "date"},
        wide={"pattern": r"^€.{3}\S[^a]\W\s$"},
        spaced={"pattern": r"^é[\s!-#\[-\]]{4}$"},
        short=SHORT,
        untyped={"minLength": 3, "maxLength": 4},
    ),
    record(
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}.$"},
        day={"type": "string", "format": "date"},
    ),
    record(
        a={"type": "integer", "exclusiveMinimum": -5, "maximum": 120},
        b={"type": "number", "minimum": 0.5, "maximum": 2},
        c={"type": "number", "minimum": 0.3, "maximum": 0.3},
    ),
    {"type": "array", "items": {"enum": [1, "two", None, [3]]}, "minItems": 2, "maxItems": 5},
    {"type": "array", "prefixItems": [SHORT, {"const": {"é": 1}}], "items": False, "minItems": 2},
    {
        "type": "object",
        "properties": {"a": {"type": ["null", "boolean"]}},
        "required": ["unlisted"],
        "additionalProperties": SHORT,
        "maxProperties": 3,
    },
    record(
        one={"type": "string", "enum": ["x", None, 4]},
        either={"type": "boolean", "anyOf": [{}, {"const": True}]},
    ),
    record(value={"type": "boolean"}, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
]
