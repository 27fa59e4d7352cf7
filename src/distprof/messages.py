"""distprof's own words, on standard error."""

import sys


def printable(text: str) -> str:
    """Control characters are escaped, since names come from the program."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Print one line."""
    try:
        sys.stderr.write(f"distprof: {printable(message)}\n")
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return  # A closed or missing terminal is no reason to fail the job.


def show(lines: list[str]) -> None:
    """Print a command's answer, on standard output."""
    text = "".join(printable(line) + "\n" for line in lines)
    try:
        with open(sys.stdout.fileno(), "wb", closefd=False) as output:
            output.write(text.encode(sys.stdout.encoding, "backslashreplace"))
    except BrokenPipeError:
        return  # As under `head`.


def warn(message: str) -> None:
    say(f"warning: {message}")


def signal_name(number: int) -> str:
    import signal

    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
