"""Axes to draw on, and the user's names set as plain text in a font that has their letters."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .._model.display import printable, width
from .._runtime.messages import warn

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

GUIDE: dict[str, Any] = {"color": "0.45", "linewidth": 0.9, "linestyle": "--", "zorder": 1}
"""The style of a line to compare with."""

_LONGEST_NAME = 36


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ImportError('Plots need matplotlib: pip install "jaxreg[plot]".')


def axes_for(ax: "Axes | None", title: str, x: str, y: str) -> "Axes":
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    as_written([ax.set_title(title), ax.set_xlabel(x), ax.set_ylabel(y)])
    return ax


def short(name: object) -> str:
    """A long name loses its middle, as levels of one column differ only at the end."""
    text = printable(name)
    if width(text) <= _LONGEST_NAME:
        return text
    half = _LONGEST_NAME * len(text) // width(text) // 2 - 1
    return f"{text[:half]}…{text[-half:]}"


def add_legend(ax: "Axes", handles: Sequence[Any], names: Iterable[object], **style: Any) -> None:
    # Set afterwards, as matplotlib may hide an entry whose name starts with an underscore.
    legend = ax.legend(
        handles, ["name"] * len(handles), fontsize="small", edgecolor="none", **style
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(short(name))
    as_written(legend.get_texts())


def as_written(texts: Iterable["Text"]) -> None:
    """Stop `$` and `_` from starting formulas, and add a font for letters that the style lacks."""
    from matplotlib import font_manager

    unknown: set[str] = set()
    for text in texts:
        text.set(parse_math=False, usetex=False)
        own = font_manager.findfont(text.get_fontproperties())
        for letter in sorted(set(text.get_text()) - set("\n")):
            if ord(letter) in _letters(own):
                continue
            if (family := _family_with(letter)) is None:
                unknown.add(letter)
                text.set_text(text.get_text().replace(letter, ascii(letter)[1:-1]))
            elif family not in text.get_fontfamily():
                text.set_fontfamily([*text.get_fontfamily(), family])
    if unknown:
        warn(
            UserWarning(
                "No installed font has all the letters of the names, so they are drawn as codes. "
                "Install one that does, such as Noto Sans CJK."
            )
        )


@cache
def _family_with(letter: str) -> str | None:
    from matplotlib import font_manager

    for file in _installed_fonts():
        if ord(letter) in _letters(file):
            with suppress(RuntimeError):  # A font of bitmaps cannot be used.
                font_manager.fontManager.addfont(file)
                return font_manager.get_font(file).family_name
    return None


@cache
def _installed_fonts() -> list[str]:
    """Looked up afresh, as matplotlib's own list misses a font that was installed after it."""
    from matplotlib import font_manager

    def preference(file: str) -> tuple[bool, bool, str]:
        name = file.lower()
        styled = any(word in name for word in ("bold", "italic", "oblique", "light", "thin"))
        return "lastresort" in name, styled or "serif" in name, name

    return sorted(font_manager.findSystemFonts(), key=preference)


@cache
def _letters(file: str) -> frozenset[int]:
    from matplotlib import font_manager

    try:
        return frozenset(font_manager.get_font(file).get_charmap())
    except (OSError, RuntimeError):  # One broken font on the machine must not stop a plot.
        return frozenset()
