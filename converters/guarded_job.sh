#!/bin/bash
# Start a simulation, and stop it after its first output if that is BP5 group-based and the run
# plans more steps than the limit (100, or MAX_STEPS):
#
#   bash guarded_job.sh diags/openPMD/monitor.bp 10000 srun impactx deck.in
#
# Exit status: 1 if the limit has stopped the run; 2 for wrong usage; else the simulation's own.
set -uo pipefail
(($# >= 3)) || { echo "usage: $0 SERIES PLANNED_STEPS COMMAND..." >&2; exit 2; }
series=$1 planned=$2 limit=${MAX_STEPS:-100}
shift 2
if [[ ! $planned =~ ^[0-9]+$ || ! $limit =~ ^[0-9]+$ ]]; then
    echo "PLANNED_STEPS and MAX_STEPS are whole numbers, such as 10000." >&2
    exit 2
fi
if [[ -e $series ]]; then
    echo "$series exists, and would be judged in place of the new run's. Move it away." >&2
    exit 2
fi

set -m  # a process group of its own, so that stopping also reaches what a wrapper has started
"$@" </dev/null &
run=$!
set +m
stop_run() { kill -- "-$run" 2>/dev/null; }
trap stop_run INT TERM HUP
check=(openpmd-stream check "$series" --planned-steps "$planned" --max-steps "$limit")

# Only the limit stops the run. The check also fails for damage, and for a series that has only
# just begun. So its JSON decides, as soon as that tells the kind of series.
verdict=
is_exceeded() { [[ $verdict == *'"exceeded": true'* ]]; }
look() {
    verdict=$("${check[@]}" --json "$@" 2>/dev/null)
    [[ $verdict == *'"encoding": "'* || $verdict == *'"format": "hdf5"'* ]]
}

is_checked=0 reminder=$((SECONDS + 300))
while ((!is_checked)) && kill -0 "$run" 2>/dev/null; do
    if look --wait --timeout 2; then is_checked=1; else sleep 1; fi
    if ((!is_checked && reminder && SECONDS > reminder)); then
        reminder=0
        echo "Warning: $series has had no output in 5 minutes. Check its path." >&2
    fi
done
if is_exceeded && stop_run; then
    wait "$run"
    "${check[@]}" >&2
    echo "The run was stopped." >&2
    exit 1
fi
wait "$run"
status=$?
if ((!is_checked)) && ! look; then
    "${check[@]}" >&2
    echo "Warning: $series never appeared, or has no output, so nothing was checked." \
        "Check its path." >&2
elif is_exceeded; then
    "${check[@]}" >&2
    echo "Warning: the run had ended before it could be stopped." >&2
fi
exit "$status"
