#!/bin/bash
# Start a simulation, and cancel it as soon as one of its outputs meets a condition:
#
#   bash stop_job.sh diags/openPMD/monitor.bp4 'survival < 0.9' srun impactx deck.in
#
# Exit status: 4 if an output meets the condition, even the last one; 1 if the simulation was
# cancelled because `watch` failed, or by a signal; 2 for wrong usage; else the simulation's own if
# it fails. Otherwise 0 if every output was judged, 3 if only some were, and 1 if none was.
#
# WATCH_OPTIONS   more options for `watch`, such as "--species bunch --every 100"
# WATCH_LOG       the file for the table of `watch`; by default watch.log
# GRACE           the seconds between SIGTERM and SIGKILL; by default 30
# KEEP_UNWATCHED  if it is 1, the simulation goes on when `watch` fails; not for an SST stream,
#                 whose writer would wait for a reader for ever
set -uo pipefail
(($# >= 3)) || { echo "usage: $0 SERIES CONDITION COMMAND..." >&2; exit 2; }
series=$1 condition=$2 grace=${GRACE:-30}
shift 2
[[ $grace =~ ^[0-9]+$ ]] || { echo "GRACE is a whole number of seconds." >&2; exit 2; }
series_exists() {
    [[ -e $series ]] || compgen -G "$(sed -E 's/%[0-9]*T/[0-9]*/' <<<"$series")" >/dev/null
}
if series_exists; then
    echo "$series exists, and would be judged in place of the new run's. Move it away." >&2
    exit 2
fi
read -ra options <<<"${WATCH_OPTIONS:-}"

is_alive() { kill -0 -- "$1" 2>/dev/null; }

start_watch() {
    # A writer may close its series after each output, so only the end of its process is the end.
    openpmd-stream watch "$series" --stop-if "$condition" --until-timeout --pid "$run" \
        ${options[@]+"${options[@]}"} >"${WATCH_LOG:-watch.log}" &
    watch=$!
}

end_watch() {
    kill -KILL "$watch"  # it holds nothing, and after SIGTERM it would report an interruption
    wait "$watch"
} 2>/dev/null

cancel_run() {
    kill -TERM -- "-$run"
    local deadline=$((SECONDS + grace))
    while is_alive "-$run" && ((SECONDS <= deadline)); do sleep 0.02; done
    kill -KILL -- "-$run"
    wait "$run"
} 2>/dev/null

set -m  # a process group of its own, so that cancelling also reaches what a wrapper has started
"$@" </dev/null &
run=$!
set +m
start_watch
trap 'end_watch; cancel_run; echo "The job was interrupted." >&2; exit 1' INT TERM HUP

reminder=$((SECONDS + 300))
while is_alive "$run" && is_alive "$watch"; do
    sleep 0.02
    if ((reminder && SECONDS > reminder)); then
        reminder=0
        series_exists || echo "Warning: $series has not appeared in 5 minutes. Check its path." >&2
    fi
done

wait "$watch"  # if the run has ended, it first judges all that is on disk
verdict=$?

if is_alive "$run"; then
    if ((verdict == 4)); then
        cancel_run
        echo "The run was cancelled." >&2
        exit 4
    fi
    # 0 and 3 are no failure: a stream was closed, or a --timeout in WATCH_OPTIONS has passed.
    if ((verdict != 0 && verdict != 3)) && [[ ${KEEP_UNWATCHED:-} != 1 || $series == *.sst ]]; then
        cancel_run
        echo "The run was cancelled, because watch has failed with status $verdict." >&2
        exit 1
    fi
    echo "watch has ended with status $verdict. The run goes on unwatched." >&2
    wait "$run"
    status=$?
    if [[ $series != *.sst ]]; then  # a stream leaves nothing on disk
        start_watch
        wait "$watch"
        verdict=$?
    fi
else
    wait "$run"
    status=$?
fi

if ((verdict == 4)); then
    echo "The run had ended by itself, with status $status." >&2
    exit 4
fi
((verdict == 0)) || echo "The run has ended with status $status, and is not fully judged." >&2
((status == 0)) || exit "$status"
((verdict == 0 || verdict == 3)) || exit 1
exit "$verdict"
