# Notes: facts about one Slurm job, each written once. The job script and the operator both write them with these
# functions, in the attempt's folder and with $id set, so the two can never disagree about how a run ended.

# note RUN KIND [WORD...]: fails if there is one already.
note() (
    run=$1 kind=$2
    shift 2
    draft=$(mktemp notes/.XXXXXXXX) || exit
    echo "$id $run $kind $(date +%s) $*" >"$draft" && ln "$draft" "notes/$id.$run.$kind" 2>/dev/null
    written=$?
    rm -f "$draft"
    exit $written
)

noted() { [ -e "notes/$id.$1.$2" ]; }

# verdict RUN: prints "CAUSE CODE RANK NODE" if Slurm's own messages say why the run ended. Ranks write elsewhere.
verdict() (
    log=$id.$1.slurm
    says() { grep -Eqs "$1" "$log"; }
    # Prints the rank and the node that the first message of this kind names.
    culprit() { sed -En "s/^srun: error: ([^ :]+): tasks? ([0-9]+)[^:]*: $1.*/\\2 \\1/p" "$log" | head -n 1; }
    if says 'DUE TO PREEMPTION'; then
        echo preempted
    elif says 'Node failure on|DUE TO NODE FAILURE'; then
        echo node-lost - - "$(sed -n 's/.*Node failure on //p' "$log" | head -n 1)"
    elif says 'DUE TO TIME LIMIT'; then
        echo time-limit
    elif says 'Out Of Memory|oom.kill event|xceeded (job |virtual )?memory limit'; then
        echo out-of-memory - "$(culprit 'Out Of Memory')"
    elif says 'DUE TO JOB REQUEUE'; then
        echo requeued
    elif says 'JOB [^ ]+ ON .* CANCELLED AT'; then
        echo unknown
    elif says 'Timed out waiting for job step'; then
        # A node did not confirm the kill, so the rank that failed first probably failed for want of it.
        echo node-lost
    elif noted "$1" unlaunched; then
        echo launch-failed
    elif says '^srun: error: [^ :]+: tasks? [0-9]'; then
        # srun's own status is the highest of all ranks, which is that of a peer that it killed.
        code=$(grep -E -m 1 '^srun: error: [^ :]+: tasks? [0-9]' "$log" | sed -n 's/.*Exited with exit code //p')
        echo non-zero-exit "${code:--}" "$(culprit '')"
    fi
)

# conclude RUN: notes the end of a run that is over, if the job script could not.
conclude() {
    noted "$1" end && return
    if noted "$1" start; then ending=$(verdict "$1"); else ending=requeued; fi
    # The script is always told before it is killed, unless its node has gone.
    # shellcheck disable=SC2086
    note "$1" end ${ending:-node-lost} || noted "$1" end
}

# requeued RUN: notes that Slurm has put the job back after this run.
requeued() { conclude "$1" && { noted "$1" requeued || note "$1" requeued || noted "$1" requeued; }; }
