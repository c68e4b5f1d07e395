#!/bin/sh
# Comes before the real scontrol on the PATH of a job that Slurm may not requeue. Scripts rarely check whether
# `scontrol requeue` worked before they exit with 0, so this records that the job asked for it.

id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
verb=
for word; do
    case $verb,$word, in
    ,-*) ;;
    ,*) verb=$word ;;
    [Rr][Ee][Qq]*[,=]"$id",* | [Rr][Ee][Qq]*[,=]"$SLURM_JOB_ID",* | [Rr][Ee][Qq]*[,=]"${id%_*}",*)
        echo requeued >>"${0%/*}/../$id.${SLURM_RESTART_COUNT:-0}.unfinished"
        ;;
    esac
done
PATH=$(printf %s "$PATH" | tr : '\n' | grep -vxF -- "${0%/*}" | paste -sd :)
exec scontrol "$@"
