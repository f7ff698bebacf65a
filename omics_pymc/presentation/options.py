"""Options that both commands have, and the parsing of their values."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from omics_pymc.errors import InputError, listing


def option(text: str, panel: str | None = None, metavar: str | None = None) -> Any:
    """Describe an option for ``--help``."""
    return typer.Option(help=text, rich_help_panel=panel, metavar=metavar)


def switch(flag: str, text: str, panel: str) -> Any:
    """Describe an option that takes no value."""
    return typer.Option(flag, help=text, rich_help_panel=panel)


Prob = Annotated[float, option("Probability of each interval.", "Output")]
PriorSet = Annotated[str, option("default or published.", "Model", "SET")]
Prior = Annotated[list[str] | None, option("Change one prior. Repeatable.", "Model", "NAME=VALUE")]
Contrast = Annotated[
    tuple[str, str] | None,
    option("Also report the change between two settings: diet=low diet=high.", "Output", "A B"),
]
Seed = Annotated[
    int | None,
    typer.Option(
        "--seed", "--random-seed", min=0, help="Repeats a run.", rich_help_panel="Sampling"
    ),
]


@dataclass(frozen=True)
class Destination:
    """Where a command writes."""

    out: Annotated[Path, option("Folder for the results.", "Output", "DIR")]
    overwrite: Annotated[bool, switch("--overwrite", "Replace earlier results.", "Output")] = False
    quiet: Annotated[bool, switch("--quiet", "Show no progress.", "Output")] = False


@dataclass(frozen=True)
class Sampling:
    """The arguments of ``ModelBuilder.fit``."""

    sampler: Annotated[
        str | None,
        option(
            "nuts, metropolis or (scdeco) guided or laplace. Default: the best suited.", "Sampling"
        ),
    ] = None
    draws: Annotated[int | None, option("In each chain. Default: until converged.", "Sampling")] = (
        None
    )
    tune: Annotated[int | None, option("Tuning steps in each chain.", "Sampling")] = None
    chains: Annotated[int, option("Number of chains.", "Sampling")] = 4
    cores: Annotated[int | None, option("Cores to use. Default: all.", "Sampling")] = None
    max_seconds: Annotated[float | None, option("Time limit on sampling.", "Sampling")] = None
    random_seed: Seed = None

    def keywords(self, quiet: bool) -> dict[str, Any]:
        """Give the keywords for ``fit``."""
        return vars(self) | {"progressbar": not quiet}


def assignments(items: Iterable[str], flag: str) -> dict[str, str]:
    """Parse ``NAME=VALUE`` items."""
    found = {}
    for item in items:
        name, equals, value = (part.strip() for part in item.rpartition("="))
        if not (name and equals and value) or name in found:
            raise InputError(f"{flag} has {item!r}. Give NAME=VALUE, once for each name.")
        found[name] = value
    return found


def number(text: str, flag: str) -> float:
    """Parse a number that was given as part of an option."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag} has {text!r} where a number belongs, such as 93.8.") from None


def chosen_priors(family: Any, name: str, changes: list[str] | None) -> Any:
    """Build the priors that ``--priors`` and ``--prior`` ask for."""
    sets = {"default": family, "published": family.published}
    if name not in sets:
        raise InputError(f"--priors is {name!r}. Choose from {listing(sets)}.")
    priors = sets[name]()
    values = assignments(changes or (), "--prior")
    known = [field.name for field in fields(priors)]
    if unknown := [key for key in values if key not in known]:
        raise InputError(f"There is no prior {listing(unknown)}. Use {listing(known, len(known))}.")
    words = {"true": True, "false": False, "none": None}
    return replace(
        priors,
        **{
            key: words[text.lower()] if text.lower() in words else number(text, "--prior")
            for key, text in values.items()
        },
    )


def settings(contrast: tuple[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Parse the two sides of ``--contrast``, each ``NAME=VALUE`` items joined by commas."""
    first, second = (assignments(side.split(","), "--contrast") for side in contrast)
    return first, second
