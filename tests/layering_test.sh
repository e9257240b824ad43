#!/usr/bin/env bash
# The tree keeps the rules of layering.sh, and a copy with one planted line does not.
#
#   layering_test.sh SOURCE
set -euo pipefail
cd "$1"
tests/layering.sh .

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r base comm tensor nn data trainers testing programs python examples "$copy"

expect_refusal() {
  local folder=$1 line=$2 reason=$3 report
  echo "$line" >"$copy/$folder/planted.h"
  if report=$(tests/layering.sh "$copy" 2>&1) || [[ $report != *"$reason"* ]]; then
    echo "$line in $folder should fail with '$reason', but gave: $report"
    exit 1
  fi
  rm "$copy/$folder/planted.h"
}

expect_refusal trainers $'namespace detail {\nclass Column {};\n}' 'two headers define'
while read -r folder header reason; do
  expect_refusal "$folder" "#include $header" "$reason"
done <<'EOF'
base <lockstep/comm/group.h> base may include the public
tensor <lockstep/comm/group.h> tensor may include the public
comm "tensor/gemm.h" comm may include the private
comm "base/../tensor/gemm.h" comm may include the private
comm <tensor/gemm.h> goes in quotes
nn <lockstep/data/dataset.h> nn may include the public
nn/layers "tensor/kernels/product.h" nn may include the private
data "tensor/kernels/fold.h" data may include the private
nn/layers <lockstep/comm/group.h> that communicate
trainers "comm/group/session.h" trainers may include the private
testing <lockstep/lockstep.h> testing may include the public
programs/trainer "base/errors.h" programs may include the private
examples <lockstep/base/detail/kernel.h> that a user cannot
comm/include/lockstep/comm <fmt/format.h> only public ones
comm/group "comm/launch/join.h" include each other
data/files "data/tables/csv_reader.h" include each other
EOF
