# A note is a file notes/ID.RUN.KIND with one fact about a Slurm job. It is written once and never changed.
# The job script and the operator both write notes with these functions, so they cannot disagree about how a run ended.
# Use them in the attempt's folder, with $id set to the Slurm job's id. The kinds are:
#   opened, stopped   the operator has opened, or stopped, the job (always under run 0)
#   start             the run began, on these nodes
#   unlaunched        a rank's command could not be started (an empty file, which rank.sh writes)
#   helper            whether a rank called the checkpoint helper: `called` or `unused`
#   end               how the run ended: CAUSE CODE RANK NODE, then `checks-grace` if the job script saw PreemptTime
#   requeued          Slurm put the job back in the queue after this run

rank_failed='^srun: error: [^ :]+: tasks? [0-9]'

# note RUN KIND [WORD...]: writes a note, and fails if it exists already.
note() (
    run=$1 kind=$2
    shift 2
    temporary=$(mktemp notes/.XXXXXXXX) || exit
    echo "$id $run $kind $(date +%s) $*" >"$temporary" && ln "$temporary" "notes/$id.$run.$kind" 2>/dev/null
    written=$?
    rm -f "$temporary"
    exit $written
)

# noted RUN KIND: whether that note exists.
noted() { [ -e "notes/$id.$1.$2" ]; }

# cause_from_log RUN: prints "CAUSE CODE RANK NODE" if Slurm's own messages say why the run ended.
# Ranks write to other files, so their output cannot be mistaken for those messages.
cause_from_log() (
    log=$id.$1.slurm
    log_has() { grep -Eqs "$1" "$log"; }
    # Prints the rank and the node that the first message of this kind names.
    first_failed_rank() { sed -En "s/^srun: error: ([^ :]+): tasks? ([0-9]+)[^:]*: $1.*/\\2 \\1/p" "$log" | head -n 1; }
    if log_has 'DUE TO PREEMPTION'; then
        echo preempted
    elif log_has 'Node failure on|DUE TO NODE FAILURE'; then
        echo node-lost - - "$(sed -n 's/.*Node failure on //p' "$log" | head -n 1)"
    elif log_has 'DUE TO TIME LIMIT'; then
        echo time-limit
    elif log_has 'Out Of Memory|oom.kill event|xceeded (job |virtual )?memory limit'; then
        echo out-of-memory - "$(first_failed_rank 'Out Of Memory')"
    elif log_has 'DUE TO JOB REQUEUE'; then
        echo requeued
    elif log_has 'JOB [^ ]+ ON .* CANCELLED AT'; then
        echo unknown
    elif log_has 'Timed out waiting for job step'; then
        # A node did not confirm the kill, so the rank that failed first probably failed because that node died.
        echo node-lost
    elif noted "$1" unlaunched; then
        echo launch-failed
    elif log_has "$rank_failed"; then
        # srun exits with the highest status of all ranks, often that of a peer that it killed. Take the first instead.
        code=$(grep -E -m 1 "$rank_failed" "$log" | sed -n 's/.*Exited with exit code //p')
        echo non-zero-exit "${code:--}" "$(first_failed_rank '')"
    fi
)

# note_missing_end RUN: notes the end of a run that is over, if the job script could not.
note_missing_end() {
    noted "$1" end && return
    if noted "$1" start; then ending=$(cause_from_log "$1"); else ending=requeued; fi
    # Slurm always signals the job script before killing it, so a run that ended with no message has lost its node.
    # shellcheck disable=SC2086
    note "$1" end ${ending:-node-lost} || noted "$1" end
}

# note_requeue RUN: notes that Slurm has put the job back in the queue after this run.
note_requeue() { note_missing_end "$1" && { noted "$1" requeued || note "$1" requeued || noted "$1" requeued; }; }
