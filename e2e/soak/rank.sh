# One rank of a soak job. Its checkpoint lists each step so far, with the epoch that ran it.
# The setup of each place gives PLACE and SHARED.
set -e
note() { echo "$DISPATCH_EPOCH $DISPATCH_RANK $DISPATCH_ATTEMPT $*" >> "$SHARED/$DISPATCH_JOB.journal"; }
tick() { read -r up _ < /proc/uptime; echo "$DISPATCH_EPOCH $DISPATCH_RANK $up $*" >> "$SHARED/$DISPATCH_JOB.ticks"; }
work() { sleep 0.2; tick; }

# As a job does that saves its state on TERM.
trap 'exit 0' TERM
tick
note started "$PLACE" "${SLURMD_NODENAME:-$NODE}"
if [ -e rank.sh ]; then
    note unpacked $(ls)
    touch used
fi
checkpoint=$("$DISPATCH_HELPERS/dispatch-checkpoint" resume)
steps_done=${checkpoint:+$(cat "$checkpoint/steps")}
note resumed $steps_done
set -- $steps_done
for step in $(seq $(($# + 1)) "$STEPS"); do
    work; work; work; work; work
    echo "step $step"
    "$DISPATCH_HELPERS/dispatch-progress" "$step" "$STEPS"
    steps_done="$steps_done $step:$DISPATCH_EPOCH"
    unsaved="$unsaved $step"
    if [ "$DISPATCH_RANK" = 0 ] && [ $((step % SAVE_EVERY)) = 0 ]; then
        mkdir "$DISPATCH_CHECKPOINT_DIR/$step"
        echo "$steps_done" > "$DISPATCH_CHECKPOINT_DIR/$step/steps"
        note publishing $unsaved
        "$DISPATCH_HELPERS/dispatch-checkpoint" publish "$step" "$DISPATCH_CHECKPOINT_DIR/$step" --whole
        tick "$step"
        unsaved=
    fi
    if [ "$BEFALLS $step" = "gpu-faults $(($# + 2))" ] && [ "$DISPATCH_EPOCH" -lt 3000000 ]; then
        note gpu-fault
        echo "RuntimeError: CUDA error: uncorrectable ECC error encountered"
        exit 1
    elif [ "$DISPATCH_EPOCH $step" = "1000000 2" ] && [ -n "$BEFALLS" ]; then
        note "$BEFALLS"
        case $BEFALLS in
        failure) exit 75 ;;
        memory-kill) dd if=/dev/zero of=/dev/null bs=200M count=1 || true ;;
        full-disk) dd if=/dev/zero of=/scratch/file bs=1M count=2 ;;
        esac
        while work; do [ "$BEFALLS" = memory-kill ] || echo working; done
    fi
done
echo "{\"epoch\": $DISPATCH_EPOCH, \"rank\": $DISPATCH_RANK}" > "$DISPATCH_RESULT"
note done $steps_done
