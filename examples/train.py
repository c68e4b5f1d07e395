"""Data-parallel gradient descent that ends on the same bits however often it is interrupted.

Tune it with STEPS, STEP_SECONDS, PORT and BIND. With LINGER=1, rank 0 plays a cut-off execution: once
its peer is gone and a later execution has started, it keeps publishing higher steps with wrong weights.
"""

import itertools
import json
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, os.environ["DISPATCH_HELPERS"])
import dispatch_checkpoint

env = os.environ
RANK, NODES = int(env["DISPATCH_RANK"]), int(env["DISPATCH_NODES"])
STEPS, PORT, PAUSE = int(env.get("STEPS", 60)), int(env.get("PORT", 29400)), float(env.get("STEP_SECONDS", 1))
ATTEMPT, FOLDER = env["DISPATCH_ATTEMPT"], Path(env["DISPATCH_CHECKPOINT_DIR"])
LINGER = env.get("LINGER") == "1" and RANK == 0
SHARD = [(i / 8, (i / 8) ** 2) for i in range(RANK, 8 * NODES, NODES)]


def send(peer, value):
    peer.write(json.dumps(value) + "\n")  # JSON keeps every bit of a float.
    peer.flush()


def stream(connection):
    connection.settimeout(5 + PAUSE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection.makefile("rw")


def lead():
    peers = {}
    with socket.create_server((env.get("BIND", ""), PORT)) as server:
        server.settimeout(300)
        while len(peers) < NODES - 1:
            peer = stream(server.accept()[0])
            with suppress(OSError, ValueError, TypeError):
                attempt, rank = json.loads(peer.readline())
                if attempt == ATTEMPT:
                    peers[rank] = peer
                    continue
            peer.close()  # Not one of ours.
    for peer in peers.values():
        send(peer, ATTEMPT)
    return [peers[rank] for rank in sorted(peers)]  # Float sums depend on their order.


def join():
    deadline = time.monotonic() + 300
    while time.monotonic() < deadline:
        # The leader's name may not resolve yet, or may still point at an earlier execution.
        with suppress(OSError, ValueError):
            leader = stream(socket.create_connection((env["DISPATCH_LEADER"], PORT), 5))
            send(leader, [ATTEMPT, RANK])
            if json.loads(leader.readline()) == ATTEMPT:
                return [leader]
        time.sleep(0.1)
    sys.exit("the leader did not answer")


def all_reduce(peers, total):
    if RANK:
        send(peers[0], total)
        return json.loads(peers[0].readline())
    for peer in peers:
        part = json.loads(peer.readline())
        total = [total[0] + part[0], total[1] + part[1]]
    for peer in peers:
        send(peer, total)
    return total


def save(step, weights):
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"step-{step}.json"
    path.write_text(json.dumps([step, weights]))
    dispatch_checkpoint.publish(step, path)
    print("published", step, flush=True)


def linger():
    while all(int(start.name) <= int(env["DISPATCH_EPOCH"]) for start in FOLDER.parents[1].glob("start/[0-9]*")):
        time.sleep(0.1)
    print("going on alone", flush=True)
    for step in itertools.count(STEPS + 1):
        # A later execution may reclaim this one's files as it writes them.
        with suppress(OSError, dispatch_checkpoint.CheckpointError):
            save(step, [0.0, 0.0])
        time.sleep(PAUSE)


found = dispatch_checkpoint.resume()
done, weights = json.loads(Path(found).read_text()) if found else (0, [0.0, 0.0])
print("starting after step", done, flush=True)
peers = join() if RANK else lead()
for step in range(done + 1, STEPS + 1):
    time.sleep(PAUSE)
    gradient = [0.0, 0.0]
    for x, y in SHARD:
        error = weights[0] * x + weights[1] - y
        gradient = [gradient[0] + error * x, gradient[1] + error]
    try:
        gradient = all_reduce(peers, gradient)
    except (OSError, ValueError):
        if LINGER:
            linger()
        sys.exit("a peer is gone")
    weights = [weights[i] - 0.01 / NODES**3 * gradient[i] for i in (0, 1)]
    if RANK == 0:
        save(step, weights)
print("result", struct.pack(">2d", *weights).hex(), flush=True)
