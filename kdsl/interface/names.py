"""Identifiers for generated code, which are legal in MLIR, LLVM, PTX, C and CUDA C++ whatever the user's names are."""

import re
import unicodedata
from collections.abc import Iterable

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const const_cast
    consteval constexpr constinit continue contract_assert co_await co_return co_yield decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_PREDEFINED = """
    threadIdx blockIdx blockDim gridDim warpSize main
    I complex imaginary noreturn errno stdin stdout stderr math_errhandling linux unix i386
"""
_RESERVED = frozenset((_KEYWORDS + _PREDEFINED).split())
# What the headers of C and CUDA keep for their macros and types. None of those ends in an underscore.
_RESERVED_FORM = re.compile(
    r"([A-Z][A-Z0-9]{2}\w*|[A-Z][A-Z0-9]?_[A-Z]\w*|M_\d\w*|[LP]_[ct]\w*|cuda[A-Z]\w*|\w+_t)(?<!_)"
)


def identifier(name: str) -> str:
    """A name in ASCII letters, digits and single underscores, which begins with a letter."""
    spelt = re.sub(r"_+", "_", "".join(map(_in_ascii, unicodedata.normalize("NFKD", name))))
    return spelt if spelt[:1].isalpha() else f"v{spelt}"


def _in_ascii(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() else "_"
    if unicodedata.combining(character):
        return ""
    if (folded := character.casefold()).isascii():
        return folded
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    return f"u{ord(character):04x}"


class NameSupply:
    """Gives out each name once, as close to what was asked for as it can."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._counts: dict[str, int] = {}

    def name(self, wanted: str) -> str:
        base = identifier(wanted)
        while True:
            count = self._counts[base] = self._counts.get(base, -1) + 1
            name = f"{base.rstrip('_')}_{count}" if count else base
            if name in _RESERVED or _RESERVED_FORM.fullmatch(name):
                name += "_"
            if name not in self._taken:
                self._taken.add(name)
                return name
