# One rank of a soak job. Its checkpoint lists each step so far, with the epoch that ran it.
set -e
note() { echo "$DISPATCH_EPOCH $DISPATCH_RANK $DISPATCH_ATTEMPT $*" >> "/mnt/shared/$DISPATCH_JOB.journal"; }

note started
checkpoint=$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)
steps_done=$(cat "${checkpoint:-/dev/null}")
note resumed $steps_done
set -- $steps_done
for step in $(seq $(($# + 1)) "$STEPS"); do
    sleep 1
    steps_done="$steps_done $step:$DISPATCH_EPOCH"
    if [ "$DISPATCH_RANK" = 0 ]; then
        echo "$steps_done" > "$DISPATCH_CHECKPOINT_DIR/$step"
        note publishing "$step"
        "$DISPATCH_HELPERS/dispatch-checkpoint" publish "$step" "$DISPATCH_CHECKPOINT_DIR/$step"
    fi
    if [ "$DISPATCH_EPOCH $step" = "1000000 $FAILS_AT_STEP" ]; then
        note failed
        exit 75
    fi
done
note done $steps_done
