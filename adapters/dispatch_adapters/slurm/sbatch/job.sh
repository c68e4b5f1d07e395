# The batch script, which is submitted with notes.sh and warning.sh in front of it. It is the same for every job, so
# sbatch cannot read a user's text as a directive.
# Arguments: LAUNCHER (srun or none), SECONDS to wait for the operator, the number of the WARNING signal (or 0), the PART
# of the job that gets it (script or steps), and the SHELL that runs rank.sh.

launcher=$1 wait_seconds=$2 warning=$3 warned_part=$4 warned_early=
shift 4
trap warned_early=yes WINCH
id=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
run=${SLURM_RESTART_COUNT:-0}
unfinished=$id.$run.unfinished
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

# ask COMMAND...: puts a question to the controller, which may be busy.
ask() {
    for pause in 1 2 4 8; do
        "$@" 2>/dev/null && return
        [ $? != 127 ] || return 127
        sleep "$pause"
    done
    "$@"
}

running_steps() { ask squeue --steps --noheader --jobs="$id" --format=%i | grep -E "^$id\.[0-9]+$"; }

# When a rank fails, srun stops the others once, and a node that has not started its rank yet drops the request.
# So it is repeated, after the time in which those that got it are killed. 991 is the signal that srun sends: TERM, then
# KILL after KillWait. A plain KILL would make srun give up on a rank that is slow to die, which reads as a lost node.
# shellcheck disable=SC2086
stop_late_ranks() {
    trap '' USR1 USR2 HUP
    kill_wait= pause=2
    while sleep "$pause" && kill -0 "$child"; do
        if [ "$kill_wait" ]; then
            steps=$(running_steps) && scancel --signal=991 $steps
        elif grep -Eq "$rank_failed" "$id.$run.slurm"; then
            kill_wait=$(ask scontrol show config | awk '$1 == "KillWait" { print $3 }')
            pause=$((kill_wait + 5))
        fi
    done
}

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
signalled= sent_term= began=$(date +%s)
if [ "$launcher" = srun ]; then
    trap 'signalled=yes interrupted=yes' TERM
    trap 'interrupted=yes' USR1 USR2 HUP INT
    # Slurm runs a task epilog on each rank's node even if the job was cancelled, and gives it a few seconds.
    [ -x clean.sh ] && epilog=$PWD/clean.sh || epilog=
    srun ${epilog:+"--task-epilog=$epilog"} --export=ALL --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
        ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} --kill-on-bad-exit=1 --wait=0 "$@" &
else
    [ ! -x clean.sh ] || trap 'timeout -s KILL 5 "$PWD/clean.sh" || :' EXIT
    for signal in TERM INT QUIT; do trap "signalled=yes interrupted=yes; kill -s $signal \"\$child\"" "$signal"; done
    for signal in USR1 USR2 HUP; do trap "interrupted=yes; kill -s $signal \"\$child\"" "$signal"; done
    # A shell makes its background commands ignore INT and QUIT, and a script cannot trap what it was started ignoring.
    # The trap undoes that in bash. dash needs env, of coreutils 8.31 or later.
    ! env --default-signal=INT true 2>/dev/null || set -- env --default-signal=INT,QUIT "$@"
    (trap - INT QUIT && exec "$@") &
fi
child=$! stopper=
if [ "$launcher" = srun ] && [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    stop_late_ranks >/dev/null 2>&1 &
    stopper=$!
fi
if [ "$warning" != 0 ]; then
    trap warn WINCH
    # A person may give the warning too, with scancel --batch. Slurm itself sends these others, for other reasons.
    case $(kill -l "$warning") in TERM | KILL | STOP | TSTP | CONT | CHLD) ;; *) trap warn "$warning" ;; esac
    [ -z "$warned_early" ] || warn
fi
while interrupted= && { wait "$child"; status=$?; [ "$interrupted" ] && [ "$status" -gt 128 ]; }; do :; done
trap '' TERM INT QUIT USR1 USR2 HUP WINCH
[ -z "$stopper" ] || kill "$stopper" 2>/dev/null
export SLURM_TIME_FORMAT=%s

# A job that requeues itself can exit before Slurm's message gets here, so the controller is asked.
answer=$(ask squeue --noheader --states=all --jobs="$id" --Format=RestartCnt:12,PreemptTime:24) || answer=
# shellcheck disable=SC2086
set -- $answer
restarts=${1:-$run} preempted_at=${2-} answered=${1-}

# PreemptMode=SUSPEND can set PreemptTime too, and it stays set when the job goes on. Only a grace time brings the job's
# EndTime forward. But that may have been near already, and is not shown for a job without a limit. The job is then taken
# to be in its grace time unless it has been suspended since.
in_grace_time() {
    case $preempted_at in '' | *[!0-9]*) return 1 ;; esac
    ask scontrol show job "$id" | tr -s ' ' '\n' | awk -F = -v preempted="$preempted_at" '
        !($1 in job) { job[$1] = $2 }
        END {
            n = split(job["TimeLimit"], part, "[-:]")
            limit = ((n > 3 ? part[1] * 24 : 0) + part[n - 2]) * 3600 + part[n - 1] * 60
            end = job["EndTime"] + 0
            if (end && end < job["StartTime"] + limit - 30) exit 0
            exit job["SuspendTime"] + 0 >= preempted || end > preempted + 3600
        }'
}

# Listing the folder refreshes a network file system's cache, since ranks on other nodes may have changed $unfinished.
ls >/dev/null
# shellcheck disable=SC2046
set -- $(cause_from_log "$run")
if [ $# -eq 0 ] || [ "$1" = non-zero-exit ] || [ "$1" = unknown ]; then
    [ "${1-}" != unknown ] || signalled=yes
    [ -z "$sent_term" ] && grep -qs 'CANCELLED AT' "$id.$run.slurm" && cancelled=yes || cancelled=$signalled
    [ "${2:--}" = - ] && code=$status || code=$2
    # In its grace time a preempted job is only sent TERM, with no reason given. That goes to its steps, and we do not
    # hear of it if the command started them.
    if { [ "$cancelled" ] || [ -s "$unfinished" ] || [ "$launcher" = none ]; } && in_grace_time; then
        set -- preempted
    elif [ "$restarts" != "$run" ]; then
        set -- requeued
    elif [ -z "$signalled" ] && cause=$(unfinished_cause "$code"); then
        set -- "$cause" "$code"
    elif [ "${1-}" = non-zero-exit ]; then
        set -- "$1" "$code" "${3--}" "${4--}"
    elif [ "$cancelled" ]; then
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

# Each rank's mark is read, since a network file system may have cached its size.
helper=
for mark in "$id.$run".*.unused; do
    [ -e "$mark" ] || continue
    read -r _ <"$mark" && helper=${helper:-unused} || helper=called
done
[ -z "$helper" ] || note "$run" helper "$helper"

# If someone else has noted an end, this run was declared lost, and must not requeue the run that replaced it.
note "$run" end "$1" "${2:--}" "${3:--}" "${4:--}" ${answered:+checks-grace} || exit 1
[ "$1" = none ] && exit 0
if rules_allow "$run" && ! noted 0 stopped && [ "$(squeue_field State)" = RUNNING ] && [ "$(squeue_field RestartCnt)" = "$run" ]; then
    scontrol requeue "$id"
fi
exit $((status ? status : 1))
