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
# The stand-in is too slow for the long form of the tests.
[[ -e $here/STAND-IN ]] || export LOCKSTEP_TEST_LONG=1

# The perceptron of the benchmark, and the one whose accuracy is published.
readonly hidden=256,128 batch_size=256
readonly main_job=(--hidden '256,128,100' --optimizer adamw --lr 0.002 --schedule cosine --epochs 15)

trainer_plan() {
  cat <<EOF
headline 90 train_perceptron 4 nccl
digest-1 60 train_perceptron 1 nccl
digest-2 60 train_perceptron 2 nccl
digest-gloo 60 train_perceptron 4 gloo
EOF
}

short_plan() {
  cat <<EOF
one-rank 90 run_tests Nccl.ACommunicatorOfOneRankSumsMemoryFromThePool
shared-gpu 60 run_tests Nccl.TwoRanksShareOneGpu
kernels 90 run_tests Tensors.ArithmeticRoundsAsOnTheCpuInAnyLayout Tensors.ReductionsAlongEveryAxisAtEveryDepth Tensors.RandomNumbersAreTheCpus Tensors.ProductsEqualTheCpusInEveryLayout Tensors.EveryPlanForAProductGivesTheCpusBits
$(trainer_plan)
pinned-digests 90 run_tests Training.ThePinnedDigestsComeOutOnTheGpu
layers 60 run_tests Training.TheLayersForImagesAndSequencesHaveTheCpusBits
cnn 90 train_model cnn
gpt 90 train_model gpt
llama 90 train_model llama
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
  cat <<EOF
pytorch-backend 120 try_torch_backend
pytorch-check 120 try_lockstep_check
pytorch-alone 120 time_perceptron 1
pytorch-cnn 120 time_model cnn
pytorch-gpt 120 time_model gpt
pytorch-llama 120 time_model llama
pytorch-gpt2 120 time_gpt2
pytorch-gpt2-bf16 120 time_gpt2 --bfloat16
EOF
}

# The longest tests come last, so that they do not cut a part short.
full_plan() {
  echo "main-job 540 train_to_the_published_accuracy"
  echo "pytorch-ddp 180 time_perceptron 4"
  list_tests '*' | grep -vxFf <(short_plan | tr ' ' '\n') | tests_plan | sort -s -n -k 2,2
}

whole_plan() { short_plan && full_plan; }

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
  awk '{ is_long = /ManyTimes|SixtyFour|NothingLeaks|RandomPrograms|TheProgramLearns|ModelsOnGpu/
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
  python3 --version
  if [[ -e $here/STAND-IN ]]; then
    echo "Found: $(<"$here/STAND-IN")"
  else
    nvidia-smi
    echo "Found: $(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | paste -sd ';')"
  fi
  "$here/tests/gpu_test" --gtest_filter='-*'
}

# In one process, since each takes a while to start CUDA.
run_tests() {
  local test IFS=:
  "$here/tests/gpu_test" --gtest_filter="$*"
  if grep -aq '^\[  SKIPPED \]' "${log:?}"; then skip "$(sed -n '/: Skipped$/ { n; p; q }' "$log")"; fi
  for test in "$@"; do
    grep -aqF "[       OK ] $test " "$log" || fail "there is no test called $test"
  done
}

field() { sed -E "s/.*\"$1\":\"?([^\",}]*).*/\1/" "$2"; }

# Leaves the trainer's JSON in the file $1, unless an earlier step has. NCCL's log goes to the
# trainer's own streams here, to show that it stays out of the result.
run_trainer() {
  [[ ! -e $1 ]] || return 0
  (set -x && env -u NCCL_DEBUG_FILE "$here/bin/trainer" --json "${@:2}") | tee "$1.part"
  [[ $(<"$1.part") == '{'*'}' && $(wc -l <"$1.part") == 1 ]] || fail "standard output is not just the result"
  mv "$1.part" "$1"
}

# Trains the task called $1 on $2 ranks and the backend $3. It must reach the accuracy $4, unless
# that is "any", and give the digest of a run on the CPU. The rest are the task's flags.
train() {
  local cpu=${results:?}/$1-cpu gpu=$results/$1-$2-$3 figures="$2 x $3" accuracy digest
  run_trainer "$cpu" --device cpu "${@:5}"
  run_trainer "$gpu" --world-size "$2" --backend "$3" --device cuda "${@:5}"
  digest=$(field digest "$gpu")
  [[ $digest == $(field digest "$cpu") ]] || fail "digest $digest is not the CPU's, $(field digest "$cpu")"
  if [[ $4 != any ]]; then
    accuracy=$(field test_accuracy "$gpu")
    awk "BEGIN { exit !($accuracy >= $4) }" || fail "accuracy $accuracy is under $4"
    figures+=", accuracy $accuracy, $(field samples_per_second "$gpu") samples/s"
  fi
  echo "Found: $figures, digest $digest, as on the CPU"
}

data_for() { [[ $1 == gpt || $1 == llama ]] && echo "$here/manual.txt" || echo "${LOCKSTEP_TEST_FASHION_MNIST:?}"; }

train_perceptron() {
  train perceptron "$1" "$2" 0.8 --data "$(data_for mlp)" --hidden $hidden --batch-size $batch_size --epochs 1
}

train_model() { train "$1" 2 nccl any --model "$1" --data "$(data_for "$1")" --batch-size 4 --total-steps 2; }

train_to_the_published_accuracy() { train main-job 4 nccl 0.8833 --data "$(data_for mlp)" "${main_job[@]}"; }

need_pytorch() {
  python3 -c 'import importlib.util as u; exit(u.find_spec("torch") is None)' || skip "python3 has no PyTorch"
}

try_torch_backend() {
  [[ -d $here/python ]] || skip "the archive has no Python package"
  need_pytorch
  PYTHONPATH=$here/python "$here/bin/lockstep-run" -n 2 --backend nccl python3 "$here/torch_backend.py" "$@"
}

# The script's one bug must be found, and nothing else.
try_lockstep_check() {
  [[ -d $here/python ]] || skip "the archive has no Python package"
  need_pytorch
  python3 -c 'import torch; exit(not torch.cuda.is_available())' || skip "PyTorch sees no GPU"
  local report
  report=$(PYTHONPATH=$here/python python3 -m lockstep.check -n 2 python3 "$here/shared_dropout.py" cuda) || true
  echo "$report"
  [[ $(grep -c ^FOUND <<<"$report") == 1 && $report == FOUND*random:*fine*gradient,\ schedule,\ update* ]]
}

# The file of our result, the number of ranks, and then PyTorch's script with its arguments.
compare_speeds() {
  local theirs=$1.pytorch unit=samples
  OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo \
    "$here/bin/lockstep-run" -n "$2" python3 "$here/$3" "${@:4}" --gpu | tee "$theirs.all"
  grep '^{' "$theirs.all" >"$theirs"
  if grep -q tokens_per_second "$1"; then unit=tokens; fi
  awk -v ranks="$2" -v unit=$unit -v ours="$(field ${unit}_per_second "$1")" \
    -v theirs="$(field ${unit}_per_second "$theirs")" -v peer="$(field peer "$theirs")" 'BEGIN {
      printf "Found: %s/s at world size %d: Lockstep %.0f, %s %.0f, ratio %.2f\n",
        unit, ranks, ours, peer, theirs, ours / theirs }'
}

# The trainer's speed is that of its median epoch. So each timed run has at least three epochs, of
# which only the first is cold.

time_perceptron() {
  local ours=${results:?}/perceptron-$1-timed epochs=3
  need_pytorch
  run_trainer "$ours" --data "$(data_for mlp)" --hidden $hidden --batch-size $batch_size \
    --epochs $epochs --world-size "$1" --backend nccl
  compare_speeds "$ours" "$1" pytorch_training.py "$(data_for mlp)" $hidden $batch_size $epochs
}

# The rest time one rank, since ranks that share a GPU take turns. The stand-in is too slow for so
# many steps.

time_model() {
  local ours=${results:?}/$1-timed steps=1500 pytorchs_steps=400
  need_pytorch
  [[ ! -e $here/STAND-IN ]] || steps=4 pytorchs_steps=4
  run_trainer "$ours" --model "$1" --data "$(data_for "$1")" --total-steps $steps --world-size 1 --backend nccl
  compare_speeds "$ours" 1 pytorch_models.py "$1" "$(data_for "$1")" $pytorchs_steps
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
  run_trainer "$results/gpt2-timed" --model gpt --data "$data" "${shape[@]}" --total-steps $steps \
    --world-size 1 --backend nccl
  compare_speeds "$results/gpt2-timed" 1 pytorch_models.py gpt "$data" $steps "${shape[@]}" "$@"
}

# At the deadline, let the step's program print its last words before this ends.
trap 'exit 124' TERM
"$@"
