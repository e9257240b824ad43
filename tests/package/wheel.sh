#!/usr/bin/env bash
# Installs the Python package in a fresh environment outside the checkout, and uses it there.
#
#   wheel.sh WHAT [PACKAGES...]
#
# WHAT is a wheel, a folder or a git URL. With torch among the PACKAGES, it runs a DDP script too.
set -euo pipefail

examples=$(realpath "$(dirname "$0")/../../examples/python")
pinned=$(grep 'readme_digest =' "$(dirname "$0")/../digests/cases.h" | cut -d '"' -f 2)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"${PYTHON:-python3}" -m venv "$folder/environment"
"$folder/environment/bin/pip" install --quiet --disable-pip-version-check "$@"
cd "$folder"
export PATH=$folder/environment/bin:$PATH CUDA_VISIBLE_DEVICES=
unset PYTHONPATH

expect() { [[ $1 == *"$2"* ]] || { echo "expected '$2', but got: $1" && exit 1; }; }

expect "$(trainer --world-size 4)" "digest $pinned"
for backend in shm gloo; do
  expect "$(lockstep-run -n 2 --backend $backend python -c 'import lockstep, numpy
lockstep.Job().world.all_reduce(x := numpy.ones(1))
print(x)')" "[2.]"
  [[ " $* " == *" torch"* ]] || continue
  expect "$(lockstep-run -n 4 --backend $backend python "$examples/subgroups.py")" "gradient 0.75"
done
echo "$1 works"
