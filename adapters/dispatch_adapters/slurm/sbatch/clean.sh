#!/bin/sh
# Removes the scratch folder in which one rank staged files for a bucket. It runs on the rank's node, after the rank.

id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
name=$id.${SLURM_RESTART_COUNT:-0}.${SLURM_ARRAY_TASK_ID:-${SLURM_PROCID:-0}}
{ IFS= read -r scratch <"${0%/*}/$name.scratch"; } 2>/dev/null
case $scratch in /*/"dispatch-$name".??????) rm -rf "$scratch" 2>/dev/null ;; esac
exit 0
