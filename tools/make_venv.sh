#!/usr/bin/env bash
# Builds .venv from the pinned versions in requirements.txt. Run it through `make setup`.
set -euo pipefail
python=${PYTHON:-python3}

missing() {
    printf 'make setup: %s\n' "$@" >&2
    exit 1
}

command -v "$python" >/dev/null ||
    missing "$python was not found." "Install Python 3.11, or name one: make setup PYTHON=python3.11"
"$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' ||
    missing "the pinned versions need Python 3.11 to 3.13, and $python is $("$python" -V)." \
        "Name another: make setup PYTHON=python3.11"
compiler=${CXX:-c++}
command -v "${compiler%% *}" >/dev/null ||
    missing "no C++ compiler was found (looked for $compiler), and fairseq is built from source." \
        "Debian, Ubuntu: apt install g++    Fedora: dnf install gcc-c++    macOS: xcode-select --install"
[[ -f $("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]] ||
    missing "Python's C headers (Python.h) were not found, and fairseq is built from source." \
        "Debian, Ubuntu: apt install python3-dev    Fedora: dnf install python3-devel"
[[ -x .venv/bin/pip ]] || "$python" -m venv .venv ||
    missing "Python could not make a virtual environment." "Debian, Ubuntu: apt install python3-venv"

export PIP_DISABLE_PIP_VERSION_CHECK=1
# Later pips reject the metadata of omegaconf 2.0.6, which fairseq pins.
.venv/bin/python -m pip install --quiet pip==24.0

# fairseq takes a minute to compile, so the other packages are installed meanwhile.
wheels=$(mktemp -d)
trap 'rm -r "$wheels"' EXIT
.venv/bin/python -m pip wheel --quiet --no-deps --constraint requirements.txt --wheel-dir "$wheels" fairseq &
grep -v '^fairseq==' requirements.txt >"$wheels/others.txt"
.venv/bin/python -m pip install --requirement "$wheels/others.txt"
wait $!
.venv/bin/python -m pip install --no-deps --no-build-isolation "$wheels"/*.whl --editable .
