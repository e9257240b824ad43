#!/usr/bin/env bash
# Reads what nvcc makes of the kernels, with the build's own flags. It needs no GPU.
#
#   compiled_kernels.sh BUILD
set -euo pipefail
tools=$(dirname "$(realpath "$0")")/../../.cache/python-tools
cd "$1"
[[ -f compile_commands.json ]] || { echo "needs compile_commands.json" && exit 77; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Prints each instruction that could round otherwise than the CPU. The assembler may fuse a
# multiply and an add unless they name their rounding.
forbidden_in() {
  awk '/\.entry|\.func/ { is_product = /multiply_(tiles|row)/ }
       /(fma|mad)\.[a-z.]*f(32|64)/ && !is_product { print; next }
       /(add|sub|mul)\.f(32|64)|\.ftz|\.approx|div\.full/' "$1"
}

jq -r '.[] | select((.command | test("-x cu")) and (.file | test("/tests/") | not)) | .command' \
  compile_commands.json | sed -E 's/ "?--generate-code[^ ]*//g; s/ -c / /; s/ -o [^ ]*//' >"$work/commands"
toolkit=$(dirname "$(head -n 1 "$work/commands" | cut -d ' ' -f 1)")
while read -r command; do
  eval "$command -arch=sm_90 -ptx -o $work/unit.ptx"
  if forbidden_in "$work/unit.ptx" | grep .; then echo "^ the arithmetic forbids these" && exit 1; fi
  "$toolkit/ptxas" -v -arch=sm_90 "$work/unit.ptx" -o "$work/unit.cubin" 2>>"$work/usage"
  if grep -q multiply_tiles "$work/unit.ptx"; then mv "$work/unit.cubin" "$work/product.cubin"; fi
done <"$work/commands"

if grep -B 1 -E ' [1-9][0-9]* bytes spill' "$work/usage"; then echo "^ these spill registers" && exit 1; fi

# The search must find a contraction that is there.
echo '__global__ void planted(float* x) { x[0] = x[1] * x[2] + x[3]; }' >"$work/planted.cu"
"$toolkit/nvcc" -arch=sm_90 -ptx "$work/planted.cu" -o "$work/planted.ptx"
forbidden_in "$work/planted.ptx" | grep -q fma

nvdisasm=$(find "$toolkit" "$tools" -name nvdisasm 2>/dev/null | head -n 1) || true
[[ -n $nvdisasm ]] || { echo "the rest needs nvdisasm, which ./dev viewers installs" && exit 77; }

# A product's main loop is the shortest one that has a barrier and multiplies. The large tiles' has
# the most multiply-adds.
"$nvdisasm" --print-code "$work/product.cubin" | awk '
  /^\.text\./ { kernel = $1 }
  /^\.L_x_[0-9]+:/ { label = $1; all_at[label] = all; fmas_at[label] = fmas; barriers_at[label] = barriers }
  /^[ \t]+\/\*[0-9a-f]+\*\// { ++all; fmas += / FFMA /; barriers += / BAR\./ }
  / BRA / && kernel ~ /multiply_tiles/ && match($0, /\.L_x_[0-9]+/) {
    label = substr($0, RSTART, RLENGTH) ":"
    if (!(label in all_at) || barriers == barriers_at[label] || fmas == fmas_at[label]) next
    if (kernel in loop && loop[kernel] < all - all_at[label]) next
    loop[kernel] = all - all_at[label]
    useful[kernel] = fmas - fmas_at[label]
  }
  END {
    for (kernel in loop) if (useful[kernel] > most) { most = useful[kernel]; whole = loop[kernel] }
    print most " of the " whole " instructions in the main loop of the large product are multiply-adds"
    exit !(most > 0 && 5 * most >= 4 * whole)
  }'
