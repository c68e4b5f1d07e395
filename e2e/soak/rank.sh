# One rank of a soak job. Its checkpoint lists each step so far, with the epoch that took it.
set -e
note() { echo "$DISPATCH_EPOCH $DISPATCH_RANK $DISPATCH_ATTEMPT $*" >> "/mnt/shared/$DISPATCH_JOB.journal"; }

note started
checkpoint=$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)
trail=$(cat "${checkpoint:-/dev/null}")
note resumed $trail
set -- $trail
for step in $(seq $(($# + 1)) "$STEPS"); do
    sleep 1
    trail="$trail $step:$DISPATCH_EPOCH"
    if [ "$DISPATCH_RANK" = 0 ]; then
        echo "$trail" > "$DISPATCH_CHECKPOINT_DIR/$step"
        note publishing "$step"
        "$DISPATCH_HELPERS/dispatch-checkpoint" publish "$step" "$DISPATCH_CHECKPOINT_DIR/$step"
    fi
    if [ "$DISPATCH_EPOCH $step" = "1000000 $STUMBLES_AT" ]; then
        note stumbled
        exit 75
    fi
done
note done $trail
