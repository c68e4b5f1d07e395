"""Imports a framework once, since that takes seconds, and then runs each rank that it is asked for in a fork."""

import importlib
import json
import os
import runpy
import sys
import traceback

for module in sys.argv[1:]:
    importlib.import_module(module)


def run(script, env, log):
    os.setsid()
    os.environ.update(env)
    os.chdir(env["PWD"])
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = [script]
    try:
        runpy.run_path(script, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


for line in sys.stdin:
    ranks = [os.fork() or run(*rank) for rank in json.loads(line)]
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(rank, 0)[1]) for rank in ranks]), flush=True)
