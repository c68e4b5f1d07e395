# The functions with which job.sh passes on the warning of --signal, and tells a run that is unfinished from a success.
# $warning is the signal's number. The file $unfinished lists the causes that an exit code of 0 would now stand for.

# in_mask NAME PID: whether the warning is in that signal mask of the process.
in_mask() {
    digit=$(sed -n "s/^$1:[[:space:]]*//p" "/proc/$2/status" 2>/dev/null | cut -c $((16 - (warning - 1) / 4)))
    [ $(((0x${digit:-0} >> (warning - 1) % 4) & 1)) = 1 ]
}

# all_ignore PID...: whether the warning is known to have no effect on these processes.
all_ignore() {
    for pid; do
        case $(kill -l "$warning") in
        URG | CONT | WINCH) ! in_mask SigCgt "$pid" ;;
        *) in_mask SigIgn "$pid" || [ ! -e "/proc/$pid" ] ;;
        esac || return
    done
    [ $# -gt 0 ]
}

# shellcheck disable=SC2046,SC2086
warn() {
    interrupted=yes
    # Slurm may warn at once. The command then needs a moment to get through its login shell and set its handler.
    while [ "$(date +%s)" -lt $((began + 5)) ]; do sleep 1; done
    kill -0 "$child" 2>/dev/null || return 0
    if [ "$warned_part" = script ]; then
        all_ignore "$child" || echo time-limit >>"$unfinished"
        kill -s "$warning" "$child"
        return 0
    fi
    steps=$(running_steps) || return 0
    # Only this node's processes can be looked at.
    [ "$SLURM_JOB_NUM_NODES" = 1 ] && all_ignore $(scontrol listpids "$SLURM_JOB_ID" | awk '$3 ~ /^[0-9]+$/ { print $1 }') ||
        echo time-limit >>"$unfinished"
    [ "$warning" != 15 ] || sent_term=yes
    scancel --signal="$warning" $steps
}

# unfinished_cause CODE: prints the cause, if a run that ended with this code has stopped with work left to do.
unfinished_cause() {
    # Our stand-in for scontrol misses a call by the full path, but Slurm's refusal then shows in the output.
    if [ -d bin ] && tail -qc 65536 "$id.$run".*.out 2>/dev/null |
        grep -a 'Requested operation is presently disabled' | grep -qw -e "$id" -e "$SLURM_JOB_ID"; then
        echo requeued >>"$unfinished"
    fi
    [ -s "$unfinished" ] || return
    # Any other code is the program's own failure, except after TERM, on which torchrun exits with 1.
    case $1 in 0 | 137 | 143 | $((128 + warning))) ;; *) [ "$warning" = 15 ] && grep -q time-limit "$unfinished" || return ;; esac
    ! grep -q "^non-zero-exit $1 " rules || return
    # A job that was warned and then asked to be requeued has two causes. Prefer one that has a rule.
    { grep -owf "$unfinished" rules || tail -n 1 "$unfinished"; } | head -n 1
}
