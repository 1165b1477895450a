"""The scripts of the two suites: how each is started, and how its output is read."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

PASSED = "passed"
FAILED = "failed"
SKIPPED = "skipped"
KNOWN_BROKEN = "known to be broken"
NOT_RUN = "not run"

# The name under which a script's own ending is compared, and its result if all is well.
END = "end"
FINISHED = "finished"

# Where git's scripts write their verbose log, in the workspace.
GIT_LOGS = "test-results"

# The users must exist, but only root's tests would become them.
PJDFSTEST_SETTINGS = """
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}

[settings]
naptime = 0.02

[dummy_auth]
entries = [["nobody", "nogroup"], ["daemon", "daemon"]]
"""


@dataclass(frozen=True)
class Result:
    outcome: str
    title: str = ""


# By each test's number or name.
Results = dict[str, Result]


@dataclass(frozen=True)
class Script:
    name: str
    # A line for sh, which starts in the workspace. $SUITES holds the built suites.
    command: str
    read_tests: Callable[[str], Results]
    # Matches what the script prints once it has run all its tests.
    closing_line: str

    def results(self, output: str, status: int | None) -> Results:
        """Reads a run's output. A status of None means that the time ran out."""
        results = self.read_tests(output)
        failed = any(result.outcome == FAILED for result in results.values())
        closed = re.search(self.closing_line, output, re.MULTILINE)
        if status is None:
            ending = "out of time"
        elif closed and status == int(failed):
            ending = FINISHED
        else:
            ending = f"stopped with status {status}"
        return results | {END: Result(ending)}


def read_git(output: str) -> Results:
    results = {}
    for bad, number, title in re.findall(
        r"^(not )?ok (\d+) (?:- )?(.*)", output, re.MULTILINE
    ):
        if title.startswith("# skip"):
            outcome = SKIPPED
        elif bad:
            outcome = KNOWN_BROKEN if "# TODO known breakage" in title else FAILED
        else:
            outcome = PASSED
        results[number] = Result(outcome, title)
    return results


def read_pjdfstest(output: str) -> Results:
    outcomes = {"ok": PASSED, "FAILED": FAILED, "skipped": SKIPPED}
    lines = re.findall(r"^(\w+::\S+) +(ok|FAILED|skipped)$", output, re.MULTILINE)
    return {name: Result(outcomes[word]) for name, word in lines}


def git_script(name: str) -> Script:
    # Without its wrappers, the built git works from any folder.
    command = (
        'export TEST_OUTPUT_DIRECTORY="$PWD" && cd "$SUITES/git/t" && '
        f"exec sh ./{name}.sh --verbose-log --no-bin-wrappers --no-chain-lint "
        '--root="$TEST_OUTPUT_DIRECTORY"'
    )
    return Script(name, command, read_git, r"^1\.\.\d+")


def all_scripts() -> list[Script]:
    # The tests of EXDEV fail to link and rename into the second file system.
    pjdfstest = (
        'exec "$SUITES/pjdfstest/bin/pjdfstest" --path "$PWD" --secondary-fs /dev/shm '
        '--configuration-file "$SUITES/pjdfstest.toml"'
    )
    lines = Path(__file__).with_name("git-scripts.txt").read_text().splitlines()
    return [
        Script("pjdfstest", pjdfstest, read_pjdfstest, r"^Summary: "),
        *(git_script(line) for line in lines if line and not line.startswith("#")),
    ]
