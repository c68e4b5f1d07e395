# The batch script, which is submitted with notes.sh in front of it. It is the same for every job, so sbatch cannot
# read a user's text as a directive.
# Arguments: LAUNCHER (srun or none), SECONDS to wait for the operator, and the SHELL that runs rank.sh.

launcher=$1 wait_seconds=$2
shift 2
id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
run=${SLURM_RESTART_COUNT:-0}
unset SLURM_TIME_FORMAT
[ -f rank.sh ] || { echo "This node does not see the job's folder." >&2 && exit 1; }
# Slurm keeps writing to the file after it is renamed, so each run's messages get a file of their own.
mv "$id.slurm" "$id.$run.slurm"

refuse() {
    echo "Not run: $2" >&2
    note "$run" end "$1"
    exit 1
}

# rules_allow RUN: whether the ends of runs 0 to RUN all fall under a rule with budget left.
# Each line of `rules` is CAUSE CODE RULE BUDGET. The rule is - where the backend is not its enforcer.
rules_allow() {
    seq 0 "$1" | while read -r one; do cat "notes/$id.$one.end" || echo missing; done | awk '
        FILENAME == "rules" { rule[$1, $2] = $3; left[$3] = $4; next }
        {
            key = (($5, $6) in rule) ? $5 SUBSEP $6 : $5 SUBSEP "*"
            if (!(key in rule) || left[rule[key]]-- < 1) exit 1
        }' rules -
}

squeue_field() { squeue --noheader --jobs="$id" --Format="$1:0" 2>/dev/null; }

for earlier in $(seq 0 $((run - 1))); do note_requeue "$earlier"; done
[ "$run" -eq 0 ] || rules_allow $((run - 1)) || refuse unknown "Slurm requeued the job, and no rule with budget allows that."

# Anyone who can lift a hold can start this script, but only the operator knows whether the job was chosen.
deadline=$(($(date +%s) + wait_seconds))
until noted 0 opened || noted 0 stopped; do
    [ "$(date +%s)" -lt "$deadline" ] || refuse launch-failed "its hold was lifted, but not by the operator."
    sleep 0.5
    # Listing the folder makes a network file system refresh its cache of it.
    ls notes >/dev/null
done
noted 0 stopped && refuse unknown "the operator has stopped the job."
note "$run" start "$SLURM_JOB_NODELIST" || refuse launch-failed "run $run has started before, or cannot be noted."

if [ -n "${SLURM_ARRAY_TASK_ID-}" ]; then
    leader=$SLURMD_NODENAME
else
    leader=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
fi
set -- "$@" "$PWD/rank.sh" "$PWD" "$id" "$run" "${leader:-$SLURMD_NODENAME}"

# Slurm signals srun's ranks itself. This script must keep running, so that they get their grace period.
signalled=
if [ "$launcher" = srun ]; then
    trap 'signalled=yes interrupted=yes' TERM
    trap 'interrupted=yes' USR1 USR2 HUP INT
    srun --export=ALL --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} --kill-on-bad-exit=1 --wait=0 "$@" &
else
    trap 'signalled=yes interrupted=yes; kill -s TERM "$child"' TERM
    for signal in USR1 USR2 HUP; do trap "interrupted=yes; kill -s $signal \"\$child\"" "$signal"; done
    "$@" &
fi
child=$!
while interrupted= && { wait "$child"; status=$?; [ "$interrupted" ]; }; do :; done

# shellcheck disable=SC2046
set -- $(cause_from_log "$run")
if [ $# -eq 0 ] || [ "$1" = non-zero-exit ] || [ "$1" = unknown ]; then
    grep -qs 'CANCELLED AT' "$id.$run.slurm" && cancelled=yes || cancelled=$signalled
    # In its grace time a preempted job is only sent TERM, with no reason given.
    if [ "$cancelled" ] && squeue_field PreemptTime | grep -q '[0-9]'; then
        set -- preempted
    elif [ "${1-}" = non-zero-exit ]; then
        [ "$2" != - ] || set -- "$1" "$status" "${3--}" "${4--}"
    elif [ "$cancelled" ] || [ $# -gt 0 ]; then
        set -- unknown
    elif [ "$status" -eq 0 ]; then
        set -- none 0
    elif [ "$launcher" = srun ]; then
        # No rank failed, so srun itself did.
        set -- launch-failed
    else
        set -- non-zero-exit "$status"
    fi
fi

# If someone else has noted an end, this run was declared lost, and must not requeue the run that replaced it.
note "$run" end "$@" || exit 1
[ "$1" = none ] && exit 0
if rules_allow "$run" && ! noted 0 stopped && [ "$(squeue_field State)" = RUNNING ] && [ "$(squeue_field RestartCnt)" = "$run" ]; then
    scontrol requeue "$id"
fi
exit $((status ? status : 1))
