#!/usr/bin/env bash
# `./dev` for the manual's commands. It runs the real script on the existing build, with stand-ins
# for the tools that install and compile. So `./dev run FLAGS` really trains. A test cannot run all
# the tests, itself included, so `./dev test FLAGS` only checks that its flags select some.
set -euo pipefail

case ${1:-help} in
  build | faults | help | lab | run | test) ;;
  *)
    echo "./dev $1 downloads, or takes too long for a page. Mark its block: see check_pages.py" >&2
    exit 2
    ;;
esac

cmake() { :; }
dpkg-query() { echo installed; }
ctest() { command ctest --show-only "$@" | grep '^Total Tests: [1-9]'; }
export -f cmake dpkg-query ctest

LOCKSTEP_BUILD_DIR=$(dirname "$0")/build exec "$(dirname "$(realpath "$0")")/../../dev" "$@"
