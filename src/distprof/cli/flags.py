"""The options as flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from distprof.errors import OptionError
from distprof.options import BY_NAME, Given, Option


class Parser(argparse.ArgumentParser):
    def __init__(self, usage: str, description: str, options: Iterable[Option[Any]]) -> None:
        super().__init__(
            prog="distprof",
            usage=usage,
            description=description,
            epilog="Each option is also an environment variable: --max-events is "
            "DISTPROF_MAX_EVENTS.",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._takes_value = {"-o"}
        for option in options:
            self._add_option(option)

    def _add_option(self, option: Option[Any]) -> None:
        flags = ["-o", option.flag] if option.name == "output_file" else [option.flag]
        has_default = option.default not in ((), -1, 0, "")
        default = "on" if option.default is True else option.default
        help_text = f"{option.help} (default: {default})" if has_default else option.help
        if not option.metavar:
            self.add_argument(*flags, action=argparse.BooleanOptionalAction, help=help_text)
            return
        action = "append" if option.default == () else "store"
        self.add_argument(*flags, action=action, metavar=option.metavar, help=help_text)
        self._takes_value.add(option.flag)

    def split(self, arguments: list[str]) -> tuple[list[str], list[str]]:
        """Our own flags, and the program with its arguments, which may look like ours."""
        index = 0
        while index < len(arguments):
            argument = arguments[index]
            if argument == "--":
                return arguments[:index], arguments[index + 1 :]
            if argument == "-" or not argument.startswith("-") or argument[:2] in ("-m", "-c"):
                break
            index += 2 if _with_dashes(argument) in self._takes_value else 1
        return arguments[:index], arguments[index:]

    def parse(self, arguments: list[str]) -> tuple[Given, argparse.Namespace]:
        parsed, unknown = self.parse_known_intermixed_args([*map(_with_dashes, arguments)])
        if unknown:
            self._refuse(unknown, arguments)
        values = {name: value for name, value in vars(parsed).items() if name in BY_NAME}
        return Given(values, as_flags=True), parsed

    def _refuse(self, unknown: list[str], arguments: list[str]) -> NoReturn:
        from distprof.other_tools import advice_on_flag

        # A command that writes no trace has none of the options that the advice names.
        for argument in arguments if "--max-events" in self._takes_value else ():
            flag = argument.partition("=")[0]
            if _with_dashes(argument) in unknown and (advice := advice_on_flag(flag)):
                raise OptionError(f"there is no option {flag}. {advice}")
        self.error(f"unrecognized arguments: {' '.join(unknown)}")


def checked(parse: Callable[[object], object]) -> Callable[[str], object]:
    """One of option_values, for a flag that is no option and so has no variable."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"it is {text!r}, but it must be {error}") from None

    return convert


def _with_dashes(argument: str) -> str:
    """--log_torch is --log-torch."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else argument
