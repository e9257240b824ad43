#!/usr/bin/env bash
# What the check tries. check.sh runs one function of this file at a time:
#
#   steps.sh FUNCTION [ARGUMENTS]
#
# A plan prints a line for each step: its name, its deadline in seconds, and its function. A step
# exits with 0 if it passed and 77 if it was skipped, and may sum itself up after "Found: ".
set -euo pipefail

here=$(dirname "$(realpath "$0")")

# Ranks take turns on a shared GPU, and each needs seconds to start CUDA and NCCL.
export LOCKSTEP_TEST_PATIENCE=${LOCKSTEP_TEST_PATIENCE:-4}
# If NCCL hangs while it connects, Lockstep says so before the step's deadline.
export LOCKSTEP_START_TIMEOUT=${LOCKSTEP_START_TIMEOUT:-40}

# The model of the benchmark. The first epoch is cold, and a speed is that of the median epoch.
readonly hidden=256,128 batch_size=256 epochs=3

trainer_plan() {
  cat <<EOF
headline 120 train 4 nccl
digest-cpu 60 train 4 shm cpu
digest-1 60 train 1 nccl
digest-2 90 train 2 nccl
digest-gloo 90 train 4 gloo
EOF
}

short_plan() {
  cat <<EOF
one-rank 90 run_tests Nccl.ACommunicatorOfOneRankSumsMemoryFromThePool
shared-gpu 60 run_tests Nccl.TwoRanksShareOneGpu
kernels 90 run_tests Tensors.ArithmeticRoundsAsOnTheCpuInAnyLayout Tensors.ReductionsAlongEveryAxisAtEveryDepth Tensors.RandomNumbersAreTheCpus Tensors.ProductsEqualTheCpusInEveryLayout
$(trainer_plan)
pinned-digests 90 run_tests Training.ThePinnedDigestsComeOutOnTheGpu
layers 60 run_tests Training.TheLayersForImagesAndSequencesHaveTheCpusBits
cnn 90 train_model cnn
gpt 90 train_model gpt
case-gather 60 run_tests Backends/UseCases.EveryRankPassesAnOutputListToGather/nccl
case-hello 60 run_tests Backends/OnGpu.EachRankAddsATensorOfOnesToItselfOnTheGpuOfItsLocalRank/gloo
case-send 60 run_tests Backends/OnGpu.OneRankDoublesALargeTensorAndSendsItAfterTheOthersHaveLeft/nccl
case-master 60 run_tests Backends/UseCases.AMasterGathersSumsAndBroadcasts/nccl Backends/UseCases.AMastersListThatNamesOneBufferThriceIsWhatEveryRankReports/nccl
case-subgroups 60 run_tests Backends/OnGpu.PairsGatherTheirInputsInEveryForwardPass/nccl
collectives 60 run_tests Backends/Conformance.EveryCallInEveryDtype/nccl_cuda_3
killed-rank 60 run_tests Backends/OnGpu.ARankIsKilledWithWorkQueuedOnTwoGroups/nccl
EOF
  tests_plan <<EOF
Tensors.ProductsKeepAllOfFloat32WhateverTheEnvironmentSays
Tensors.FreedMemoryIsReusedOnlyAfterTheWorkThatReadsIt
Training.EveryLayerLossAndOptimiserFollowsTheCpu
Backends/OnGpu.CollectivesAreInOrderWithComputation/nccl
Backends/OnGpu.AMismatchIsNamedAndEarlierResultsStayGood/nccl
Backends/Mistakes.BothRanksReceiveFirst/nccl
Nccl.TwoRanksThatSeeOnlyTheirOwnGpusConnect
EOF
  echo "pytorch-backend 120 try_torch_backend"
  echo "pytorch-alone 120 time_pytorch 1"
  echo "pytorch-ddp 120 time_pytorch 4"
  echo "pytorch-cnn 120 time_model cnn"
  echo "pytorch-gpt 120 time_model gpt"
  echo "pytorch-gpt2 120 time_gpt2"
  echo "pytorch-gpt2-bf16 120 time_gpt2 --bfloat16"
}

# The longest tests come last, so that they do not cut a part short.
full_plan() {
  echo "main-job 540 train_to_the_published_accuracy"
  list_tests '*' | grep -vxFf <(short_plan | tr ' ' '\n') | tests_plan | sort -s -n -k 2,2
}

filtered_plan() {
  local tests
  tests=$(list_tests "$1")
  [[ -n $tests || $1 == '-*' ]] || { echo "check: no test matches '$1'" >&2 && exit 2; }
  trainer_plan
  [[ -z $tests ]] || tests_plan <<<"$tests"
}

list_tests() {
  "$here/tests/gpu_test" --gtest_list_tests --gtest_filter="$1" |
    awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }'
}

# A step for each test that is named on standard input.
tests_plan() {
  awk '{ is_long = /200Times|SixtyFour|NothingLeaks|RandomPrograms|TheProgramLearns|ModelsOnGpu|StrategiesAgree/
         print $1, is_long ? 540 : 120, "run_tests", $1 }'
}

fail() { echo "Found: $1" && exit 1; }
skip() { echo "Found: $1" && exit 77; }

describe_host() {
  set +e
  uname -a
  nproc
  df -h /dev/shm
  env | grep -E '^(NCCL|CUDA|NVIDIA|CUBLAS|LOCKSTEP|LD)_'
  "$here/bin/trainer" --version
  if [[ -e $here/STAND-IN ]]; then
    echo "Found: $(<"$here/STAND-IN")"
  else
    nvidia-smi
    echo "Found: $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | paste -sd ';')"
  fi
  "$here/tests/gpu_test" --gtest_filter='-*'
}

run_tests() {
  local test
  for test in "$@"; do
    "$here/tests/gpu_test" --gtest_filter="$test"
    if grep -aq '^\[  SKIPPED \]' "${log:?}"; then skip "$(sed -n '/: Skipped$/ { n; p; q }' "$log")"; fi
    grep -aqF "[       OK ] $test " "$log" || fail "there is no test called $test"
  done
}

field() { sed -E "s/.*\"$1\":\"?([^\",}]*).*/\1/" "$2"; }

# Leaves the trainer's JSON in the file $1. NCCL's log goes to the trainer's own streams here, to
# show that it stays out of the result.
run_trainer() {
  local least_accuracy=$2 accuracy
  (set -x && env -u NCCL_DEBUG_FILE "$here/bin/trainer" --data "${LOCKSTEP_TEST_FASHION_MNIST:?}" \
    --json "${@:3}") | tee "$1.part"
  [[ $(<"$1.part") == '{'*'}' && $(wc -l <"$1.part") == 1 ]] || fail "standard output is not just the result"
  mv "$1.part" "$1"
  accuracy=$(field test_accuracy "$1")
  awk "BEGIN { exit !($accuracy >= $least_accuracy) }" || fail "accuracy $accuracy is under $least_accuracy"
  echo "Found: $(field world_size "$1") x $(field backend "$1"), accuracy $accuracy," \
    "$(field samples_per_second "$1") samples/s, digest $(field digest "$1")"
}

# Every run of this must have the digest of the first, on the GPU or the CPU.
train() {
  local result=${results:?}/$1-$2.json digest
  run_trainer "$result" 0.82 --world-size "$1" --backend "$2" --device "${3:-cuda}" \
    --hidden $hidden --batch-size $batch_size --epochs $epochs
  digest=$(field digest "$result")
  [[ -e $results/digest ]] || echo "$digest" >"$results/digest"
  [[ $digest == $(<"$results/digest") ]] || fail "digest $digest is not the first run's, $(<"$results/digest")"
}

train_to_the_published_accuracy() {
  run_trainer "${results:?}/main-job.json" 0.8833 --world-size 4 --backend nccl \
    --hidden 256,128,100 --optimizer adamw --lr 0.002 --schedule cosine --epochs 15
}

data_for() { [[ $1 == cnn ]] && echo "${LOCKSTEP_TEST_FASHION_MNIST:?}" || echo "$here/manual.txt"; }

# Trains the model $2 on the data $3, and leaves its JSON in a file that is named $1.
run_model() {
  (set -x && "$here/bin/trainer" --model "$2" --data "$3" --json "${@:4}") | tee "${results:?}/$1"
}

# A few steps must give the CPU's digest.
train_model() {
  local flags=(--batch-size 4 --total-steps 2) cpu gpu
  run_model "$1-cpu" "$1" "$(data_for "$1")" "${flags[@]}" --device cpu
  run_model "$1-gpu" "$1" "$(data_for "$1")" "${flags[@]}" --world-size 2 --backend nccl
  cpu=$(field digest "$results/$1-cpu") gpu=$(field digest "$results/$1-gpu")
  [[ $cpu == "$gpu" ]] || fail "digest $gpu is not the CPU's, $cpu"
  echo "Found: 2 x nccl, digest $gpu, as on the CPU"
}

need_pytorch() {
  python3 -c 'import importlib.util as u; exit(u.find_spec("torch") is None)' || skip "python3 has no PyTorch"
}

try_torch_backend() {
  local module
  module=$here/python/lockstep/_core$(python3 -c 'import sysconfig as s; print(s.get_config_var("EXT_SUFFIX"))') ||
    skip "there is no python3"
  [[ -e $module ]] || skip "the archive has no Python package for $(python3 --version)"
  need_pytorch
  PYTHONPATH=$here/python "$here/bin/lockstep-run" -n 2 --backend nccl python3 "$here/torch_backend.py"
}

# The file of our result, the number of ranks, and then PyTorch's script with its arguments.
compare_speeds() {
  local theirs=$1.pytorch unit=samples
  OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo \
    python3 -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node "$2" \
    "$here/$3" "${@:4}" --gpu | tee "$theirs.all"
  grep '^{' "$theirs.all" >"$theirs"
  if grep -q tokens_per_second "$1"; then unit=tokens; fi
  awk -v ranks="$2" -v unit=$unit -v ours="$(field ${unit}_per_second "$1")" \
    -v theirs="$(field ${unit}_per_second "$theirs")" -v peer="$(field peer "$theirs")" 'BEGIN {
      printf "Found: %s/s at world size %d: Lockstep %.0f, %s %.0f, ratio %.2f\n",
        unit, ranks, ours, peer, theirs, ours / theirs }'
}

time_pytorch() {
  local ours=${results:?}/$1-nccl.json
  need_pytorch
  [[ -e $ours ]] || train "$1" nccl
  compare_speeds "$ours" "$1" pytorch_training.py "$LOCKSTEP_TEST_FASHION_MNIST" $hidden $batch_size $epochs
}

# The rest time one rank, since ranks that share a GPU take turns. Each run has at least three
# epochs, so the median epoch is a warm one. The stand-in is too slow for so many steps.

time_model() {
  local steps=1500
  need_pytorch
  [[ ! -e $here/STAND-IN ]] || steps=4
  run_model "$1-timed" "$1" "$(data_for "$1")" --total-steps $steps --world-size 1 --backend nccl
  compare_speeds "$results/$1-timed" 1 pytorch_models.py "$1" "$(data_for "$1")" $steps
}

# GPT-2's shape, on random tokens. The arguments go to PyTorch's side.
time_gpt2() {
  local steps=15 vocabulary=50257 tokens=45000 data=${results:?}/tokens.bin # Five steps an epoch.
  local shape=(--layers 12 --heads 12 --width 768 --context 1024 --batch-size 8)
  need_pytorch
  if [[ -e $here/STAND-IN ]]; then
    steps=4 vocabulary=300 tokens=200 shape=(--layers 1 --heads 2 --width 16 --context 8 --batch-size 8)
  fi
  # The largest token decides the size of the vocabulary.
  python3 -c 'import array, random, sys
vocabulary, count = map(int, sys.argv[1:])
tokens = [vocabulary - 1, *random.Random(0).choices(range(vocabulary), k=count)]
array.array("H", tokens).tofile(sys.stdout.buffer)' $vocabulary $tokens >"$data"
  [[ -s $results/gpt2-timed ]] ||
    run_model gpt2-timed gpt "$data" "${shape[@]}" --total-steps $steps --world-size 1 --backend nccl
  compare_speeds "$results/gpt2-timed" 1 pytorch_models.py gpt "$data" $steps "${shape[@]}" "$@"
}

# At the deadline, let the step's program print its last words before this ends.
trap 'exit 124' TERM
"$@"
