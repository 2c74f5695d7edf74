#!/bin/bash
# Start a simulation, and stop it after its first output if that is BP5 group-based and the run
# plans more steps than the limit (100, or MAX_STEPS):
#
#   bash guarded_job.sh diags/openPMD/monitor.bp 10000 srun impactx deck.in
set -uo pipefail
(($# >= 3)) || { echo "usage: $0 SERIES PLANNED_STEPS COMMAND..." >&2; exit 2; }
series=$1 planned=$2
shift 2
if [[ -e $series ]]; then
    echo "$series exists, and would be judged in place of the new run's. Move it away." >&2
    exit 2
fi

"$@" &
run=$!
trap 'kill "$run" 2>/dev/null' INT TERM
check=(openpmd-stream check "$series" --planned-steps "$planned" --max-steps "${MAX_STEPS:-100}")

# Only the verdict stops the run. While there is no output yet, the check prints no JSON.
# Its exit status also tells of damage, which is no reason to stop the run.
verdict=
while [[ -z $verdict ]] && kill -0 "$run" 2>/dev/null; do
    verdict=$("${check[@]}" --wait --timeout 5 --json 2>/dev/null) || [[ -n $verdict ]] || sleep 1
done
if [[ $verdict == *'"exceeded": true'* ]] && kill "$run" 2>/dev/null; then
    wait "$run"
    "${check[@]}" >&2
    echo "The run was stopped." >&2
    exit 1
fi
wait "$run"
