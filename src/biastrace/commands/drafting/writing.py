"""YAML with comments, which PyYAML cannot write."""

import re
import sys
import textwrap
from dataclasses import dataclass, field
from typing import Any

import yaml

_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./+-]*")


@dataclass
class Block:
    """Keys with their values and comments, in order."""

    lines: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)

    def comment(self, text: str) -> None:
        printable = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
        wrapped = textwrap.wrap(printable, 94, break_long_words=False, break_on_hyphens=False)
        self.lines += [f"# {line}" for line in wrapped]

    def gap(self) -> None:
        self.lines.append("")

    def set(self, key: str, value: Any, comment: str = "") -> None:
        self.comment(comment)
        if isinstance(value, Block):
            self.values[key] = value.values
            self.lines += [f"{inline(key)}:", *(f"  {line}".rstrip() for line in value.lines)]
        else:
            self.values[key] = value
            self.lines.append(f"{inline(key)}: {inline(value)}")

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"


def inline(value: Any) -> str:
    """One line that every YAML reader gives back as `value`."""
    match value:
        case dict():
            return "{" + ", ".join(f"{inline(k)}: {inline(v)}" for k, v in value.items()) + "}"
        case list():
            return f"[{', '.join(map(inline, value))}]"
        case str() if _PLAIN.fullmatch(value) and yaml.safe_load(value) == value:
            return value
    style = '"' if isinstance(value, str) else None
    text = yaml.safe_dump(value, default_style=style, allow_unicode=True, width=sys.maxsize)
    return text.removesuffix("...\n").strip()
