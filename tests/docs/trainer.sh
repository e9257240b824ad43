#!/usr/bin/env bash
# `trainer` for the manual's commands. Some of them train for minutes. So wherever the page does not
# show the output, a command that trains gets `--steps 3`, unless it has a --steps of its own.
shorter=()
keeps_its_flags=' --(steps|predict|evaluate|prompt|generate|help|version)[ =]'
if [[ -n ${MANUAL_SHORTENS_TRAINING:-} && ! " $* " =~ $keeps_its_flags ]]; then
  shorter=(--steps 3)
fi
exec "$(dirname "$0")/../real-bin/trainer" "${shorter[@]}" "$@"
