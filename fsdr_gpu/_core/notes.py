"""Notes about single classes, merged into one warning of each kind.

A note is a sentence about `f"class {label!r}"`. Notes are of one kind if they differ only in that
label, in numbers and in quoted names, so a new kind needs nothing but its sentence.
"""

import re
from collections.abc import Hashable, Iterable, Mapping

MAX_NAMED_CLASSES = 5
# A run of numbers and quoted names, such as: 'age', 'size' and 12.5
PARTICULARS = re.compile(r"""(?:(?:-?\d[\d.]*|(?<!\w)'[^']*'|"[^"]*")(?:,? and |, ?)?)+""")


def merged(notes: Mapping[Hashable, Iterable[str]]) -> list[str]:
    """The first note of each kind, followed by the other classes that have one like it."""
    kinds: dict[str, dict[Hashable, list[str]]] = {}
    for label, texts in notes.items():
        for text in texts:
            kind = PARTICULARS.sub("#", text.replace(f"lass {label!r}", "lass C"))
            kinds.setdefault(kind, {}).setdefault(label, []).append(text)
    return list(map(_warning, kinds.values()))


def _warning(texts: dict[Hashable, list[str]]) -> str:
    first, *others = texts
    warning = " ".join(dict.fromkeys(texts[first]))
    if not others:
        return warning
    named = ", ".join(map(repr, [first, *others][:MAX_NAMED_CLASSES]))
    rest = f" and {len(texts) - MAX_NAMED_CLASSES:,} more" if len(texts) > MAX_NAMED_CLASSES else ""
    return f"{warning} This warning applies to {len(texts):,} classes: {named}{rest}."
