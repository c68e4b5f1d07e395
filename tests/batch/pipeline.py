"""Builders for stories in which jobs and batches run after each other."""

from batch.server import BATCHES, JOBS
from batch.world import sweep


def add_job(world, name, **spec):
    spec = {"backend": "lab", "image": "busybox", "command": ["work"]} | spec
    world.server.create(JOBS, {"metadata": {"name": name}, "spec": spec})
    return world


def add_batch(world, name, count=2, after=(), **spec):
    template = {"after": list(after)} if after else {}
    world.server.create(BATCHES, {"metadata": {"name": name}, "spec": sweep(count, template=template, **spec)})
    return world


def job(world, name):
    return world.jobs[name]["status"]


def batch(world, name):
    return world.server.objects[BATCHES][name]["status"]


def end_job(world, name, cause="none"):
    for entry in world.scheduler.running(name):
        world.scheduler.finish(entry.state.uid, cause, 0 if cause == "none" else 1)
    return world.settle()


def change(world, kind, name, **spec):
    world.server.patch(kind, name, {"spec": spec})
    return world


def ack(world, kind, name, target):
    return change(world, kind, name, answers=[{"id": "seen", "action": "ack", "target": target}]).settle()


def look_without_news(world, name):
    """Reconciles a job while the watches deliver nothing."""
    world.job_process.wake(("team", name))
    world.job_process.look(("team", name))
    return world


def run_batches_only(world):
    """The job's process hears nothing meanwhile."""
    process = world.batch_process
    process.catch_up()
    while keys := process.ready():
        process.look(keys[0])
        process.catch_up()
    return world
