#!/usr/bin/env bash
# Builds Wingrad in other ways, under build/, and tests each build. The Makefile has a target for each.
#
#   builds.sh VENV sanitized CXX     the kernel tests under AddressSanitizer and UBSan
#   builds.sh VENV neon              the Arm kernels under qemu-user, on Debian or Ubuntu
#   builds.sh VENV packages          a wheel, the sdist and the git repository, on Python 3.11 to 3.13
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD python=$(cd "$1" && pwd)/bin/python
pip=("$python" -m pip install --quiet)

# compile FOLDER CMAKE_OPTIONS...: leaves the package in FOLDER/site, with those kernels.
compile() {
  "${pip[@]}" --no-deps --upgrade --target "$1/site" . -Cbuild-dir="$1/objects" "${@:2}"
}

sanitized() {
  local folder=$root/build/sanitized-$1 runtime flags="-fsanitize=address,undefined -fno-sanitize-recover=all"
  if [[ $1 == *clang* ]]; then
    flags+=" -shared-libasan" runtime=$($1 -print-file-name="libclang_rt.asan-$(uname -m).so")
  else
    runtime=$($1 -print-file-name=libasan.so)
  fi
  CXX=$1 CXXFLAGS=$flags compile "$folder" -Ccmake.define.CMAKE_CXX_FLAGS_RELEASE=-O1
  # The environment's own Python would prefer the editable install.
  local packages bare
  packages=$("$python" -c "import site; print(site.getsitepackages()[0])")
  bare=$("$python" -c "import os, sys; print(os.path.realpath(sys.executable))")
  PYTHONPATH=$folder/site:$packages ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
    LD_PRELOAD="$runtime $($1 -print-file-name=libstdc++.so)" \
    "$bare" -m pytest tests/kernels -m "not slow and not gpu" --numprocesses 2 --capture=sys -q
}

neon() {
  local folder=$root/build/neon
  if [ ! -x "$folder/arm/usr/bin/python3" ]; then
    mkdir -p "$folder"/{lists,archives}/partial "$folder/arm" && touch "$folder/status"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
      -o Dir::State::Lists="$folder/lists" -o Dir::State::status="$folder/status" -o Dir::Cache="$folder")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$folder"/archives/*.deb; do dpkg-deb --extract "$package" "$folder/arm"; done
  fi
  local emulated=(qemu-aarch64 -L "$folder/arm" "$folder/arm/usr/bin/python3") version
  version=$("${emulated[@]}" -c "import sys; print('%d.%d' % sys.version_info[:2])")
  [[ $("$python" -V) == "Python $version."* ]] || { echo "the environment needs Python $version" >&2; exit 2; }
  CXX=aarch64-linux-gnu-g++ compile "$folder" \
    -Ccmake.define.CMAKE_SYSTEM_NAME=Linux -Ccmake.define.CMAKE_SYSTEM_PROCESSOR=aarch64
  mv "$folder"/site/wingrad/backends/cpu/_native.*.so "$folder/site/wingrad/backends/cpu/_native.so"
  "${pip[@]}" --upgrade --target "$folder/site" --only-binary :all: --platform manylinux_2_28_aarch64 numpy pytest
  PYTHONPATH=$folder/site "${emulated[@]}" tests/release/smoke.py
  PYTHONPATH=$folder/site:tests "${emulated[@]}" -m kernels.calls 30 >/dev/null
  PYTHONPATH=$folder/site:tests "${emulated[@]}" -m pytest --noconftest -q tests/kernels/test_integers.py
}

packages() {
  local folder version source
  folder=$(mktemp -d)
  trap "rm -rf '$folder'" EXIT
  "${pip[@]}" build
  "$python" -m build --sdist --outdir "$folder" . >/dev/null
  cd "$folder"
  for version in 3.11 3.12 3.13; do
    "python$version" -m pip wheel --quiet --no-deps --wheel-dir "$version" wingrad-*.tar.gz
    for source in "$version"/*.whl wingrad-*.tar.gz "git+file://$root"; do
      echo "Python $version, $source"
      "python$version" -m venv --clear venv
      venv/bin/python -m pip install --quiet "$source"
      venv/bin/python -I "$root/tests/release/smoke.py" | tail -1
      venv/bin/wingrad bench inference --network resnet18 --no-peers | tail -1
      venv/bin/python -m pip uninstall --quiet --yes pip setuptools
      ls venv/lib/*/site-packages/wingrad/{py.typed,backends/cpu/_native.pyi} >/dev/null
      du -sm venv
      (($(du -sm venv | cut -f1) < 200))
      venv/bin/python -m ensurepip >/dev/null
      venv/bin/python -I "$root/tests/release/missing_extra.py"
    done
  done
}

"${@:2}"
