#!/usr/bin/env bash
# The trainer under real launchers, on the two nodes of cluster.sh. The scripts that start it are
# those of docs/cluster.md.
#
#   scenarios.sh BUILD_FOLDER SCENARIO
# shellcheck disable=SC2029 # Commands for ssh are meant to be expanded here.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

if [[ ${1:-} != --on-cluster ]]; then
  for program in slurmctld mpirun.openmpi mpiexec.hydra torchrun; do
    command -v $program >/dev/null || { echo "skipped: ./dev launchers installs $program" && exit 77; }
  done
  unshare --net true || { echo "skipped: needs root, for namespaces" && exit 77; }
  exec "$here/cluster.sh" "$here/scenarios.sh" --on-cluster "$(realpath "$1")" "$2"
fi

ln -s "$2" build
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 LOCKSTEP_START_TIMEOUT=30
# A run that a scenario interrupts must last long enough for that.
[[ $3 == sbatch_loses_rank_zero || $3 == sbatch_warns_and_requeues ]] && epochs=20 || epochs=2
readonly flags=(--hidden '48,48' --dropout 0.1 --epochs "$epochs" --schedule constant)
touch log

fail() { echo "$*" && cat log && exit 1; }
expect() { grep -qF -- "$1" log || fail "expected '$1', but got:"; }

# Blocks until the log has that text, after the line at which the last such wait ended.
seen=0
await() {
  local line
  for _ in {1..2400}; do
    if line=$(tail -n "+$((seen + 1))" log | grep -nF -m 1 -- "$1"); then
      seen=$((seen + ${line%%:*}))
      return
    fi
    sleep 0.05
  done
  fail "waited in vain for '$1', after:"
}

expect_digest() {
  local digest
  digest=$(build/bin/trainer --world-size 1 "${flags[@]}" "$@" 2>/dev/null)
  [[ $(grep '^digest' log) == "$digest" ]] || fail "expected '$digest' once, but got:"
}

# Writes out the manual's script of that name, which is in its second line.
script() {
  awk -v name="# $1" '/^```/ { if (found) exit; text = ""; next }
    { text = text $0 "\n" } $0 == name { found = 1 } END { if (found) printf "%s", text }' \
    "$here/../../docs/cluster.md" >"$1"
  [[ -s $1 ]] || fail "the manual has no $1"
  chmod +x "$1"
}

submit() {
  script "$1"
  sbatch --parsable --output log "${@:2}" "$1" "${flags[@]}"
}

await_end_of() { while [[ -n $(squeue --noheader --job "$1") ]]; do sleep 0.1; done; }

srun_on_one_node_and_two() {
  srun --nodes 1 --ntasks 4 build/bin/trainer "${flags[@]}" &>log || fail "srun failed"
  expect "4 ranks on shm,"
  expect_digest
  srun --nodes 2 --ntasks 5 --distribution cyclic build/bin/trainer "${flags[@]}" &>log || fail "srun failed"
  expect "5 ranks on shm+gloo"
  expect_digest
  srun --ntasks 1 build/bin/trainer --world-size 3 "${flags[@]}" &>log || fail "srun failed"
  expect "3 ranks on shm,"
  expect_digest
}

sbatch_plain() {
  await_end_of "$(submit train.sh)"
  expect "8 ranks on shm+gloo"
  expect_digest
}

sbatch_loses_rank_zero() {
  local job
  job=$(submit survive.sh)
  await "epoch  2/"
  kill -KILL "$(scontrol listpids "$job.0" | awk '$5 == 0 { print $1 }')"
  await_end_of "$job"
  expect "going on with 7 ranks"
  expect_digest
}

sbatch_warns_and_requeues() {
  local job
  job=$(submit long.sh)
  await "epoch  2/"
  scancel --signal USR1 "$job" # What Slurm does by itself at the time that the script asks for.
  await "is saved; add --resume"
  await "resuming after step"
  await_end_of "$job"
  expect_digest
}

open_mpi_by_ssh() {
  script mpi.sh
  ./mpi.sh "${flags[@]}" &>log || fail "mpirun failed"
  expect "8 ranks on shm+gloo"
  expect_digest
}

mpi_in_sbatch() {
  local launcher
  for launcher in mpirun.openmpi mpiexec.hydra; do
    await_end_of "$(sbatch --parsable --output log --nodes 2 --ntasks-per-node 2 \
      --wrap "$launcher build/bin/trainer ${flags[*]}")"
    expect "4 ranks on shm+gloo"
    expect_digest
  done
}

mpich_with_a_wrapper_that_forks() {
  printf '#!/bin/sh\n"$@"\nexit\n' >wrapper
  chmod +x wrapper
  mpiexec.hydra -n 4 ./wrapper build/bin/trainer "${flags[@]}" &>log || fail "mpiexec failed"
  expect "4 ranks on shm,"
  expect_digest
  MASTER_ADDR=node1 MASTER_PORT=29500 mpiexec.hydra -hosts node1,node2 -n 4 \
    ./wrapper build/bin/trainer "${flags[@]}" &>log || fail "mpiexec failed"
  expect "4 ranks on shm+gloo"
  expect_digest
}

torchrun_tells_node_zero_localhost() {
  script fixed.sh
  ssh node2 ./fixed.sh 1 node1 "${flags[@]}" &>>log &
  ./fixed.sh 0 localhost "${flags[@]}" &>>log || fail "torchrun failed"
  wait $! || fail "torchrun failed on node2"
  expect "8 ranks on shm+gloo"
  expect_digest
}

# The run is far too long, so that no node comes too late. The test then cuts it short.
torchrun_as_nodes_come_and_go() {
  local first second step long=("${flags[@]}" --epochs 1000000)
  script elastic.sh
  export PET_RDZV_CONF=last_call_timeout=3,keep_alive_interval=1
  ./elastic.sh "${long[@]}" &>>log &
  first=$!
  ssh node2 "echo \$\$ >second; exec ./elastic.sh ${long[*]}" &>>log &
  await "8 ranks on shm+gloo"
  await "epoch "
  kill -TERM "$(<second)"
  await "4 ranks on shm,"
  await "resuming after step"
  ssh node2 "echo \$\$ >second; exec ./elastic.sh ${long[*]}" &>>log &
  await "8 ranks on shm+gloo"
  await "epoch "
  second=$(<second)
  kill -TERM "$first" "$second"
  wait
  step=$(find run -name 'checkpoint-*' | sort | tail -n 1 | grep -o '[1-9][0-9]*')
  build/bin/trainer "${long[@]}" --out run --resume --steps "$step" &>log
  expect "no step is left"
  expect_digest --epochs 1000000 --steps "$step"
}

"$3"
