#!/usr/bin/env bash
# Installs the Python package in a fresh environment outside the checkout, and uses it there.
#
#   wheel.sh WHAT [PACKAGES...]
#
# WHAT is a wheel, a folder or a git URL. With torch among the PACKAGES, it runs PyTorch scripts too.
# So it does if LOCKSTEP_TEST_PYTHON names a Python that has PyTorch, which saves the download.
set -euo pipefail

examples=$(realpath "$(dirname "$0")/../../examples/python")
pinned=$(grep 'readme_digest =' "$(dirname "$0")/../digests/cases.h" | cut -d '"' -f 2)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
"${PYTHON:-python3}" -m venv "$folder/environment"
"$folder/environment/bin/pip" install --quiet --disable-pip-version-check "$@"
if [[ -n ${LOCKSTEP_TEST_PYTHON:-} ]]; then
  where='import site; print(site.getsitepackages()[0])'
  "$LOCKSTEP_TEST_PYTHON" -c "$where" >"$("$folder/environment/bin/python" -c "$where")/borrowed.pth"
fi
cd "$folder"
export PATH=$folder/environment/bin:$PATH CUDA_VISIBLE_DEVICES=
unset PYTHONPATH

expect() { [[ $1 == *"$2"* ]] || { echo "expected '$2', but got: $1" && exit 1; }; }

expect "$(trainer --world-size 4)" "digest $pinned"
for backend in shm gloo; do
  expect "$(lockstep-run -n 2 --backend $backend python -c 'import lockstep, numpy
lockstep.Job().world.all_reduce(x := numpy.ones(1))
print(x)')" "[2.]"
done
if [[ " $* " == *" torch"* || -n ${LOCKSTEP_TEST_PYTHON:-} ]]; then
  for backend in shm gloo; do
    expect "$(lockstep-run -n 4 --backend $backend python "$examples/subgroups.py")" "gradient 0.75"
  done
  cat >sum.py <<'EOF'
import sys, torch, torch.distributed as dist
dist.init_process_group(sys.argv[1])
dist.all_reduce(x := torch.ones(1))
print(f"{dist.get_backend()} gives {int(x)} on {type(dist.group.WORLD).__module__}")
EOF
  # Each of these needs another part: sitecustomize.py, and the two entry points.
  expect "$(TORCH_DEVICE_BACKEND_AUTOLOAD=0 lockstep-run -n 2 --replace-gloo python sum.py gloo)" \
    "gloo gives 2 on lockstep"
  expect "$(lockstep-run -n 2 --replace-gloo python -I sum.py gloo)" "gloo gives 2 on lockstep"
  expect "$(TORCH_DEVICE_BACKEND_AUTOLOAD=0 lockstep-run -n 2 python sum.py lockstep)" \
    "lockstep gives 2 on lockstep"
  expect "$(lockstep-check -n 2 python "$examples/tagger.py" || true)" "a mean of means"
fi
echo "$1 works"
