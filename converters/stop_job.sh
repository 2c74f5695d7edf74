#!/bin/bash
# Start a simulation, and cancel it as soon as one of its outputs meets a condition:
#
#   bash stop_job.sh diags/openPMD/monitor.bp4 'survival < 0.9' srun impactx deck.in
#
# Exit status: the simulation's own if it ends by itself; 4 if the condition has cancelled it;
# 1 if it was cancelled because `watch` failed, or by a signal; 2 for wrong usage.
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

# Without a timeout, --until-timeout never ends: it is this script that knows when the run is over.
openpmd-stream watch "$series" --stop-if "$condition" --until-timeout ${options[@]+"${options[@]}"} \
    >"${WATCH_LOG:-watch.log}" &
watch=$!
set -m  # a process group of its own, so that cancelling also reaches what a wrapper has started
"$@" </dev/null &
run=$!
set +m
trap 'end_watch; cancel_run; echo "The job was interrupted." >&2; exit 1' INT TERM HUP

reminder=$((SECONDS + 300))
while is_alive "$run" && is_alive "$watch"; do
    sleep 0.02
    if ((reminder && SECONDS > reminder)); then
        reminder=0
        series_exists || echo "Warning: $series has not appeared in 5 minutes. Check its path." >&2
    fi
done

if ! is_alive "$run"; then
    end_watch
    (($? == 4)) && exit 4  # the condition was met just before the run ended
    # A stream's file goes when its writer closes.
    series_exists || [[ $series == *.sst ]] ||
        echo "Warning: $series never appeared, so nothing was judged. Check its path." >&2
    wait "$run"
    exit
fi
wait "$watch"
verdict=$?
if ((verdict == 4)); then
    cancel_run
    echo "The run was cancelled." >&2
    exit 4
fi
# 0 and 3 are no failure: a stream was closed, or a --timeout in WATCH_OPTIONS has passed.
if ((verdict == 0 || verdict == 3)) || [[ ${KEEP_UNWATCHED:-} == 1 && $series != *.sst ]]; then
    echo "watch has ended with status $verdict. The run goes on unwatched." >&2
    wait "$run"
    exit
fi
cancel_run
echo "The run was cancelled, because watch has failed with status $verdict." >&2
exit 1
