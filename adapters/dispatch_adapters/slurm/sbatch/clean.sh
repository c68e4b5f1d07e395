#!/bin/sh
# Removes the scratch folder in which files were staged for a bucket. It runs on each rank's node, after the rank.

run=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}.${SLURM_RESTART_COUNT:-0}
rank=${SLURM_ARRAY_TASK_ID:-${SLURM_PROCID:-0}}
exec 2>/dev/null
IFS= read -r scratch <"${0%/*}/$run.$rank.scratch"
# If nodes share the folder, the last rank to end removes it.
case $scratch in /*"dispatch-$run.scratch") rmdir "$scratch/ranks/$rank" "$scratch/ranks" && rm -rf "$scratch" ;; esac
exit 0
