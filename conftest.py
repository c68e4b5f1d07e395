import signal

pytest_plugins = ["left_out"]

# Many tests send signals to shells, and a shell cannot trap a signal that it was started ignoring.
# nohup and `&` make us ignore these. Children inherit an ignored signal, but not a handler.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else lambda *_: None)
