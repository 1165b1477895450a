"""Reads the list of differences that are meant."""

import re
import tomllib
from pathlib import Path

LIST = Path(__file__).with_name("differences.toml")


def expected_differences(scripts: set[str]) -> dict[str, dict[str, str]]:
    """The reason for each difference, by script and test."""
    try:
        document = tomllib.loads(LIST.read_text())
    except tomllib.TOMLDecodeError as error:
        raise SystemExit(f"{LIST}: {error}") from None
    entries = document.pop("difference", [])
    if document or not isinstance(entries, list):
        raise SystemExit(f"{LIST} may hold only [[difference]] tables.")

    reasons: dict[str, dict[str, str]] = {script: {} for script in scripts}
    for entry in entries:
        match entry:
            case {"script": str(script), "tests": [*tests], "reason": str(reason)} if (
                tests and reason.strip()
            ):
                if script not in scripts:
                    raise SystemExit(f"{LIST}: no script is named {script}.")
                for test in tests:
                    reasons[script] |= dict.fromkeys(expand(str(test)), reason.strip())
            case _:
                raise SystemExit(f"{LIST}: {entry} needs a script, tests and a reason.")
    return reasons


def expand(test: str) -> list[str]:
    """The numbers of a range such as "5-7", or else the one test."""
    ends = re.fullmatch(r"(\d+)-(\d+)", test)
    numbers = range(int(ends[1]), int(ends[2]) + 1) if ends else ()
    return [str(number) for number in numbers] or [test]
