#!/usr/bin/env bash
# Builds keysieve, installing what is missing on Debian and Ubuntu. Further CMake options go in $CMAKE_OPTIONS.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=${BUILD_DIR:-$root/build}

usage() {
    cat <<'TEXT'
usage: ./build.sh [COMMAND]
  (none)           build build/keysieve
  run [ARGS]       build, then run keysieve: without ARGS, the TUI. For a model, install PyTorch first if need be
  test [ARGS]      build, then run the tests; ARGS go to ctest
  test-python      build, then run the tests that need PyTorch, which it installs unless $KEYSIEVE_PYTHON has it
  test-slurm       build, then run a sweep through a one-node Slurm of its own; needs root
  install PREFIX   build, then install under PREFIX
  package          build, then leave a .deb and a .tar.gz in build/
  need PACKAGE...  install those Debian packages that are missing
TEXT
}

need() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so packages go unchecked. There they are: $*" >&2
        return
    fi
    local missing=() package
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local as_root=()
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
            echo "Packages are missing. Have an administrator run:" >&2
            echo "  apt-get install ${missing[*]}" >&2
            exit 1
        fi
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Builds one target, with the tests configured (ON) or not (OFF).
compile() {
    local target=$1 testing=$2 options
    local packages=(build-essential cmake pkg-config libncurses-dev libsqlite3-dev libjansson-dev libxxhash-dev
        libzip-dev)
    command -v gnuplot >/dev/null || packages+=(gnuplot-nox fonts-dejavu-core)
    [[ $testing == OFF ]] || packages+=(libcmocka-dev tmux locales)
    need "${packages[@]}"
    read -ra options <<<"${CMAKE_OPTIONS:-}"
    cmake -S "$root" -B "$build" --log-level=NOTICE -DBUILD_TESTING="$testing" "${options[@]}" >&2
    cmake --build "$build" --target "$target" --parallel "$(nproc)" >&2
}

# Whether these arguments of keysieve's run a model or a script.
needs_python() {
    local word
    for word in "$@"; do
        [[ $word != @(-h|--help) ]] || return 1
    done
    [[ ${1:-} != @(capture|evaluate|throughput|train-spotlight) ]] || return 0
    for word in "$@"; do
        [[ $word != @(model:*|--script|--script=*) ]] || return 0
    done
    return 1
}

command=${1:-build}
shift || true
case $command in
build) compile all OFF ;;
run)
    compile all OFF
    if needs_python "$@" && ! "$build/keysieve" setup --check 2>/dev/null; then
        [[ -n ${KEYSIEVE_PYTHON:-} ]] || need python3 python3-venv
        "$build/keysieve" setup
    fi
    exec "$build/keysieve" "$@"
    ;;
test)
    compile all ON
    OMP_WAIT_POLICY=passive ctest --test-dir "$build" --output-on-failure --parallel "$(nproc)" "$@"
    ;;
test-python)
    compile all ON
    if [[ -z ${KEYSIEVE_PYTHON:-} ]]; then
        need python3-venv
        python3 -m venv "$build/venv"
        KEYSIEVE_PYTHON=$build/venv/bin/python
        "$KEYSIEVE_PYTHON" -m pip install --quiet --no-compile --requirement "$root/tests/python/requirements.txt"
    fi
    BUILD_DIR=$build OMP_WAIT_POLICY=passive "$KEYSIEVE_PYTHON" -m pytest --quiet "$root/tests/python" "$@"
    ;;
test-slurm)
    compile all ON
    need slurm-wlm munge iproute2 sqlite3
    "$root/tests/slurm/sweep.sh" "$build/keysieve"
    ;;
install)
    (($# == 1)) || { usage >&2 && exit 2; }
    compile all OFF
    cmake --install "$build" --prefix "$1"
    ;;
package)
    need dpkg-dev file
    compile package OFF
    ;;
need) need "$@" ;;
help | -h | --help) usage ;;
*) usage >&2 && exit 2 ;;
esac
