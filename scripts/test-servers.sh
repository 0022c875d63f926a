#!/usr/bin/env bash
# Runs the tests that depend on a server's release against each Redis or Valkey in SERVERS, and each
# memcached program in MEMCACHED. It prints one line for each, and keeps the tests' output in bin/servers.
# Usage: make test-servers [SERVERS='redis6 ...'] [MEMCACHED='PATH ...'] [SAMPLE=1] [ARGS='go test flags']
set -euo pipefail
cd "$(dirname "$0")/.."

logs=bin/servers
flags=(-race -vet=off -count=1 -timeout 30m -v)
moves=(./ha/move ./internal/keyspace ./integration/moves)
redis_packages=("${moves[@]}" ./integration/failover ./integration/replication ./integration/redis)
memcached_packages=("${moves[@]}" ./integration/memcached)
failed=0

if [[ -n ${SAMPLE:-} ]]; then
  sample=(
    TestRedisCopiesEveryType TestMovesKeepEveryKeyAndMatchTheirPlans
    TestPlannedFailoverIsInvisible TestRestartedPrimaryNeverEmptiesItsReplica
    TestSameRepliesAsALoneRedis TestSubscribersDoNotSeeAMove
    TestMemcachedKeepsFlagsAndDeadlines TestSameRepliesAsALoneServer
  )
  flags+=(-run "^($(IFS='|' && echo "${sample[*]}"))\$")
  redis_packages=(./ha/move ./internal/keyspace ./integration/failover ./integration/redis)
fi
flags+=("$@")

# check NAME VERSION VARIABLE=PROGRAM SKIP PACKAGE... tests one server. SKIP matches the other protocol's tests.
check() {
  local name=$1 version=$2 setting=$3 skip=$4 log=$logs/$1.log start=$SECONDS result=ok
  shift 4
  env "$setting" go test -skip "Simulat|$skip" "${flags[@]}" "$@" >"$log" 2>&1 || result=FAILED
  printf '%-11s %-7s %s: %d passed, %d failed, %d do not apply, in %d s; see %s\n' "$name" "$version" $result \
    "$(count PASS "$log")" "$(count FAIL "$log")" "$(count SKIP "$log")" $((SECONDS - start)) "$log"
  if [[ $result == FAILED ]]; then
    failed=1
    # A CI job keeps no files.
    if [[ -n ${CI:-} ]]; then grep -Ev '^ *(=== |--- PASS)' "$log" >&2; fi
  fi
}

count() { grep -c -- "^--- $1" "$2" || true; }

mkdir -p $logs
for name in ${SERVERS:-}; do
  variable=RINGPROXY_TEST_$(tr '[:lower:]' '[:upper:]' <<<"$name")
  if ! scripts/install-deps.sh "$name" >"$logs/$name.log" 2>&1; then
    if [[ $name == valkey8 ]]; then # not every mirror of conda-forge has it
      printf '%-19s not run: it could not be installed, so set %s to such a program; see %s\n' "$name" "$variable" "$logs/$name.log"
    else
      printf '%-19s FAILED: it is unknown, or could not be installed; see %s\n' "$name" "$logs/$name.log"
      failed=1
    fi
    continue
  fi
  program=${!variable:-$PWD/.tools/bin/$name}
  check "$name" "$("$program" --version | sed 's/.* v=\([^ ]*\).*/\1/')" "RINGPROXY_TEST_REDIS=$program" \
    'Memcached|.*/^memcached' "${redis_packages[@]}"
done

number=0
for program in ${MEMCACHED:-}; do
  number=$((number + 1))
  if ! path=$(command -v "$program"); then
    printf '%-19s FAILED: there is no program %s\n' "memcached-$number" "$program"
    failed=1
    continue
  fi
  if [[ $path != /* ]]; then path=$PWD/$path; fi # each package's tests run in its own folder
  check "memcached-$number" "$("$path" -V | cut -d ' ' -f 2)" "RINGPROXY_TEST_MEMCACHED=$path" \
    'Redis|.*/^redis' "${memcached_packages[@]}"
done
exit $failed
