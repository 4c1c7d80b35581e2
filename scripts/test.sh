#!/bin/sh
# Usage: npm test [rust | node | gateway | package]...
# Installs and builds what the tests need, and runs them. A suite that fails does not stop the next.
# AEGIS_PREBUILT=1 tests the binary that is already in the checkout.
set -eu
. "$(dirname "$0")/env.sh"
cd "$root"

[ $# -gt 0 ] || set -- rust node gateway package
list_tests() { find "$@" -name '*.test.js' | sort; }
# Node's default runs one file at a time on two cores. The extra file uses the CPU while another waits for a timer.
test_command="node --test --test-reporter=spec --test-concurrency=$(node -p 'os.availableParallelism() + 1')"

if [ "$*" != rust ]; then
  sh scripts/build.sh
  # Loading this module installs the witness. Test files would race to do that, and with-host.sh leaves them no network.
  node __test__/log/witness.js
fi

failed_suites=
for suite; do
  printf '\n== %s tests\n' "$suite"
  # shellcheck disable=SC2046,SC2086 # No test path contains a space.
  case $suite in
  rust) cargo test --locked --workspace --no-fail-fast ;;
  node) $test_command $(list_tests __test__ | grep -Ev '^__test__/(gateway|package)/') ;;
  gateway | package) sh scripts/with-host.sh $test_command $(list_tests "__test__/$suite") ;;
  *) echo "unknown suite $suite: use rust, node, gateway or package" >&2 && exit 2 ;;
  esac || failed_suites="$failed_suites $suite"
done

[ -z "$failed_suites" ] || { echo "Failed suites:$failed_suites" >&2 && exit 1; }
