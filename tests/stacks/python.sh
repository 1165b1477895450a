# uv installs from an index and from the host's cache, pytest runs, and a commit runs a hook whose
# virtualenv pre-commit made on the host.

prepare() {
    for wheel in "$WHEELS"/*.whl; do
        name=$(basename "$wheel" | cut -d- -f1 | tr 'A-Z_' 'a-z-')
        install -D -t "$SERVED/simple/$name" "$wheel"
    done
    mkdir -p ~/.config/{uv,pip} ~/hooks
    echo "index-url = '$REGISTRY/simple'" >~/.config/uv/uv.toml
    printf '[global]\nindex-url = %s/simple\ndisable-pip-version-check = true\n' "$REGISTRY" \
        >~/.config/pip/pip.conf
    uv pip install --python /usr/bin/python3 --target ~/elsewhere pluggy

    cat >~/hooks/pyproject.toml <<END
project = { name = "tidy", version = "1", scripts = { tidy = "tidy:main" } }
END
    cat >~/hooks/tidy.py <<END
import sys
def main():
    return any("untidy" in open(name).read() for name in sys.argv[1:])
END
    echo '- {id: tidy, name: tidy, entry: tidy, language: python, types: [python]}' \
        >~/hooks/.pre-commit-hooks.yaml
    (cd ~/hooks && git init -q && git add -A && git commit -qm hooks && git tag v1.0)

    echo "repos: [{repo: $HOME/hooks, rev: v1.0, hooks: [{id: tidy}]}]" >.pre-commit-config.yaml
    printf '.venv\n__pycache__\n.pytest_cache\nplain\n' >.gitignore
    cat >pyproject.toml <<END
project = { name = "app", version = "1", requires-python = ">=3.11" }
dependency-groups = { dev = ["pytest"] }
tool.uv.environments = ["sys_platform == 'linux'"]
END
    cat >test_app.py <<END
import multiprocessing, socket, sqlite3

def test_files(tmp_path):
    assert sqlite3.connect(tmp_path / "db").execute("pragma journal_mode=wal").fetchone() == ("wal",)

def test_processes():
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]

def test_sockets():
    with socket.create_server(("localhost", 0)) as server:
        socket.create_connection(server.getsockname()).close()
END
    pre-commit install --install-hooks
    git add -A && git commit -qm first
}

work() {
    echo "$(python3 -V), $(uv -V | cut -d' ' -f-2), $(pre-commit -V)"
    uv sync --python /usr/bin/python3
    uv run pytest -v
    uv pip install wheel
    python3 -m venv plain && plain/bin/pip install -q iniconfig && plain/bin/pip freeze

    echo 'untidy = 1' >app.py && git add -A
    git commit -qm refused || echo "the hook refused it"
    echo 'tidy = 1' >app.py && git add -A
    git commit -qm second
}

follow_up() {
    git log --format=%s
    git status --short
    uv run --offline pytest -q
}
