# Steps that may run side by side. Each line of output starts with its step's name.

LOGS=$(mktemp -d)
trap 'rm -rf "$LOGS"' EXIT
SLOWEST_FILES=25
FAILURE_LINES=200

# The time that the machine's cores have worked, in seconds.
cpu_seconds() { awk -v hz="$(getconf CLK_TCK)" 'NR == 1 { print int(($2 + $3 + $4 + $7 + $8) / hz) }' /proc/stat; }
CPU_AT_START=$(cpu_seconds)

# step NAME COMMAND..
step() {
  local name=$1 log=$LOGS/$1.log started=$SECONDS cpu status=0 result=passed
  shift
  cpu=$(cpu_seconds)
  echo "==> $name: $*"
  : >"$log"
  # To a file, since a process that is left behind would hold a pipe open. In the background, Ctrl-C would be ignored.
  env --default-signal=INT "$@" >>"$log" 2>&1 &
  tail -n +1 -s 0.2 --pid=$! -f "$log" | sed -u "s/^/[$name] /"
  wait $! || { status=$? result=FAILED; }
  printf '%-10s %s  from %4d s, took %4d s, in which the machine used %4d s of CPU\n' \
    "$name" "$result" "$started" $((SECONDS - started)) $(($(cpu_seconds) - cpu)) >"$LOGS/$name.result"
  echo "<== $(<"$LOGS/$name.result")"
  return "$status"
}

have_passed() {
  local name
  for name; do grep -qs "^$name *passed " "$LOGS/$name.result" || return 1; done
}

slowest_files() {
  sed -En 's/\x1b\[[0-9;]*m//g; s/.* (test\/\S+\.test\.ts) \(.*\) ([0-9]+)[0-9]{3} ?ms$/\2 s  \1/p' "$LOGS"/*.log |
    sort -rn | sed -n "1,${SLOWEST_FILES}p"
}

# conclude STEP..: prints the times and what failed, and exits. Only if these steps have passed is it with 0.
conclude() {
  local file name
  printf '\nThe slowest files:\n%s\n' "$(slowest_files)"
  for file in "$LOGS"/*.result; do
    name=$(basename "$file" .result)
    have_passed "$name" || printf '\nThe end of %s, which failed:\n%s\n' "$name" "$(tail -n "$FAILURE_LINES" "$LOGS/$name.log")"
  done
  echo
  sort -nk4 "$LOGS"/*.result
  echo "In all: $SECONDS s, and $(($(cpu_seconds) - CPU_AT_START)) s of CPU on $(nproc) cores."
  have_passed "$@" || exit 1
  exit 0
}
