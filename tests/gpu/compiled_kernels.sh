#!/usr/bin/env bash
# Reads what nvcc makes of the kernels, with the build's own flags. It needs no GPU.
#
#   compiled_kernels.sh BUILD
set -euo pipefail
cd "$1"
[[ -f compile_commands.json ]] || { echo "needs compile_commands.json" && exit 77; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints each instruction that could round otherwise than the CPU. The assembler may fuse a
# multiply and an add unless they name their rounding.
forbidden_in() {
  awk '/\.entry|\.func/ { is_product = /multiply_tiles/ }
       /(fma|mad)\.[a-z.]*f(32|64)/ && !is_product { print; next }
       /(add|sub|mul)\.f(32|64)|\.ftz|\.approx|div\.full/' "$1"
}

jq -r '.[] | select((.command | test("-x cu")) and (.file | test("/tests/") | not)) | .command' \
  compile_commands.json | sed -E 's/ "?--generate-code[^ ]*//g; s/ -c / /; s/ -o [^ ]*//' >"$work/commands"
while read -r command; do
  eval "$command -arch=sm_90 -ptx -o $work/unit.ptx"
  if forbidden_in "$work/unit.ptx" | grep .; then echo "^ the arithmetic forbids these" && exit 1; fi
  "$(dirname "${command%% *}")/ptxas" -v -arch=sm_90 "$work/unit.ptx" -o "$work/unit.cubin" 2>>"$work/usage"
done <"$work/commands"

if grep -B 1 -E ' [1-9][0-9]* bytes spill' "$work/usage"; then echo "^ these spill registers" && exit 1; fi
# An array that the compiler cannot keep in registers goes to the stack frame.
grep -A 2 'Function properties for .*multiply_tiles' "$work/usage" | tee "$work/products"
[[ $(grep -c ' 0 bytes stack frame' "$work/products") == 3 ]]

# The search must find a contraction that is there.
echo '__global__ void planted(float* x) { x[0] = x[1] * x[2] + x[3]; }' >"$work/planted.cu"
"$(head -n 1 "$work/commands" | cut -d ' ' -f 1)" -arch=sm_90 -ptx "$work/planted.cu" -o "$work/planted.ptx"
forbidden_in "$work/planted.ptx" | grep -q fma
