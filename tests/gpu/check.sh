#!/usr/bin/env bash
# The entry point of the archive that ./dev pack makes.
set -euo pipefail

usage() {
  cat <<EOF
Usage: check [--data DIR] [--filter PATTERN] [--jobs N]

Times the trainer on this host's GPUs, runs the GPU tests, and prints a table of both.

  --data DIR        Train on this folder of IDX files instead of the generated task.
  --filter PATTERN  Run only these tests, as for --gtest_filter. '-*' runs none.
  --jobs N          Run this many tests at once (default: one for every four cores).
EOF
}

data=()
filter='*'
jobs=$((($(nproc) + 3) / 4))
while (($# > 0)); do
  case $1/$(($# > 1)) in
    --data/1) data=(--data "$2") ;;
    --filter/1) filter=$2 ;;
    --jobs/1) jobs=$2 ;;
    -h/* | --help/*) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift 2
done

here=$(cd "$(dirname "$0")" && pwd)
logs=$(mktemp -d -t lockstep-check-XXXXXX)
export here logs

# A host with PyTorch often has cuBLAS and NCCL only inside its Python packages.
from_pip=$(python3 -c 'import glob, nvidia
print(*(lib for path in nvidia.__path__ for lib in glob.glob(path + "/*/lib")), sep=":")' \
  2>/dev/null || true)
export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}${from_pip:+:$from_pip}

"$here/tests/sample_program" hello --world-size 1 --backend nccl >/dev/null || exit 2
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true

row() { printf '%-52s %-6s %s\n' "$@"; }
field() { sed -E "s/.*\"$1\":\"?([^\",}]*).*/\1/" <<<"$2"; }
failures=0

first_digest=
for job in "1 --backend nccl" "2 --backend nccl" "4 --backend nccl" "4 --backend gloo --device cuda"; do
  read -ra flags <<<"--world-size $job"
  if ! result=$(timeout 300 "$here/bin/trainer" "${flags[@]}" "${data[@]}" --epochs 2 --json \
    2>>"$logs/trainer"); then
    row "trainer ${flags[*]}" FAIL "see $logs/trainer"
    failures=$((failures + 1))
    continue
  fi
  digest=$(field digest "$result")
  verdict=pass
  [[ $digest == "${first_digest:=$digest}" ]] || verdict=FAIL failures=$((failures + 1))
  row "trainer ${flags[*]}" $verdict "$(field samples_per_second "$result") samples/s, digest $digest"
done

# Prints the test's suite and its verdict. Only a failure leaves its log.
run_test() {
  local log=$logs/${1//\//_} verdict=failed
  if timeout 900 "$here/tests/gpu_test" --gtest_filter="$1" >"$log" 2>&1; then
    verdict=passed
    if grep -q '^\[  SKIPPED \]' "$log"; then verdict=skipped; fi
    rm "$log"
  fi
  echo "${1%%.*} $verdict"
}
export -f run_test

"$here/tests/gpu_test" --gtest_list_tests --gtest_filter="$filter" |
  awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }' >"$logs/tests"
while read -r suite; do
  verdicts=$(grep "^$suite\." "$logs/tests" | xargs -P "$jobs" -I '{}' bash -c 'run_test {}')
  count() { grep -c " $1\$" <<<"$verdicts" || true; }
  verdict=pass
  (($(count failed) == 0)) || verdict=FAIL failures=$((failures + 1))
  row "$suite" $verdict "$(count passed) passed, $(count failed) failed, $(count skipped) skipped"
done < <(cut -d . -f 1 "$logs/tests" | uniq | sort -s -t / -k 2)

if ((failures > 0)); then
  echo "The logs of what failed are in $logs"
  exit 1
fi
rm -r "$logs"
