#!/usr/bin/env bash
# Run this in the folder that the jobs need, which is copied to each machine. It rents them with
# SkyPilot, runs the jobs in the plan's order, and gives each machine back after its last job.
# Run again in the same folder, it goes on from the jobs that have succeeded.
set -u
here=$(cd "$(dirname "$0")" && pwd) workdir=$(pwd -P)
state=$here/state logs=$here/logs
mkdir -p -m 700 "$state" "$logs" || exit 2

# The first working folder has these two, and each other one a folder within them. 0.1 did not
# record where its jobs ran: that is taken to be the folder that holds the export.
tag=$(cksum <<<"$workdir" | cut -d " " -f 1)
if [ ! -e "$state/workdir" ]; then
  if [ -z "$(ls "$state")" ] || [ . -ef "$here/.." ] || [ . -ef "$here" ]; then
    (set -o noclobber && printf "%s\n" "$workdir" >"$state/workdir")
  fi
fi
if [ "$(cat "$state/workdir" 2>/dev/null)" != "$workdir" ]; then
  state=$state/workdir-$tag logs=$logs/workdir-$tag
  mkdir -p "$state" "$logs" || exit 2
fi

if ! ln -s $$ "$state/lock" 2>/dev/null; then
  kill -0 "$(readlink "$state/lock")" 2>/dev/null && { echo "another run is using $here" >&2; exit 2; }
  ln -sfn $$ "$state/lock"
fi
trap 'rm -f "$state/lock"' EXIT
rm -f "$state"/*.ended "$state/failed"
trap 'touch "$state/failed"; trap "" INT TERM; kill $(jobs -p) 2>/dev/null; wait; exit 130' INT TERM

await() {
  for mark in "$@"; do
    until [ -e "$state/$mark.ended" ]; do sleep "${WINGRAD_POLL:-2}"; done
  done
}

# lease CLUSTER TASK_FILE CLUSTERS_THAT_HOLD_ITS_QUOTA...
lease() {
  name=$1 cluster=$1-$tag task=$here/$2 machine=none
  trap give_back EXIT
  trap 'exit 130' TERM
  await "${@:3}"
}

# pause SECONDS JOBS_THAT_THE_FIRST_NEEDS JOB_THAT_ENDS_THE_PAUSE
pause() {
  await $2
  local end=$((SECONDS + $1))
  until [ $SECONDS -ge $end ] || [ -e "$state/$3.ended" ]; do sleep "${WINGRAD_POLL:-2}"; done
}

give_back() {
  kill $(jobs -p) 2>/dev/null
  if [ $machine != none ] && ! sky down --yes "$cluster"; then
    echo "$cluster may still be billed; run: sky down $cluster" | tee -a "$state/failed" >&2
  fi
  touch "$state/$name.ended"
}

# job KEY NAME GPUS JOBS_THAT_IT_NEEDS JOBS_THAT_IT_FOLLOWS
job() {
  await $4 $5
  [ -e "$state/$1.done" ] && { finish "$1" "$2"; return; }
  for needed in $4; do
    [ -e "$state/$needed.done" ] || { finish "$1" "$2" "skipped, as a job that it needs is not done"; return; }
  done
  # Another plan's task file would run nothing, and succeed.
  grep -qF "$1" "$task" || { finish "$1" "$2" "$task lacks this job; export again"; return; }
  if [ $machine = none ]; then
    machine=refused
    # In the background, as a shell hears no signal while it waits for a command.
    sky launch --yes --cluster "$cluster" --workdir . "$task" &
    wait $! && machine=up
  fi
  attempt "$@" &
}

attempt() {
  # What an earlier command of this name has made is about to be replaced.
  [ -e "$state/$2.key" ] && rm -f "$state/$(cat "$state/$2.key").done"
  echo "$1" >"$state/$2.key"
  for ((try = 0; try <= retries; try++)); do
    [ $machine = up ] || break
    if sky exec "$cluster" "$task" --instance-type none --gpus "$3" \
      --env "WINGRAD_ATTEMPT=$((try + 1))" --env "WINGRAD_STEP=$1" >>"$logs/$2.log" 2>&1; then
      touch "$state/$1.done"
      break
    fi
  done
  [ $machine = up ] && cause="failed; see $logs/$2.log" || cause="no machine came"
  finish "$1" "$2" "$cause"
}

# finish KEY NAME WHY_IT_MAY_NOT_BE_DONE
finish() {
  if [ -e "$state/$1.done" ]; then echo "$2: done"; else echo "$2: $3" | tee -a "$state/failed"; fi
  touch "$state/$1.ended"
}

# LEASES
wait
[ ! -e "$state/failed" ]
