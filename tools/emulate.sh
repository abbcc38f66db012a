#!/usr/bin/env bash
# Sets up another platform's Python with the tests' dependencies. FOLDER/bin/run then starts it on x86-64 Linux.
# Usage: tools/emulate.sh arm|windows FOLDER PYTHON, where PYTHON is an interpreter that has pip.
# FOLDER must not lie directly in a virtual environment, or its Python would take that for its own.
set -euo pipefail
platform=$1 folder=$(realpath --canonicalize-missing "$2") python=$3
launcher=$folder/bin/run
version=3.12
arm_libraries=/usr/aarch64-linux-gnu

need() {
  command -v "$1" >/dev/null || [[ -e $1 ]] || { echo "$1 is missing: install $2" >&2; exit 1; }
}

# install CONDA_PLATFORM SITE_PACKAGES PIP_ARGUMENT...
install() {
  need micromamba micromamba
  micromamba create --yes --quiet --prefix "$folder" --platform "$1" --override-channels --channel conda-forge \
    "python=$version"
  "$python" -m pip install --quiet --upgrade --only-binary=:all: --python-version $version --no-warn-conflicts \
    --target "$folder/$2" "${@:3}" --editable ".[test]"
  mkdir -p "$folder/bin"
}

case $platform in
  arm)
    need qemu-aarch64 "Debian's qemu-user"
    need $arm_libraries/lib/libc.so.6 "Debian's libc6-arm64-cross"
    install linux-aarch64 lib/python$version/site-packages \
      --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64
    # The script is sys.executable as well, so child interpreters are emulated too.
    cat >"$launcher" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L $arm_libraries -0 "$launcher" "$folder/bin/python$version" "\$@"
SCRIPT
    ;;
  windows)
    need wine "Debian's wine and wine64"
    install win-64 Lib/site-packages --platform win_amd64 colorama
    # Wine 8 lacks functions that this optional module calls. Its C runtime lacks some too, so Python's own is used.
    rm "$folder/DLLs/_wmi.pyd"
    cat >"$launcher" <<SCRIPT
#!/usr/bin/env bash
set -o pipefail
export WINEPREFIX="$folder/wine" WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;mscoree,mshtml,winedbg.exe="
export WINEPATH="Z:$folder;Z:$folder/Library/bin"
# That runtime cannot write to a Linux file, but it can to a pipe.
wine "$folder/python.exe" "\$@" </dev/null 2>&1 | cat
SCRIPT
    WINEPREFIX=$folder/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10
    ;;
  *)
    echo "the platform is '$platform'; it must be arm or windows" >&2
    exit 2
    ;;
esac
chmod +x "$launcher"
