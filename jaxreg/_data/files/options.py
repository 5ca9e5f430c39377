"""What a user may say about how a file is read."""

from collections.abc import Collection, Sequence
from typing import Literal, TypedDict

from ..._runtime.messages import InputError


class ReadOptions(TypedDict, total=False):
    """The options of `read_frame`. Each is found from the file if it is left out."""

    encoding: str | None
    separator: str | None
    decimal: str | None
    dates: str | None
    header: bool | None
    names: Sequence[str] | None
    skip: int | None
    na_values: Sequence[str | float] | None
    text: Sequence[str] | None
    sheet: str | int | None
    index: str | Literal[False] | None


def check_options(options: ReadOptions) -> None:
    known = list(ReadOptions.__annotations__)
    for name in options.keys() - known:
        raise TypeError(f"There is no option {name!r}. The options are {', '.join(known)}.")
    separator, skip = options.get("separator"), options.get("skip")
    rules = {
        "separator": (
            separator is None or (len(separator) == 1 and separator not in '"\r\n'),
            "one character, or ' ' for runs of spaces",
        ),
        "decimal": (options.get("decimal") in (None, ".", ","), "'.' or ','"),
        # In pandas header=0 means that there is one, so it must not pass for False.
        "header": (isinstance(options.get("header"), bool | None), "True or False"),
        "skip": (skip is None or (isinstance(skip, int) and skip >= 0), "a number of lines"),
        "na_values": (not isinstance(options.get("na_values"), str | int | float), "a list"),
        "text": (not isinstance(options.get("text"), str | int), "a list of names"),
    }
    for name, (holds, wanted) in rules.items():
        if not holds:
            raise InputError(
                "`{option}=` must be {wanted}, but is {given!r}.",
                option=name,
                wanted=wanted,
                given=options.get(name),
            )


def refuse_options(options: ReadOptions, names: Collection[str], kind: str) -> None:
    """Refuse any of these options, which mean nothing for this `kind` of file."""
    for name in sorted(names):
        if options.get(name) is not None:
            raise InputError(
                "`{option}=` does not apply to {kind}. Leave it out.", option=name, kind=kind
            )


def na_values_of(options: ReadOptions) -> list[str]:
    return [str(marker) for marker in options.get("na_values") or ()]
