"""Picks the paragraphs of `helpers.cuh` that some code needs. Each defines one name, from those above it."""

import functools
import re
from importlib import resources

_DEFINED = re.compile(
    r"(?:struct(?: alignas\S+ \S+ \S+)?|using|#define|char) (\w+)|KD_MMA\((\w+)|__device__ [^(]*?(\w+)\("
)


@functools.cache
def helpers() -> dict[str, str]:
    paragraphs = resources.files(__package__).joinpath("helpers.cuh").read_text().strip().split("\n\n")
    found = ((_DEFINED.search(_without_comments(paragraph)), paragraph) for paragraph in paragraphs)
    return {match[match.lastindex or 0]: paragraph for match, paragraph in found if match}


def _without_comments(code: str) -> str:
    return re.sub(r"//.*", "", code)


def helpers_for(code: str) -> str:
    needed, chosen = set(re.findall(r"\w+", _without_comments(code))), []
    for name, paragraph in reversed(helpers().items()):
        if name in needed:
            needed.update(re.findall(r"\w+", _without_comments(paragraph)))
            chosen.append(paragraph)
    text = ""
    for paragraph in reversed(chosen):
        text += (
            "\n" if paragraph.startswith("using") and text.rpartition("\n")[2].startswith("using") else "\n\n"
        ) + paragraph
    return text.lstrip()
