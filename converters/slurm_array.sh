#!/bin/bash
# Convert with a job array. Each task takes one shard, and all share the destination:
#
#   sbatch --array=0-15 slurm_array.sh SOURCE 'out/monitor_%06T.bp5' [more options for convert]
#
# Submit it again to finish what a time limit cut off. Then run `openpmd-stream verify SOURCE DEST`.
# A task's exit status covers only its shard. To delete the source, use
#
#   openpmd-stream verify SOURCE DEST && rm -r SOURCE
#
#SBATCH --job-name=openpmd-convert
#SBATCH --array=0-15
#SBATCH --cpus-per-task=2
#SBATCH --mem=2G
#SBATCH --time=02:00:00
set -euo pipefail
(($# >= 2)) || { echo "usage: sbatch $0 SOURCE DEST [OPTIONS]" >&2; exit 2; }

# To repeat only some tasks of an array, set SHARDS to its full size.
exec openpmd-stream convert "$@" --resume --workers "${SLURM_CPUS_PER_TASK:-1}" \
    --shard "${SLURM_ARRAY_TASK_ID:?submit this as a job array}/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}"
