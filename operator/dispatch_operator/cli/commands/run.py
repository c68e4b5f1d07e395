"""`run`: makes a manifest from flags, submits it, and follows it to its end."""

import asyncio
import os
import sys
from contextlib import aclosing, redirect_stdout, suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dispatch_operator.api.backend import RESERVED_NAMES
from dispatch_operator.api.job import MAX_NODES
from dispatch_operator.api.plan import Refusal
from dispatch_operator.cli import options, run_manifest
from dispatch_operator.cli.commands.plan import print_plan
from dispatch_operator.cli.commands.watch import show_progress
from dispatch_operator.cli.manifests import read_manifests
from dispatch_operator.cli.next_commands import command_for
from dispatch_operator.cli.run_report import EXIT_NO_CODE, JobReport, exit_code, ways_on
from dispatch_operator.cli.terminal import (
    EXIT_BAD_INPUT,
    EXIT_FAILED,
    CommandError,
    print_document,
    print_output,
    print_stderr,
    print_text,
    print_warning,
)
from dispatch_operator.client import upload
from dispatch_operator.client.connection import Connection
from dispatch_operator.client.errors import ClusterError, NotFoundError, RefusedError
from dispatch_operator.client.following import Listener, follow_output
from dispatch_operator.client.manifests import documents
from dispatch_operator.client.manifests.drafts import LIMITS_VARIABLE, Draft, PlanInputs, jobs_and_batches
from dispatch_operator.client.manifests.files import Manifest
from dispatch_operator.client.subjects import StoredJob, Subject
from dispatch_operator.client.submission import Proposal, completed, pack_for, propose, submit
from dispatch_operator.core.plan.limits import RAISABLE
from dispatch_operator.kube.api import Api

commands = typer.Typer()

# What a shell reports of a process that SIGINT or SIGPIPE has ended.
EXIT_INTERRUPTED, EXIT_PIPE_CLOSED = 130, 141


class _CommandAfterDashes(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Otherwise a stray word would become the program, or one of the program's flags would become ours."""
        after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        rest = super().parse_args(ctx, list(args))
        if len(command := list(ctx.params["command"] or ())) > after_dashes:
            fix = "put -- before the command, and a name after --name"
            raise CommandError(f"{command[0][:80]!r} belongs to no flag; {fix}", EXIT_BAD_INPUT)
        return rest


def _text(flag: str, metavar: str, says: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=says)


@commands.command(cls=_CommandAfterDashes, context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The program and its arguments.")
    ] = None,
    name: Annotated[str | None, _text("--name", "NAME", "Default: the base's, or one made from the command.")] = None,
    image: Annotated[str | None, _text("--image", "IMAGE", "The container image. Slurm ignores it.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, max=MAX_NODES, metavar="N", help="How many ranks.")] = None,
    gpus: Annotated[int | None, typer.Option(min=0, metavar="N", help="GPUs for each node.")] = None,
    memory: Annotated[str | None, _text("--memory", "SIZE", "Memory for each node, such as 4Gi.")] = None,
    backend: Annotated[str | None, _text("--backend", "NAME", "pods, kubeflow or a DispatchBackend.")] = None,
    env: Annotated[list[str] | None, _text("--env", "NAME=VALUE", "An environment variable. Repeatable.")] = None,
    folder: Annotated[str | None, _text("--upload", "DIR", "A folder to be each rank's working directory.")] = None,
    upload_url: Annotated[str | None, _text("--upload-url", "URL", "A bucket for an upload over 1 MiB.")] = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="A job or batch for the flags to override."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the name, and do not wait.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the manifest, and create nothing.")] = False,
    namespace: options.Namespace = None,
    context: options.Context = None,
    kubeconfig: options.Kubeconfig = None,
) -> None:
    """Run a command as a job, and follow its output.

    Exits with the job's own code, or 125 if it ends without one; 1 if it is refused, and 2 for bad input.
    Ctrl-C leaves the job running.
    """
    chosen = None if name is None else options.object_name(name, "--name")
    flags = run_manifest.Flags(command or (), chosen, image, nodes, gpus, memory, backend, env or (), bool(folder))
    if folder == "" or (upload_url is not None and not folder):
        raise CommandError("--upload: name the folder to upload, as in --upload .", EXIT_BAD_INPUT)
    this = _Run(Connection(namespace, context, kubeconfig))
    try:
        this.prepare(flags, files, folder, upload_url)
        code = this.print_manifest() if dry_run else this.submit(detach=detach)
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        code = EXIT_INTERRUPTED if isinstance(stop, KeyboardInterrupt) else EXIT_PIPE_CLOSED
        # Ctrl-C also ends the reader of a pipe, which may have both streams.
        with suppress(BrokenPipeError):
            this.say_how_to_go_on()
        _drop_unwritten()
    raise typer.Exit(code)


class _Run:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._limits = options.limits(os.environ.get(LIMITS_VARIABLE, "").split())
        self._manifest: Manifest
        self._has_base = False
        self._archive: upload.Archive | None = None
        self._sent: Draft | None = None
        self._subject: Subject | None = None

    def prepare(self, flags: run_manifest.Flags, files: list[str] | None, folder: str | None, url: str | None) -> None:
        self._has_base = bool(files)
        self._manifest = run_manifest.build(flags, _base(files) if files else None)
        if folder:
            self._archive = pack_for(self._manifest, folder, url)
            print_stderr(f"Packed {folder}: {self._archive}")
            for warning in self._archive.warnings:
                print_warning(warning)

    def print_manifest(self) -> int:
        """Only a DispatchBackend has to be looked up in the cluster."""
        proposal = self._offline(self._manifest)
        if not (backend := next((name for name in proposal.draft.backends if name not in RESERVED_NAMES), None)):
            gang = self._with_gang(proposal)
            self._show_plan(proposal := self._offline(gang) if gang else proposal)
        else:
            try:
                self._show_plan(proposal := self._connection.run(self._propose))
            except ClusterError as error:
                needs_gang = not self._has_base and proposal.document["spec"].get("nodes", 1) > 1
                undecided = ", and gang is not set" if needs_gang else ""
                print_warning(f"the backend {backend} cannot be looked up, so there is no plan{undecided}: {error}")
        document = proposal.document
        if namespace := self._connection.given_namespace:
            document = document | {"metadata": document["metadata"] | {"namespace": namespace}}
        objects = [document]
        if self._archive:
            field = document["spec"].get("template", document["spec"])["upload"]
            if holder := upload.config_map(self._archive, field, document["metadata"].get("namespace")):
                objects.insert(0, holder)
            else:
                print_warning(f"a dry run stores nothing in the bucket, and no rank starts without {field['url']}")
        print_document("---\n".join(map(documents.dump, objects)))
        return 0

    def submit(self, *, detach: bool) -> int:
        if self._manifest.document["spec"].get("planOnly") is True and not detach:
            fix = "remove it, or add --detach or --dry-run"
            raise CommandError(f"{self._manifest.place}: with spec.planOnly nothing would run; {fix}", EXIT_BAD_INPUT)

        async def work(api: Api) -> int:
            self._show_plan(proposal := await self._propose(api))
            subject = await self._create(api, proposal)
            if not detach:
                return await self._follow(api, subject)
            print_stderr("\n".join([f"{subject} is submitted.", *ways_on(self._connection, subject)]))
            print_text(subject.ref.name)
            return 0

        return self._connection.run(work)

    def say_how_to_go_on(self) -> None:
        if subject := self._subject:
            print_stderr("\n".join([f"Detached from {subject}, which goes on.", *ways_on(self._connection, subject)]))
        elif draft := self._sent:
            look = f"kubectl get {draft.title} -n {draft.namespace}"
            print_stderr(f"Stopped while submitting, so {draft.title} may or may not exist. To find out: {look}")
        else:
            print_stderr("Stopped. Nothing was created.")

    def _offline(self, manifest: Manifest) -> Proposal:
        manifest = completed(manifest, self._archive)
        draft = Draft.from_manifest(manifest, self._connection, self._limits)
        return Proposal(manifest.document, draft, PlanInputs.from_files([draft], ()).plan(draft), self._archive)

    async def _propose(self, api: Api) -> Proposal:
        proposal = await propose(api, self._connection, self._manifest, self._archive, self._limits)
        gang = self._with_gang(proposal)
        return await propose(api, self._connection, gang, self._archive, self._limits) if gang else proposal

    def _with_gang(self, proposal: Proposal) -> Manifest | None:
        return None if self._has_base else run_manifest.with_gang(self._manifest, proposal.verdict)

    def _show_plan(self, proposal: Proposal) -> None:
        if isinstance(verdict := proposal.verdict, Refusal):
            notes = run_manifest.flag_notes(verdict)
            notes += [f"if the operator has other limits, set {LIMITS_VARIABLE}"] * (RAISABLE in verdict.message)
            raise CommandError("\nnote: ".join([str(RefusedError(proposal.draft.title, verdict)), *notes]))
        with redirect_stdout(sys.stderr):
            print_plan(proposal.draft, verdict)

    async def _create(self, api: Api, proposal: Proposal) -> Subject:
        """The first Ctrl-C waits for the answer, so that we can say whether there is a job."""
        # A Ctrl-C that came while the plan was printed takes effect here.
        await asyncio.sleep(0)
        self._sent, creating = proposal.draft, asyncio.ensure_future(submit(api, proposal))
        try:
            self._subject = await asyncio.shield(creating)
        except asyncio.CancelledError:
            with suppress(BrokenPipeError):
                print_stderr(f"Waiting until {proposal.draft.title} is submitted. Ctrl-C again stops at once.")
            self._subject = await creating
            raise
        return self._subject

    async def _follow(self, api: Api, subject: Subject) -> int:
        if not isinstance(subject, StoredJob):
            with redirect_stdout(sys.stderr):
                subject = await show_progress(api, subject)
            if subject.result:
                print_stderr(f"To see its results: {command_for(self._connection, 'results', subject.ref)}")
            return 0 if subject.result == "succeeded" else EXIT_FAILED
        report = JobReport(self._connection, subject)
        try:
            async with aclosing(
                follow_output(api, subject, Listener(report.state, report.end, print_warning))
            ) as lines:
                async for line in lines:
                    print_output(line)
        except NotFoundError as error:
            raise CommandError(str(error), EXIT_NO_CODE) from None
        report.finish()
        return exit_code(report.job)


def _base(files: list[str]) -> Manifest:
    manifests = read_manifests(files, recursive=False)
    base, *more = jobs_and_batches(manifests)
    if more:
        raise CommandError(
            f"-f: there are {len(more) + 1} jobs and batches, and run takes one; split them", EXIT_BAD_INPUT
        )
    if others := sorted({manifest.document["kind"] for manifest in manifests if manifest is not base}):
        print_warning(f"run creates only the {base.document['kind']}; create these with kubectl: {', '.join(others)}")
    return base


def _drop_unwritten() -> None:
    """Python would try to write it to the closed pipe as it exits, and then exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
