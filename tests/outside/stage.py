"""Runs one script in a fresh home and workspace, with a cell or without."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from suites import GIT_LOGS, PJDFSTEST_SETTINGS, Results, Script

# Root runs the scripts as this user, who has no privilege and no passwd entry.
ORDINARY_USER = 54321


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="outside", dir=parent)).resolve()
    try:
        folder.chmod(0o755)
        yield folder
    finally:
        # Tests and overlays leave folders of mode 000.
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
        shutil.rmtree(folder)


@dataclass(frozen=True)
class Stage:
    """Holds copies of the suites and of hotcell, where an ordinary user can reach them."""

    folder: Path
    seconds: int

    def fill(self, built: Path, hotcell: Path) -> None:
        suites = self.folder / "suites"
        suites.mkdir()
        subprocess.run(
            ["cp", "--archive", built / "git", built / "pjdfstest", suites], check=True
        )
        (suites / "pjdfstest.toml").write_text(PJDFSTEST_SETTINGS)
        shutil.copy(hotcell, self.folder / "hotcell")
        subprocess.run(["chmod", "-R", "a+rX", self.folder], check=True)

    def run(self, script: Script, in_cell: bool, log: Path) -> Results:
        """Leaves the script's output in `log`, followed by its verbose log if it has one."""
        suites = self.folder / "suites"
        argv = ["env", f"SUITES={suites}", "sh", "-c", script.command]
        if in_cell:
            argv = [str(self.folder / "hotcell"), "run", "--", *argv]
        argv = ["timeout", "--kill-after=10", str(self.seconds), *argv]

        with scratch_folder(self.folder) as home:
            workspace = home / "project"
            workspace.mkdir()
            policy = home / ".config/hotcell/policy.toml"
            policy.parent.mkdir(parents=True)
            policy.write_text(f"[[mount]]\nhost = '{suites}'\n")
            if os.geteuid() == 0:
                argv = hand_over(home) + argv

            begun = time.monotonic()
            with log.open("wb") as stream:
                status = subprocess.run(
                    argv,
                    cwd=workspace,
                    env=environment(home),
                    umask=0o022,
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    check=False,
                ).returncode
            in_time = time.monotonic() - begun < self.seconds
            output = log.read_text(errors="replace")

            verbose = workspace / GIT_LOGS / f"{script.name}.out"
            if verbose.is_file():
                with log.open("ab") as stream:
                    stream.write(b"\n==== The verbose log\n" + verbose.read_bytes())
        return script.results(output, status if in_time else None)


def hand_over(home: Path) -> list[str]:
    """Gives `home` to the ordinary user, and returns the command that becomes that user."""
    user = ORDINARY_USER
    subprocess.run(["chown", "-R", f"{user}:{user}", home], check=True)
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


def environment(home: Path) -> dict[str, str]:
    variables = {"HOME": str(home), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
    # The way to the user's systemd, which delegates cgroups.
    if os.geteuid() != 0 and (runtime := os.environ.get("XDG_RUNTIME_DIR")):
        variables["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={runtime}/bus"
    return variables
