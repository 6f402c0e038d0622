#!/usr/bin/env bash
# Builds Wingrad, runs the GPU tests and times the GPU, all offline. See docs/gpu.md.
# Usage: tests/cuda/on_hardware.sh [FOLDER FOR THE LOGS]
set -euo pipefail
cd "$(dirname "$0")/../.."
python=${PYTHON:-python3}
logs=${1:-build/gpu-logs}
mkdir -p "$logs"

"$python" -m pip install --quiet --no-index --no-build-isolation --no-deps --upgrade \
  --target build/gpu .
export PYTHONPATH="$PWD/build/gpu${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
# Without a GPU this says what is missing, where the tests would all skip and so pass.
"$python" -c "import wingrad as wg; print(wg.cuda.get_device_name())"

# Most of the time goes to compiling kernels, so the parts run side by side.
pytest=("$python" -m pytest -q -m "gpu and not slow" -p no:cacheprovider)
declare -A parts
for part in cuda ops nn optim graph; do
  OMP_NUM_THREADS=2 "${pytest[@]}" "tests/$part" >"$logs/$part.log" 2>&1 &
  parts[$part]=$!
done
if command -v compute-sanitizer >/dev/null; then
  compute-sanitizer --error-exitcode 1 "${pytest[@]}" tests/cuda/test_{convolution,replay}.py \
    -k "not benchmark" >"$logs/sanitizer.log" 2>&1 &
  parts[sanitizer]=$!
else
  echo "sanitizer: not run, as compute-sanitizer is not on the PATH"
fi

status=0
for part in "${!parts[@]}"; do
  wait "${parts[$part]}" || status=1
  echo "$part: $(tail -n 1 "$logs/$part.log")"
done
"$python" tests/cuda/timings.py | tee "$logs/timings.log" || status=1
exit $status
