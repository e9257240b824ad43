#!/usr/bin/env bash
# The entry point of the archive that ./dev pack makes. It runs what steps.sh lists, each step with
# a deadline and a log.
set -euo pipefail

usage() {
  cat <<EOF
Usage: check [FLAGS]

Tries Lockstep on this host's GPU, the most important things first, and prints a line for each.

  --logs DIR          Where every step's log is kept (default: check-logs). DIR.tar.gz has them all.
  --full              Run all that the short check leaves out.
  --list              Only list the steps, with their deadlines in seconds.
  --only PATTERNS     Run only the steps whose names match, as in --only 'digest-*,main-job'.
  --from N            Start at step number N.
  --limit SECONDS     Start no step that might end later than this (default: 570).
  --deadline SECONDS  Give every step this deadline, in place of its own.
  --filter PATTERN    Run the trainer, and then the tests that match, as for --gtest_filter.
  --jobs N            Run this many tests at once (default: 1 with one GPU, else 1 for 4 cores).
  --data DIR          The folder of Fashion-MNIST, in place of the archive's copy.

The exit status is 0 if all passed, 1 if a step failed, 2 if the check cannot run, and 3 if none
failed but some are left for another call.
EOF
}

refuse() {
  echo "check: $1" >&2
  exit 2
}

here=$(dirname "$(realpath "$0")")
gpus=${CUDA_VISIBLE_DEVICES-$(nvidia-smi --query-gpu=index --format=csv,noheader 2>/dev/null | paste -sd , || true)}
declare -A flag=([logs]=check-logs [from]=1 [limit]=570 [data]=$here/fashion-mnist [jobs]=1)
# On a single GPU, tests that run at once only take turns, and so miss their deadlines.
[[ $gpus != *,* ]] || flag[jobs]=$((($(nproc) + 3) / 4))
plan=()
same_flags=() # For the command that goes on where this one stops.
while (($# > 0)); do
  case $1/$(($# > 1)) in
    -h/* | --help/*) usage && exit 0 ;;
    --list/*) flag[list]=yes ;;
    --full/*) plan=(full_plan) && same_flags+=("$1") ;;
    --filter/1) plan=(filtered_plan "$2") && same_flags+=("$1" "$2") && shift ;;
    --logs/1 | --only/1 | --data/1) flag[${1#--}]=$2 && same_flags+=("$1" "$2") && shift ;;
    --from/1 | --limit/1 | --deadline/1 | --jobs/1)
      [[ $2 =~ ^[1-9][0-9]{0,5}$ ]] || refuse "$1 must be a whole number above 0, not '$2'"
      [[ $1 == --from ]] || same_flags+=("$1" "$2")
      flag[${1#--}]=$2 && shift
      ;;
    *) refuse "$1 is no flag, or lacks its value; see --help" ;;
  esac
  shift
done
[[ -d ${flag[data]} ]] || refuse "--data must be a folder, not '${flag[data]}'"
if ((${#plan[@]} == 0)); then
  [[ -v flag[only] ]] && plan=(whole_plan) || plan=(short_plan)
fi
wanted=${flag[only]:-*}

# Each is a number, a name, a deadline, and a command of steps.sh.
steps=()
listed=$("$here/steps.sh" "${plan[@]}") || exit 2
number=0
while read -r name deadline command; do
  if ((++number >= flag[from])) && [[ $name == @(${wanted//,/|}) ]]; then
    steps+=("$number $name ${flag[deadline]:-$deadline} $command")
  fi
done <<<"$listed"
((${#steps[@]} > 0)) || refuse "--only and --from leave no step; see --list"
if [[ -v flag[list] ]]; then
  printf '%s\n' "${steps[@]}" | cut -d ' ' -f 1-3
  exit 0
fi

logs=$(realpath -m -- "${flag[logs]}")
mkdir -p "$logs" 2>/dev/null || true
[[ -d $logs && -w $logs ]] || refuse "cannot write to '${flag[logs]}'"
# The steps leave their figures here for each other.
results=$(mktemp -d)
trap 'rm -rf "$results"; tar -C "${logs%/*}/" -czf "$logs.tar.gz" "./${logs##*/}"' EXIT
trap 'jobs -p | xargs -r kill 2>/dev/null; wait; exit 130' INT TERM HUP

# A host with PyTorch often has cuBLAS and NCCL only inside its Python packages.
from_pip=$(python3 -c 'import glob, nvidia
print(*(lib for path in nvidia.__path__ for lib in glob.glob(path + "/*/lib")), sep=":")' \
  2>/dev/null || true)
[[ -z $from_pip ]] || export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$from_pip
export results LOCKSTEP_TEST_FASHION_MNIST=${flag[data]}

say() { printf '%s\n' "$1" | tee -a "$logs/summary.txt"; }

# A path in the folder of logs that no earlier run has used.
new_log() {
  local stem=$logs/${1//\//_} suffix='' copies=1
  while [[ -e $stem$suffix.log ]]; do suffix=.$((++copies)); done
  echo "$stem$suffix.log"
}

# The first line of a log that names a cause, or else the start of the first failed assertion.
cause_in() {
  grep -aE '^(Found|trainer|lockstep-run|stand-in): |^The job .* failed: |Error: ' "$1" |
    grep -av ': warning: ' | sed 's/^Found: //' | grep -a -m 1 . ||
    grep -a -m 1 -A 3 ': Failure$' "$1" | sed '1 s|.*/||' | paste -sd ' ' | tr -s ' '
}

run_step() {
  local number=$1 name=$2 deadline=$3 began=$SECONDS status=0 verdict=FAIL details
  log=$(new_log "$name")
  # At the deadline, every process of the step is ended. NCCL writes a file for each of them.
  export log
  NCCL_DEBUG=INFO NCCL_DEBUG_FILE=${log//%/%%}.nccl.%p \
    timeout --kill-after 5 "$deadline" "$here/steps.sh" "${@:4}" </dev/null >"$log" 2>&1 &
  trap 'kill $! && wait $!; exit' TERM
  wait $! 2>/dev/null || status=$?

  details=$(sed -n 's/^Found: //p' "$log" | tail -n 1)
  if ((status == 0)); then
    verdict=pass
  elif ((status == 77)); then
    verdict=skip
  elif ((SECONDS - began >= deadline)); then
    details="hung: it was ended at its deadline"
  elif ((status > 128)); then
    details="crashed with SIG$(kill -l "$status")"
  else
    details=$(cause_in "$log" | head -n 1) || true
  fi
  for file in "$log".nccl.*; do
    [[ -e $file ]] || continue
    if [[ $verdict == FAIL ]]; then
      printf '\n--- NCCL in process %s\n' "${file##*.}" | cat - "$file" >>"$log"
    fi
    rm "$file"
  done
  [[ $verdict != FAIL ]] || details="${details:0:200}${details:+; }see ${log##*/}"
  echo "$verdict" >>"$results/verdicts"
  say "$(printf '%3d %s %3d s  %-17s %s' "$number" "$verdict" $((SECONDS - began)) "$name" "$details")"
}

# Without a GPU every step would fail alike. Any other trouble is left for the steps to show.
host_log=$(new_log host)
timeout --kill-after 5 60 "$here/steps.sh" describe_host </dev/null >"$host_log" 2>&1 || true
if problem=$(grep -a -m 1 -o 'needs a GPU, but .*' "$host_log"); then refuse "it $problem"; fi
say "$(sed -n 's/^Found: //p' "$host_log" | tail -n 1)"

touch "$results/verdicts"
left=${#steps[@]}
width=1
for step in "${steps[@]}"; do
  read -ra words <<<"$step"
  # Steps that are named after a test, with a dot, run beside each other. The rest run alone.
  [[ ${words[1]} == *.* ]] || width=1
  while (($(jobs -pr | wc -l) >= width)); do wait -n || true; done
  [[ ${words[1]} != *.* ]] || width=${flag[jobs]}
  ((left == ${#steps[@]} || SECONDS + words[2] + 5 <= flag[limit])) || break
  run_step "${words[@]}" &
  left=$((left - 1))
done
wait

count() { grep -cx "$1" "$results/verdicts" || true; }
say "$(count pass) passed, $(count FAIL) failed and $(count skip) skipped in $SECONDS s. The logs are in $logs, and in $logs.tar.gz"
if ((left > 0)); then
  say "That is all that fits in ${flag[limit]} s. For the other $left, run:"
  say "$(printf ' %q' "$0" "${same_flags[@]}" --from "${words[0]}")"
fi
(($(count FAIL) == 0)) || exit 1
((left == 0)) || exit 3
