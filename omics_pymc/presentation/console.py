"""Progress, messages and exit statuses."""

import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import is_dataclass
from importlib.metadata import version
from typing import Annotated, Any

import typer
from rich.console import Console

from omics_pymc.collector import collecting_seldom, skip_last_collection
from omics_pymc.errors import InputError

FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3


def application(text: str) -> typer.Typer:
    """Make a command that has subcommands and ``--version``."""
    app = typer.Typer(
        help=text,
        epilog="Exit status: 0 done, 2 bad input, 3 results written but not converged.",
        no_args_is_help=True,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    def show_version(wanted: bool) -> None:
        if wanted:
            say(f"omics-pymc {version('omics-pymc')}")
            raise typer.Exit

    flag = typer.Option("--version", callback=show_version, is_eager=True, help="Show the version.")

    @app.callback()
    def main(_: Annotated[bool, flag] = False) -> None:
        skip_last_collection()

    return app


def say(text: str, style: str | None = None, stderr: bool = False) -> None:
    """Print text as it is: brackets in a taxon's name are not Rich's markup."""
    console = Console(stderr=stderr, soft_wrap=True, markup=False, highlight=False, emoji=False)
    console.print(
        text.encode(console.encoding, "backslashreplace").decode(console.encoding), style=style
    )


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Prepare a function for Typer.

    A parameter whose type is a dataclass stands for that class's fields, so that commands can
    share groups of options. An error becomes one message and an exit status.
    """
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (_fields(groups[name]) if name in groups else [own[name]])
    ]

    def run(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in _fields(group)})
        try:
            with collecting_seldom():
                function(**given)
        except typer.Exit:
            raise
        except Exception as error:
            if os.environ.get("OMICS_PYMC_TRACEBACK"):
                raise
            bad_input = isinstance(error, InputError)
            message = f"{type(error).__name__}: {error}. Set OMICS_PYMC_TRACEBACK=1 for details."
            say(f"Error: {error if bad_input else message}", "red", stderr=True)
            for note in getattr(error, "__notes__", ()):
                say(note, stderr=True)
            raise typer.Exit(BAD_INPUT if bad_input else FAILED) from error

    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def _fields(group: type) -> list[inspect.Parameter]:
    return list(inspect.signature(group).parameters.values())


@contextmanager
def step(doing: str, quiet: bool, spinner: bool = True) -> Iterator[None]:
    """Show what is being done, then how long it took. Work with its own bar needs no spinner."""
    console, start = Console(stderr=True), time.perf_counter()
    if not (quiet or spinner):
        say(f"{doing}...", "dim", stderr=True)
    with console.status(doing) if spinner and not quiet else nullcontext():
        yield
    if not quiet:
        say(f"{doing}: {time.perf_counter() - start:.2f} s", "dim", stderr=True)
