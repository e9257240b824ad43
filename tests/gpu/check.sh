#!/usr/bin/env bash
# The entry point of the archive that ./dev pack makes.
set -euo pipefail

usage() {
  cat <<EOF
Usage: check [--data DIR] [--filter PATTERN] [--jobs N]

Times the trainer on this host's GPUs, runs the GPU tests, and prints a table of both.

  --data DIR        The folder of Fashion-MNIST, to train on instead of the generated task.
  --filter PATTERN  Run only these tests, as for --gtest_filter. '-*' runs none.
  --jobs N          Run this many tests at once (default: one for every four cores).
EOF
}

refuse() {
  echo "check: $1" >&2
  exit 2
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
    *) refuse "$1 is no flag, or lacks its value; see --help" ;;
  esac
  shift 2
done
[[ $jobs =~ ^[1-9][0-9]*$ ]] || refuse "--jobs must be a whole number above 0, not '$jobs'"
[[ -d ${data[1]:-.} ]] || refuse "--data must be a folder, not '${data[1]}'"
if ((${#data[@]} > 0)); then export LOCKSTEP_TEST_FASHION_MNIST=${data[1]}; fi
here=$(cd "$(dirname "$0")" && pwd)

# A host with PyTorch often has cuBLAS and NCCL only inside its Python packages.
from_pip=$(python3 -c 'import glob, nvidia
print(*(lib for path in nvidia.__path__ for lib in glob.glob(path + "/*/lib")), sep=":")' \
  2>/dev/null || true)
export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}${from_pip:+:$from_pip}

if ! problem=$("$here/tests/sample_program" hello --world-size 1 --backend nccl 2>&1); then
  problem=${problem#*: }
  refuse "${problem%%. To run*}"
fi
tests=$("$here/tests/gpu_test" --gtest_list_tests --gtest_filter="$filter" |
  awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }')
[[ -n $tests || $filter == '-*' ]] || refuse "no test matches '$filter'"
logs=$(mktemp -d -t lockstep-check-XXXXXX)
export here logs
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null || true

row() { printf '%-52s %-6s %s\n' "$@"; }
field() { sed -E "s/.*\"$1\":\"?([^\",}]*).*/\1/" <<<"$2"; }
failures=0
row what result details

first_digest=
for job in "1 --backend nccl" "2 --backend nccl" "4 --backend nccl" "4 --backend gloo --device cuda"; do
  read -ra flags <<<"--world-size $job"
  if ! result=$(timeout 300 "$here/bin/trainer" "${flags[@]}" "${data[@]}" --epochs 2 --json \
    2>"$logs/trainer"); then
    row "trainer ${flags[*]}" FAIL "$(sed -n '/^trainer: [^w]/,$p' "$logs/trainer")"
    failures=$((failures + 1))
    continue
  fi
  digest=$(field digest "$result")
  verdict=pass
  [[ $digest == "${first_digest:=$digest}" ]] || verdict=FAIL failures=$((failures + 1))
  details="$(field samples_per_second "$result") samples/s, digest $digest"
  row "trainer ${flags[*]}" $verdict "$details$(grep -o ' [0-9]* ranks share [^;]*' "$logs/trainer" | sed 's/^/,/')"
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

while read -r suite; do
  verdicts=$(grep "^$suite\." <<<"$tests" | xargs -P "$jobs" -I '{}' bash -c 'run_test {}')
  count() { grep -c " $1\$" <<<"$verdicts" || true; }
  verdict=pass
  (($(count failed) == 0)) || verdict=FAIL failures=$((failures + 1))
  row "$suite" $verdict "$(count passed) passed, $(count failed) failed, $(count skipped) skipped"
done < <(cut -s -d . -f 1 <<<"$tests" | uniq)

if ((failures > 0)); then
  echo "FAILED. The logs of what failed are in $logs"
  exit 1
fi
echo "All passed."
rm -r "$logs"
