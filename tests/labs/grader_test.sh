#!/usr/bin/env bash
# A lab's grader passes the solution, prints for the starter what the lab's page shows, and says the
# right thing about each wrong attempt. LAB.cc in this folder lists those as "// NAME: PHRASE".
# A phrase that ends in $ must end the message.
#
#   grader_test.sh PROGRAMS LAB
set -euo pipefail
programs=$1 lab=$2
here=$(dirname "$0")

fail() {
  printf '%s\n' "$@"
  exit 1
}

result=$("$programs/grade_solutions" "$lab" --json) || fail "the solution fails:" "$result"
jq -e '.passed and .score == (.checks | length)' <<<"$result"

result=$("$programs/grade_starters" "$lab") && fail "the starter passes"
sed -n '/^\$ \.\/dev lab [0-9]$/,/^```/p' "$here/../../examples/labs/$lab/README.md" | sed '1d; $d' |
  diff - <(echo "$result") || fail "the page does not show what the starter gets"

attempts=$(sed -nE 's|^// ([a-z_0-9]+): |\1 |p' "$here/$lab.cc")
while read -r attempt phrase; do
  result=$(ATTEMPT=$attempt "$programs/grade_attempts" "$lab" --json </dev/null) && fail "$attempt passes"
  jq -e --arg phrase "$phrase" '(.passed | not) and any(.checks[].message + "$"; contains($phrase))' \
    <<<"$result" >/dev/null || fail "for $attempt, the grader should say '$phrase':" "$result"
  echo "$attempt: $(jq -r '[.checks[].message | select(. != "")][0]' <<<"$result")"
done <<<"$attempts"
