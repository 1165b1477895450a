"""Runs each stack outside and in a cell, and compares what it prints and the files that it leaves.

A stack is a bash file here with three functions. `prepare` makes a project on the host, as a person
would have it. `work` runs outside or in a cell. `follow_up` goes on with the result on the host.
Each side has a fresh home at the same path, and `$REGISTRY` serves the folder `$SERVED`.
"""

import argparse
import difflib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from hashlib import sha1
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from stage import environment, hand_over, scratch_folder

HERE = Path(__file__).resolve().parent
SECONDS = 600
# Durations, dates and the random parts of names.
CHANGING = re.compile(
    r"\b\d+(\.\d+)? ?(ms|s|sec)\b|\d{4}-\d\d-\d\dT\S+|(?<=/repo)\w{8}"
)
# The top two levels, where a tool would leave a store or a cache of its own.
FILES = "find . -maxdepth 2 -not -path './.git/*' -printf '%y %p\\n' | LC_ALL=C sort"


class Registry(SimpleHTTPRequestHandler):
    """Serves files. `/save/NAME` instead moves that one into the project, as an editor saves."""

    def do_GET(self) -> None:
        served, file = Path(self.directory), Path(self.translate_path(self.path))
        body = b""
        if self.path.startswith("/save/"):
            (served / file.name).rename(served.parent / "project" / file.name)
        elif file.suffix == ".sha1" and file.with_suffix("").is_file():
            # Maven asks for these, and Debian's repository has none.
            body = sha1(file.with_suffix("").read_bytes()).hexdigest().encode()
        else:
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


@dataclass(frozen=True)
class Bench:
    """Has copies of the tools, where an ordinary user can reach them."""

    folder: Path
    port: int
    more_path: list[str]

    def fill(self, fetched: Path, hotcell: Path) -> None:
        shutil.copytree(fetched / "wheels", self.folder / "kit/wheels")
        (self.folder / "kit/bin").mkdir()
        shutil.copy(fetched / "venv/bin/uv", self.folder / "kit/bin")
        shutil.copy(hotcell, self.folder / "hotcell")
        subprocess.run(["chmod", "-R", "a+rX", self.folder], check=True)

    def run(self, stack: str, in_cell: bool, as_other: bool) -> tuple[str, bool]:
        """Returns all that was printed, and whether every step succeeded."""
        home, kit = self.folder / "home", self.folder / "kit"
        subprocess.run(["chmod", "-fR", "u+rwX", home], check=False)
        shutil.rmtree(home, ignore_errors=True)
        for part in ("project", "served", ".config/hotcell"):
            (home / part).mkdir(parents=True)
        (home / ".gitconfig").write_text(
            "[user]\nname = Lab\nemail = lab@example.org\n[init]\ndefaultBranch = main\n"
        )
        (home / ".config/hotcell/policy.toml").write_text(
            f"network.allow = ['localhost:{self.port}']\nenv.pass = ['REGISTRY']\n"
        )
        variables = environment(home) | {
            "PATH": ":".join(
                [*self.more_path, f"{kit}/bin:/usr/local/bin:/usr/bin:/bin"]
            ),
            "REGISTRY": f"http://localhost:{self.port}",
            "SERVED": str(home / "served"),
            "WHEELS": str(kit / "wheels"),
        }
        become = hand_over(home) if as_other else []
        cell = [str(self.folder / "hotcell"), "run", "--"] if in_cell else []
        script = (HERE / f"{stack}.sh").read_text()
        steps = [
            ([], "git init -q; prepare"),
            (cell, "work"),
            ([], f"{FILES}; follow_up"),
        ]
        log = ""
        for wrapper, step in steps:
            bash = ["bash", "-euo", "pipefail", "-c", f"exec 2>&1\n{script}\n{step}"]
            ran = subprocess.run(
                ["timeout", "--kill-after=10", str(SECONDS), *become, *wrapper, *bash],
                cwd=home / "project",
                env=variables,
                umask=0o022,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
            if ran.returncode != 0 or "prepare" not in step:
                log += ran.stdout.decode(errors="replace")
            if ran.returncode != 0:
                return f"{log}`{step}` ended with {ran.returncode}\n", False
        return CHANGING.sub("…", log), True


def agrees(bench: Bench, stack: str, as_other: bool, logs: Path) -> bool:
    user = "root" if os.geteuid() == 0 and not as_other else "ordinary"
    outside, is_sound = bench.run(stack, False, as_other)
    inside, _ = bench.run(stack, True, as_other) if is_sound else ("", False)
    for side, log in (("outside", outside), ("inside", inside)):
        (logs / f"{stack}.{user}.{side}.log").write_text(log)
    if not is_sound:
        print(f"{stack} as {user}: BROKEN OUTSIDE\n{outside[-3000:]}")
    elif inside != outside:
        sides = (outside.splitlines(True), inside.splitlines(True))
        print(f"{stack} as {user}: DIFFERS")
        sys.stdout.writelines(difflib.unified_diff(*sides, "outside", "in a cell"))
    else:
        print(f"{stack} as {user}: the same, with {outside.splitlines()[0]}")
    sys.stdout.flush()
    return is_sound and inside == outside


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotcell", type=Path, help="the binary to try")
    parser.add_argument("folder", type=Path, help="what tests/stacks/fetch filled")
    parser.add_argument("words", nargs="*", help="run the stacks with one in its name")
    arguments = parser.parse_args()
    stacks = sorted(script.stem for script in HERE.glob("*.sh"))
    chosen = [
        it for it in stacks if any(word in it for word in arguments.words or [""])
    ]
    if not chosen:
        parser.error(f"the stacks are {', '.join(stacks)}")
    logs: Path = arguments.folder / "logs"
    logs.mkdir(exist_ok=True)
    more_path = [it for it in os.environ.get("STACKS_PATH", "").split(":") if it]

    with scratch_folder() as scratch:
        handler = partial(Registry, directory=str(scratch / "home/served"))
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bench = Bench(scratch, server.server_port, more_path)
        bench.fill(arguments.folder, arguments.hotcell)
        users = [False, True] if os.geteuid() == 0 else [False]
        agreed = [agrees(bench, it, other, logs) for it in chosen for other in users]
    print(f"{sum(agreed)} of {len(agreed)} runs agree. The logs are in {logs}.")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    # So that the scratch folder is removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    sys.exit(main())
