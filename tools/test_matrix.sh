#!/usr/bin/env bash
# usage: tools/test_matrix.sh STACK... (run it through `make test-matrix`)
# Runs the integration tests on each stack. Environments are built once, under $MATRIX_DIR.
set -euo pipefail
cd "$(dirname "$0")/.."
root=${MATRIX_DIR:-exp/matrix}
read -ra selection <<<"${PYTEST_ARGS:--m integration}"
test_tools=(build hypothesis pytest pytest-xdist 'setuptools>=77' transformers)

fail() {
    printf 'make test-matrix: %s\n' "$1" >&2
    exit 2
}

# create RECIPE ARGUMENT...: built again only when the text RECIPE has changed.
create() {
    [[ $(cat "$prefix/.recipe" 2>/dev/null) != "$1" ]] || return 0
    command -v micromamba >/dev/null || fail "the stack $stack is built with micromamba; install it"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "${@:2}"
    printf %s "$1" >"$prefix/.recipe"
}

install() {
    # torch is held in place, or pip might replace conda-forge's CPU build with a CUDA one.
    "$prefix/bin/python" -m pip list --format freeze | grep '^torch==' >"$prefix/constraints.txt"
    "$prefix/bin/python" -m pip install --quiet --constraint "$prefix/constraints.txt" "$@"
}

# Every NAME>=VERSION of the package's dependencies and extras, as NAME==VERSION.
floors() {
    sed -n '/^dependencies/,/^\[project.scripts/p' pyproject.toml |
        grep -oE '[[:alnum:]_-]+>=[0-9.]+' | sed 's/>=/==/'
}

versions() {
    "$prefix/bin/python" -c '
import platform
from importlib.metadata import version
names = "fairseq", "hydra-core", "omegaconf", "torch", "numpy"
print(f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in names), sep=", ")'
}

mkdir -p "$root"
root=$(cd "$root" && pwd)
summary=() status=0
for stack in "$@"; do
    printf '\n== %s\n' "$stack"
    prefix=$root/$stack
    case $stack in
    pypi-3.11) prefix=$PWD/.venv ;;
    lowest-3.9)
        floors >"$root/floors.txt"
        create "$stack $(grep ^torch "$root/floors.txt")" python=3.9 pip \
            "$(sed -n 's/^torch==/pytorch-cpu==/p' "$root/floors.txt")"
        install pip==24.0
        install "${test_tools[@]}" --constraint "$root/floors.txt" \
            --editable '.[cut,encoder,hdf5,prepare,score,show]'
        ;;
    pypi-3.12 | pypi-3.13)
        # Only Python and torch are conda-forge's. Later pips reject the omegaconf that fairseq pins.
        create "$stack" "python=${stack#pypi-}" 'pytorch-cpu>=2.6' pip
        install pip==24.0
        install "${test_tools[@]}" --editable '.[cut,hdf5,prepare,score,show]'
        ;;
    conda-3.10)
        create "$(cat environment.yml)" --file environment.yml
        install "${test_tools[@]}"
        install --no-deps --editable .
        ;;
    *) fail "unknown stack $stack; choose from lowest-3.9, conda-3.10 and pypi-3.11 to pypi-3.13" ;;
    esac
    "$prefix/bin/python" -m pytest -q -n "${JOBS:-2}" "${selection[@]}" | tee "$root/$stack.log" ||
        status=1
    summary+=("$stack: $(versions): $(tail -n 1 "$root/$stack.log")")
done
printf '\n'
printf '%s\n' "${summary[@]}"
exit "$status"
