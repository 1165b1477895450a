"""Runs pjdfstest and git's suite outside and in a cell, and compares each test's result."""

import argparse
import hashlib
import json
import os
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path

from expected import LIST, expected_differences
from stage import Stage, scratch_folder
from suites import (
    END,
    FINISHED,
    NOT_RUN,
    PASSED,
    PJDFSTEST_SETTINGS,
    Result,
    Results,
    Script,
    all_scripts,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotcell", type=Path, help="the binary to try")
    parser.add_argument("folder", type=Path, help="what tests/outside/fetch filled")
    parser.add_argument("words", nargs="*", help="run the scripts with one in its name")
    parser.add_argument("--seconds", type=int, default=600, help="each script's limit")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1)
    arguments = parser.parse_args()
    if not arguments.hotcell.is_file():
        parser.error(f"{arguments.hotcell} is not a file")
    if not (arguments.folder / "git/built").is_file():
        parser.error(f"{arguments.folder} has no suites; run tests/outside/fetch")
    if min(arguments.seconds, arguments.jobs) < 1:
        parser.error("--seconds and --jobs must be at least 1")
    return arguments


def log_of(folder: Path, script: Script, side: str) -> Path:
    return folder / "logs" / f"{script.name}.{side}.log"


def is_sound(outside: Results) -> bool:
    """Whether a run outside is fit to compare with."""
    passed = any(result.outcome == PASSED for result in outside.values())
    return passed and outside[END].outcome == FINISHED


def run_outside(stage: Stage, folder: Path, script: Script) -> Results:
    """Keeps the results for as long as the suites, the kernel and the disk are the same."""
    conditions = (
        script.command,
        PJDFSTEST_SETTINGS,
        (folder / "git/built").stat().st_mtime,
        (folder / "pjdfstest/bin/pjdfstest").stat().st_mtime,
        os.uname().release,
        stage.folder.stat().st_dev,
    )
    key = hashlib.sha256(repr(conditions).encode()).hexdigest()[:12]
    kept = folder / "results" / f"{script.name}.{key}.json"
    if kept.exists():
        rows = json.loads(kept.read_text())
        return {test: Result(*row) for test, row in rows.items()}
    results = stage.run(script, in_cell=False, log=log_of(folder, script, "outside"))
    if is_sound(results):
        draft = kept.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({test: astuple(r) for test, r in results.items()}))
        draft.rename(kept)
    return results


def judge(
    outside: Results, inside: Results, reasons: dict[str, str]
) -> list[tuple[str, str]]:
    """A kind and a line for each test that differs, or is listed as differing."""
    findings = []
    for test in outside | inside | reasons:
        before, after = (side.get(test, Result(NOT_RUN)) for side in (outside, inside))
        name = f"{test} {before.title}".strip()
        line = f"{name}: {before.outcome} outside, {after.outcome} in a cell"
        if before.outcome == after.outcome:
            if test in reasons:
                findings.append(("NO LONGER DIFFERS", line))
        elif test in reasons:
            findings.append(("expected", f"{line}. {reasons[test]}"))
        else:
            findings.append(("DIFFERS", line))
    return findings


def outcomes(results: Results) -> list[str]:
    return [result.outcome for test, result in results.items() if test != END]


def counted(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {what}" for what, count in counts.most_common())


def main() -> int:
    arguments = parse_arguments()
    folder: Path = arguments.folder.resolve()
    scripts = all_scripts()
    reasons = expected_differences({script.name for script in scripts})
    words = arguments.words or [""]
    chosen = [it for it in scripts if any(word in it.name for word in words)]
    if not chosen:
        sys.exit(f"No script has {' or '.join(words)} in its name.")
    for part in ("logs", "results"):
        (folder / part).mkdir(exist_ok=True)

    totals: dict[str, Counter[str]] = {}
    kinds: Counter[str] = Counter()
    with scratch_folder() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        stage = Stage(scratch, arguments.seconds)
        stage.fill(folder, arguments.hotcell)

        def run_both(script: Script) -> tuple[Results, Results, float]:
            outside = run_outside(stage, folder, script)
            begun = time.monotonic()
            inside = stage.run(script, True, log_of(folder, script, "inside"))
            return outside, inside, time.monotonic() - begun

        for script, (outside, inside, took) in zip(chosen, pool.map(run_both, chosen)):
            findings = judge(outside, inside, reasons[script.name])
            if not is_sound(outside):
                line = f"{outside[END].outcome}; it must finish and pass a test"
                findings.append(("BROKEN OUTSIDE", line))
            print(f"{script.name}: {len(outcomes(outside))} tests, {took:.1f} s")
            for kind, line in findings:
                kinds[kind] += 1
                # A test's title may hold control characters.
                print(
                    f"  {kind}: {''.join(c if c.isprintable() else '?' for c in line)}"
                )
            sys.stdout.flush()
            suite = "pjdfstest" if script.name == "pjdfstest" else "git"
            for side, results in (("outside", outside), ("in a cell", inside)):
                tally = totals.setdefault(f"{suite} {side}", Counter())
                tally.update(outcomes(results))

    print()
    for side, counts in totals.items():
        print(f"{side}: {counted(counts) or 'no test ran'}")
    print(f"Scripts: {len(chosen)}. Differences: {counted(kinds) or 'none'}.")
    print(f"The logs are in {folder / 'logs'}.")
    if set(kinds) - {"expected"}:
        print(f"FAILED. {LIST} must list exactly the differences that are meant.")
        return 1
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BrokenPipeError, KeyboardInterrupt):
        # The scratch folder is gone by now. A usual exit would flush the broken pipe again.
        os._exit(1)
