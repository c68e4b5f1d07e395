apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchjobs.dispatch-operator.dev
spec:
  group: dispatch-operator.dev
  names:
    categories:
    - dispatch
    kind: DispatchJob
    plural: dispatchjobs
    shortNames:
    - dj
    singular: dispatchjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress.summary
      name: Progress
      type: string
    - jsonPath: .status['backend','plan.resolved.backend.name']
      name: Backend
      type: string
    - jsonPath: .status.outcome.cause
      name: Cause
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Escalated")].status
      name: Escalated
      type: string
    - jsonPath: .status.conditions[?(@.type=="Settled")].status
      name: Settled
      priority: 1
      type: string
    - jsonPath: .status.moves[-1:].fallback
      name: Fallback
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A batch or training job, with a plan for each way that it can fail.
        properties:
          apiVersion:
            description: The API group and version.
            type: string
          kind:
            description: The kind of resource.
            type: string
          metadata:
            type: object
          spec:
            description: What is asked for.
            properties:
              after:
                description: Jobs and batches in this namespace that must succeed first. dj/NAME and dbatch/NAME
                  name one kind; a bare name that is both means the job.
                items:
                  maxLength: 260
                  type: string
                maxItems: 32
                type: array
              answers:
                description: Answers to holds and escalations. Each is final once it is recorded in status.
                items:
                  properties:
                    action:
                      description: release ends a hold and resubmits. abandon stops waiting for what an escalation
                        names. give-up fails the job. ack marks an escalation as seen.
                      enum:
                      - release
                      - abandon
                      - give-up
                      - ack
                      type: string
                    id:
                      description: Any name that no earlier answer to this job had. Each id is acted on once.
                      maxLength: 63
                      type: string
                    note:
                      description: Why, for the record.
                      maxLength: 1024
                      type: string
                    target:
                      description: For release, status.hold.instance. For abandon and ack, an escalation's id.
                      maxLength: 512
                      type: string
                  required:
                  - id
                  - action
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
              args:
                description: Arguments that follow command. Without a command they go to the image's ENTRYPOINT,
                  in place of its CMD, and an empty list runs the image as it is.
                items:
                  maxLength: 131000
                  type: string
                maxItems: 4096
                type: array
              array:
                description: 'The ranks are independent: each starts when it can, has its own timeLimit, and has
                  no leader.'
                type: boolean
              backend:
                description: 'Where the job runs: pods, kubeflow, or the name of a DispatchBackend. Default: pods.'
                maxLength: 253
                type: string
              cancel:
                description: Stops the job. Final once it is recorded in status.
                type: boolean
              checkpoint:
                description: Where executions keep checkpoints.
                properties:
                  claimName:
                    description: The PersistentVolumeClaim that holds the checkpoints.
                    maxLength: 253
                    type: string
                  framework:
                    description: Makes that framework's Trainer resume and publish, with no change to the script
                      or the image.
                    enum:
                    - transformers
                    - lightning
                    type: string
                  keep:
                    description: 'How many published checkpoints to keep. Default: 3.'
                    type: integer
                  mode:
                    description: 'isolated: each execution writes to its own folder and publishes what is finished.
                      shared: all write to one folder, so every resubmit, restart and requeue rule takes effect
                      as a hold. Default: isolated.'
                    enum:
                    - isolated
                    - shared
                    type: string
                  path:
                    description: 'Instead of a volume, on a scheduler outside Kubernetes: a folder on its shared
                      file system.'
                    maxLength: 4096
                    type: string
                  resumeFrom:
                    description: The UID of another job, whose last checkpoint on the same volume or url this one
                      starts from.
                    maxLength: 36
                    type: string
                  url:
                    description: 'Instead of a volume: a folder in a bucket, as s3://, gs:// or az://. The job''s
                      Python needs obstore.'
                    maxLength: 512
                    type: string
                  volume:
                    description: 'Instead of claimName: the name of a volume in pod.spec.volumes.'
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              cleanupDeadline:
                description: 'How long a finished job may stay unsettled before it escalates. Default: 30m.'
                x-kubernetes-int-or-string: true
              command:
                description: The program and its arguments. They reach the process byte for byte; no shell reads
                  them.
                items:
                  maxLength: 131000
                  type: string
                maxItems: 4096
                type: array
              env:
                additionalProperties:
                  maxLength: 131000
                  type: string
                description: Environment variables with literal values. Secrets come through pod.
                maxProperties: 1024
                type: object
              fallbacks:
                description: 'Other capacity, which rules with fallBack or whenSpent: fall-back move the job to,
                  in order. Each replaces whole fields of this spec, and takes nothing from the fallbacks before
                  it.'
                items:
                  properties:
                    backend:
                      description: Another backend. The fields of the spec that it cannot read are left behind,
                        and the plan names them.
                      maxLength: 253
                      type: string
                    image:
                      description: In place of image.
                      maxLength: 512
                      type: string
                    kubeflow:
                      description: In place of all of kubeflow.
                      properties:
                        kind:
                          description: 'TrainJob needs Kubeflow Trainer 2.2 or later, and PyTorchJob the Training
                            Operator 1.9. Default: TrainJob.'
                          enum:
                          - TrainJob
                          - PyTorchJob
                          type: string
                        runtime:
                          description: 'For a TrainJob: a TrainingRuntime in the job''s namespace, or else a ClusterTrainingRuntime.
                            Default: dispatch-torch.'
                          maxLength: 253
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    name:
                      description: What the plan and status call it.
                      maxLength: 63
                      type: string
                    pod:
                      description: In place of all of pod.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    priority:
                      description: In place of priority. Empty text names none.
                      maxLength: 512
                      type: string
                    queue:
                      description: In place of queue. Empty text names none.
                      maxLength: 512
                      type: string
                    resources:
                      description: In place of all of resources.
                      properties:
                        cpu:
                          description: Cores requested for each node, such as 2 or 500m.
                          x-kubernetes-preserve-unknown-fields: true
                        gpuResource:
                          description: 'The name under which the cluster offers GPUs. Default: nvidia.com/gpu.'
                          maxLength: 512
                          type: string
                        gpus:
                          description: GPUs for each node.
                          type: integer
                        memory:
                          description: Memory for each node, such as 4Gi. It is both the request and the limit.
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    setup:
                      description: In place of setup.
                      items:
                        maxLength: 131000
                        type: string
                      maxItems: 256
                      type: array
                    slurm:
                      description: In place of all of slurm.
                      properties:
                        account:
                          description: The account that the job is charged to.
                          maxLength: 512
                          type: string
                        launcher:
                          description: 'srun starts the command once on each node. none starts it once in all, for
                            a command such as mpirun that starts its own ranks. Default: srun.'
                          enum:
                          - srun
                          - none
                          type: string
                        options:
                          description: More options for sbatch, each one --name or --name=value. Those that the
                            operator sets are refused.
                          items:
                            maxLength: 1024
                            type: string
                          maxItems: 64
                          type: array
                        qos:
                          description: Its quality of service.
                          maxLength: 512
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    timeLimit:
                      description: In place of timeLimit. Empty text names none.
                      x-kubernetes-int-or-string: true
                    workingDir:
                      description: In place of workingDir. Empty text names none.
                      maxLength: 4096
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 8
                type: array
              gang:
                description: No rank starts until every rank has a node. For pods and Kubeflow, without a queue.
                properties:
                  timeout:
                    description: 'How long some ranks may hold nodes while others have none. The attempt is then
                      given back, and made again with twice this time. Default: 2m.'
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              hangTimeout:
                description: How long all ranks may go without a line of output or a heartbeat. Past it the cause
                  is hung.
                x-kubernetes-int-or-string: true
              image:
                description: The container image. Not needed on Slurm.
                maxLength: 512
                type: string
              kubeflow:
                description: For the kubeflow backend.
                properties:
                  kind:
                    description: 'TrainJob needs Kubeflow Trainer 2.2 or later, and PyTorchJob the Training Operator
                      1.9. Default: TrainJob.'
                    enum:
                    - TrainJob
                    - PyTorchJob
                    type: string
                  runtime:
                    description: 'For a TrainJob: a TrainingRuntime in the job''s namespace, or else a ClusterTrainingRuntime.
                      Default: dispatch-torch.'
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              launchLimit:
                description: 'How long a rank that has a node may take to start. Past it the cause is launch-failed.
                  A person is called when only some of the ranks have had nodes for this long. Default: 15m.'
                x-kubernetes-int-or-string: true
              nodeLostAfter:
                description: 'How long a rank''s node may be not Ready. Past it the cause is node-lost. Default:
                  30s.'
                x-kubernetes-int-or-string: true
              nodeSilentAfter:
                description: How long a rank's node may go without renewing its Lease, at least 20s. Past it the
                  cause is node-lost.
                x-kubernetes-int-or-string: true
              nodes:
                description: 'How many ranks run together, one pod or Slurm node each. Default: 1.'
                type: integer
              output:
                description: What you rely on the job's output for. The plan checks it against the backend.
                properties:
                  follow:
                    description: It must be readable as it is written.
                    type: boolean
                  read:
                    description: 'The job''s output must be readable. Default: true.'
                    type: boolean
                  retain:
                    description: It must outlive the execution that wrote it.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              planOnly:
                description: Plan, and create nothing until this is removed.
                type: boolean
              pod:
                description: A PodTemplateSpec, merged with the operator's own. The job's container is named main.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              policy:
                description: Which failures the job recovers from, and how.
                properties:
                  acceptUnenforced:
                    description: Rules that may be left with nobody to carry them out. Their causes then fail the
                      job.
                    items:
                      x-kubernetes-int-or-string: true
                    maxItems: 20
                    type: array
                  acceptUnverified:
                    description: Rules to take on trust where the backend cannot say whether it can perform their
                      action.
                    items:
                      properties:
                        enforcer:
                          description: Who is to carry the rule out.
                          enum:
                          - backend
                          - supervisor
                          - nobody
                          type: string
                        rule:
                          description: The rule's number or name.
                          x-kubernetes-int-or-string: true
                      required:
                      - rule
                      - enforcer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 20
                    type: array
                  rules:
                    description: Rules, numbered from 0. An execution that ends with a cause that none covers fails
                      the job.
                    items:
                      properties:
                        action:
                          description: 'resubmit: submit anew. restart: run again on the same nodes. requeue: back
                            to the scheduler''s queue. hold: wait for a person. escalate: fail the job and call
                            a person.'
                          enum:
                          - resubmit
                          - restart
                          - requeue
                          - hold
                          - escalate
                          type: string
                        avoidNodes:
                          description: 'With resubmit: keep later submissions off the node on which the loss began.'
                          type: boolean
                        backoff:
                          description: 'How long to wait after the loss before running again. Without it nothing
                            is waited, unless executions keep being lost within a minute: the wait then doubles
                            from 1s up to 5m.'
                          x-kubernetes-int-or-string: true
                        budget:
                          description: How often the rule may act. Required on resubmit, restart and requeue.
                          type: integer
                        causes:
                          description: The causes that the rule covers. Only one rule may cover each, apart from
                            rules that exitCodes or reasons narrow. None may cover none or cancelled.
                          items:
                            enum:
                            - none
                            - preempted
                            - node-lost
                            - out-of-memory
                            - time-limit
                            - non-zero-exit
                            - launch-failed
                            - no-capacity
                            - requeued
                            - unknown
                            - hung
                            - cancelled
                            type: string
                          maxItems: 12
                          type: array
                        exitCodes:
                          description: Narrows non-zero-exit to these codes. A rule without it takes the codes that
                            no other rule names.
                          items:
                            type: integer
                          maxItems: 64
                          type: array
                        fallBack:
                          description: 'With resubmit: submit at the next of fallbacks. After the last, the job
                            is resubmitted there.'
                          type: boolean
                        grow:
                          description: 'With resubmit: ask for more each time.'
                          properties:
                            memory:
                              description: Raises resources.memory.
                              properties:
                                percent:
                                  description: How much to add each time, as a percentage of the last request.
                                  type: integer
                                upTo:
                                  description: The most that the job will ask for.
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - percent
                              - upTo
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            timeLimit:
                              description: Raises timeLimit.
                              properties:
                                percent:
                                  description: How much to add each time, as a percentage of the last limit.
                                  type: integer
                                upTo:
                                  description: The longest limit that the job will get.
                                  x-kubernetes-int-or-string: true
                              required:
                              - percent
                              - upTo
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        holdFor:
                          description: 'How long a hold may last before it escalates. Required on hold and with
                            whenSpent: hold.'
                          x-kubernetes-int-or-string: true
                        name:
                          description: A name that the accept lists take in place of the rule's number.
                          maxLength: 63
                          type: string
                        reasons:
                          description: Narrows the rule to losses with one of these reasons. It then outranks a
                            rule without reasons.
                          items:
                            maxLength: 63
                            type: string
                          maxItems: 16
                          type: array
                        refill:
                          description: 'checkpoint: the budget counts only the losses since a step above all earlier
                            ones was published. It needs an isolated checkpoint, and is not for batches or arrays.'
                          type: string
                        whenSpent:
                          description: 'What follows a loss once the budget is spent. fall-back resubmits at the
                            next of fallbacks, and fails after the last; such a rule has its budget anew at each.
                            Default: fail.'
                          enum:
                          - fail
                          - hold
                          - fall-back
                          type: string
                      required:
                      - causes
                      - action
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 20
                    type: array
                  signatures:
                    description: Error texts and the reasons that they give. They are tried before the backend's
                      and the built-in ones.
                    items:
                      properties:
                        contains:
                          description: Text to look for in the lines with which a rank failed. It is plain text,
                            not a pattern, and case counts.
                          maxLength: 200
                          type: string
                        hint:
                          description: What to do about it.
                          maxLength: 300
                          type: string
                        reason:
                          description: The reason that it gives, a new one or a built-in one.
                          maxLength: 63
                          type: string
                      required:
                      - reason
                      - contains
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 50
                    type: array
                  supervisor:
                    description: 'Whether the operator may carry out rules. If false, it still submits, records
                      and escalates. Default: true.'
                    type: boolean
                  unmatched:
                    description: 'What becomes of an attempt that is still unresolved at unresolvedAge: presumed
                      absent, or escalated. Default: presume-absent.'
                    enum:
                    - presume-absent
                    - manual
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              priority:
                description: A PriorityClass, or under Kueue a WorkloadPriorityClass.
                maxLength: 512
                type: string
              progress:
                description: Gives the job DISPATCH_HELPERS/dispatch-progress, to report its step. A job with a
                  checkpoint always has it.
                type: boolean
              queue:
                description: A Kueue LocalQueue, or a Slurm partition.
                maxLength: 512
                type: string
              queueLimit:
                description: How long a rank may wait for a node. Past it the cause is no-capacity.
                x-kubernetes-int-or-string: true
              report:
                description: Gives each rank the file DISPATCH_REPORT, to leave a one-word report in. Reports are
                  kept in status, and later executions get those of all ranks in DISPATCH_REPORTED. Batches use
                  it to skip finished tasks.
                type: boolean
              resources:
                description: What each rank needs.
                properties:
                  cpu:
                    description: Cores requested for each node, such as 2 or 500m.
                    x-kubernetes-preserve-unknown-fields: true
                  gpuResource:
                    description: 'The name under which the cluster offers GPUs. Default: nvidia.com/gpu.'
                    maxLength: 512
                    type: string
                  gpus:
                    description: GPUs for each node.
                    type: integer
                  memory:
                    description: Memory for each node, such as 4Gi. It is both the request and the limit.
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              setup:
                description: Shell lines that run before the command, in its environment. The first that fails ends
                  the rank.
                items:
                  maxLength: 131000
                  type: string
                maxItems: 256
                type: array
              slurm:
                description: For a backend with the slurm adapter.
                properties:
                  account:
                    description: The account that the job is charged to.
                    maxLength: 512
                    type: string
                  launcher:
                    description: 'srun starts the command once on each node. none starts it once in all, for a command
                      such as mpirun that starts its own ranks. Default: srun.'
                    enum:
                    - srun
                    - none
                    type: string
                  options:
                    description: More options for sbatch, each one --name or --name=value. Those that the operator
                      sets are refused.
                    items:
                      maxLength: 1024
                      type: string
                    maxItems: 64
                    type: array
                  qos:
                    description: Its quality of service.
                    maxLength: 512
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              submit:
                description: How a submission is retried when the scheduler refuses it for now, or does not answer.
                properties:
                  factor:
                    description: 'What each wait is multiplied by to give the next. Default: 2.'
                    type: number
                  firstWait:
                    description: 'The wait before the first retry. Default: 10s.'
                    x-kubernetes-int-or-string: true
                  maxRetries:
                    description: 'How many attempts may follow a submission''s first, after temporary refusals or
                      no answer. Default: 10.'
                    type: integer
                  maxWait:
                    description: The longest wait.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              timeLimit:
                description: How long an execution may run, from the start of its first rank. Past it the cause
                  is time-limit.
                x-kubernetes-int-or-string: true
              ttlAfterFinished:
                description: Deletes the job this long after it has settled, unless an escalation is open or a dependent
                  still needs it. It can be set, changed or removed at any time.
                x-kubernetes-int-or-string: true
              unresolvedAge:
                description: 'How long an attempt that got no answer is looked for before policy.unmatched applies.
                  Default: 10m.'
                x-kubernetes-int-or-string: true
              upload:
                description: A packed folder, which becomes the working directory. `kubectl dispatch run --upload`
                  writes this.
                properties:
                  configMap:
                    description: The ConfigMap that holds the archive, a tar.gz file under the key upload.tar.gz.
                    maxLength: 253
                    type: string
                  sha256:
                    description: The archive's SHA-256, in hex. No rank starts from other bytes.
                    maxLength: 64
                    type: string
                  url:
                    description: 'Instead of configMap: the archive in a bucket.'
                    maxLength: 512
                    type: string
                required:
                - sha256
                type: object
                x-kubernetes-preserve-unknown-fields: true
              workingDir:
                description: The folder in which the command starts.
                maxLength: 4096
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: What the operator has recorded.
            properties:
              answers:
                description: Every answer, and what came of it.
                items:
                  properties:
                    action:
                      description: What it asked for.
                      type: string
                    detail:
                      description: Why it was ignored.
                      type: string
                    id:
                      description: The answer's id in spec.answers.
                      type: string
                    note:
                      description: Its note.
                      type: string
                    recordedAt:
                      description: When it was recorded.
                      format: date-time
                      type: string
                    result:
                      description: Whether it changed anything.
                      type: string
                    target:
                      description: What it named.
                      type: string
                  required:
                  - id
                  - action
                  - result
                  - recordedAt
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              backend:
                description: 'After a move: the name of the backend that it is on.'
                type: string
              budgets:
                description: How much of each rule's budget is spent.
                items:
                  properties:
                    checkpoint:
                      description: 'With refill: the highest step that was known when the losses were last counted.'
                      type: integer
                    rule:
                      description: The rule's number.
                      type: integer
                    sinceStart:
                      description: 'With refill: how many of those losses came since a lost execution last started.
                        If that one turns out to have published a higher step, only they still count.'
                      type: integer
                    spent:
                      description: 'How often it has acted. With refill: only on the losses since the highest step
                        was published.'
                      type: integer
                  required:
                  - rule
                  - spent
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              cancelledAt:
                description: When the cancel was recorded.
                format: date-time
                type: string
              checkpointWarning:
                description: Present if the job has an isolated checkpoint and was seen not to call the helper,
                  so that reruns start from zero. It names the fix, and goes if the job turns out to call the helper.
                type: string
              conditions:
                description: Planned, Held, Escalated, Complete, Failed and Settled; and one of Ready, Reconciling
                  and Stalled.
                items:
                  properties:
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds. This release never writes Unknown.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dependencies:
                description: The jobs and batches that must succeed first.
                items:
                  properties:
                    batchUid:
                      description: The UID of the batch that it is bound to.
                      type: string
                    clash:
                      description: Whether the entry is a bare name that both a job and a batch had.
                      type: boolean
                    name:
                      description: An entry of after.
                      type: string
                    succeeded:
                      description: Whether it was seen to succeed.
                      type: boolean
                    uid:
                      description: The UID of the job that it is bound to. Absent if it is bound to a batch, or
                        to nothing yet.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              escalations:
                description: Every escalation, including those that are over.
                items:
                  properties:
                    abandoned:
                      description: Whether a person said to stop waiting for what it names.
                      type: boolean
                    ackedAt:
                      description: When a person acknowledged or abandoned it.
                      format: date-time
                      type: string
                    announcedAt:
                      description: When its Warning Event was stored.
                      format: date-time
                      type: string
                    committedAt:
                      description: When it was committed.
                      format: date-time
                      type: string
                    deliveredAt:
                      description: When the operator's delivery target took it. Empty if there is no target.
                      format: date-time
                      type: string
                    detail:
                      description: What happened, and the command that answers it.
                      type: string
                    id:
                      description: Its kind, and what it is about. Each id is committed once.
                      type: string
                    overtakenAt:
                      description: When what it reports stopped being true.
                      format: date-time
                      type: string
                  required:
                  - detail
                  - id
                  - committedAt
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              executions:
                description: The latest executions.
                items:
                  properties:
                    aliveAt:
                      description: 'With hangTimeout: its latest known sign of life.'
                      format: date-time
                      type: string
                    attempt:
                      description: The attempt whose objects run it.
                      type: integer
                    cause:
                      description: Why it ended; none means success. Absent while it has not ended.
                      type: string
                    checkpoint:
                      description: The last step that it published.
                      type: integer
                    detail:
                      description: What happened, with the error or the end of that rank's output.
                      type: string
                    endedAt:
                      description: When it ended.
                      format: date-time
                      type: string
                    epoch:
                      description: Its DISPATCH_EPOCH.
                      type: integer
                    evidence:
                      description: The few lines that show the error.
                      type: string
                    exitCode:
                      description: The exit code of the rank that exited first.
                      type: integer
                    heldAt:
                      description: When the job was held after its loss.
                      format: date-time
                      type: string
                    hint:
                      description: What to do about the reason.
                      type: string
                    id:
                      description: Its DISPATCH_ATTEMPT.
                      type: string
                    incomplete:
                      description: Whether some of its ranks have started and others have not. That time does not
                        count as running.
                      type: boolean
                    keptUntil:
                      description: When it published that step. If it is lost, what it ran after this is thrown
                        away.
                      format: date-time
                      type: string
                    node:
                      description: That rank's node.
                      type: string
                    object:
                      description: That rank's object.
                      type: string
                    openedAt:
                      description: When all of its objects were first seen open.
                      format: date-time
                      type: string
                    placedAt:
                      description: 'With gang: when every rank was seen to have a node. The barrier is lifted only
                        once this is recorded.'
                      format: date-time
                      type: string
                    provisional:
                      description: An exit, a hang or a time limit that becomes the cause, unless stopping the ranks
                        shows what led to it.
                      properties:
                        cause:
                          description: Why it ended; none means success. Absent while it has not ended.
                          type: string
                        detail:
                          description: What happened, with the error or the end of that rank's output.
                          type: string
                        endedAt:
                          description: When it ended.
                          format: date-time
                          type: string
                        evidence:
                          description: The few lines that show the error.
                          type: string
                        exitCode:
                          description: The exit code of the rank that exited first.
                          type: integer
                        hint:
                          description: What to do about the reason.
                          type: string
                        node:
                          description: That rank's node.
                          type: string
                        object:
                          description: That rank's object.
                          type: string
                        rank:
                          description: The rank at fault. Absent if the evidence singles out none.
                          type: integer
                        reason:
                          description: What lies behind the cause, if a signature or the health of a node shows
                            that.
                          type: string
                        summary:
                          description: 'Where detail includes output: the sentence that it starts with.'
                          type: string
                        suspects:
                          description: 'After a hang: the ranks that it may have begun on, the one that fell silent
                            first at the top. At most 8.'
                          items:
                            properties:
                              lastOutputAt:
                                description: When it last wrote anything.
                                format: date-time
                                type: string
                              node:
                                description: Its node.
                                type: string
                              rank:
                                description: A rank that may have caused the hang.
                                type: integer
                            required:
                            - rank
                            - lastOutputAt
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    rank:
                      description: The rank at fault. Absent if the evidence singles out none.
                      type: integer
                    ranksAtOnce:
                      description: 'For an array: how many of its ranks ran at a time, on average.'
                      type: number
                    reason:
                      description: What lies behind the cause, if a signature or the health of a node shows that.
                      type: string
                    releasedAt:
                      description: When that hold ended.
                      format: date-time
                      type: string
                    resumedFrom:
                      description: The step of the checkpoint that it resumed from. Absent if it started from zero,
                        or has not said.
                      type: integer
                    runningAt:
                      description: When its last rank started.
                      format: date-time
                      type: string
                    scheduledAt:
                      description: 'Until the job has run: when its last rank got a node.'
                      format: date-time
                      type: string
                    startedAt:
                      description: When its first rank started.
                      format: date-time
                      type: string
                    stoppedAt:
                      description: 'After a loss: when its last rank stopped, or was given up with its node.'
                      format: date-time
                      type: string
                    submission:
                      description: The submission that it belongs to.
                      type: integer
                    summary:
                      description: 'Where detail includes output: the sentence that it starts with.'
                      type: string
                    suspects:
                      description: 'After a hang: the ranks that it may have begun on, the one that fell silent
                        first at the top. At most 8.'
                      items:
                        properties:
                          lastOutputAt:
                            description: When it last wrote anything.
                            format: date-time
                            type: string
                          node:
                            description: Its node.
                            type: string
                          rank:
                            description: A rank that may have caused the hang.
                            type: integer
                        required:
                        - rank
                        - lastOutputAt
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    suspendedAt:
                      description: Since when it is suspended.
                      format: date-time
                      type: string
                    suspendedBeforeCheckpoint:
                      description: How many of those seconds came before keptUntil.
                      type: integer
                    suspendedSeconds:
                      description: How long the scheduler's suspensions of it lasted, apart from one that is not
                        over.
                      type: integer
                    tasksKept:
                      description: 'For a batch''s job: how many successes of tasks its ranks reported.'
                      type: integer
                  required:
                  - id
                  - epoch
                  - submission
                  - attempt
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              expiry:
                description: 'With ttlAfterFinished, once it has settled: when it is deleted.'
                properties:
                  at:
                    description: When it is deleted, unless that is postponed.
                    format: date-time
                    type: string
                  postponedBy:
                    description: What keeps it from being deleted. The deletion goes ahead once that is over.
                    type: string
                required:
                - at
                type: object
                x-kubernetes-preserve-unknown-fields: true
              folded:
                description: Counts of the history that is no longer listed.
                properties:
                  attempts:
                    description: How many old attempts are no longer listed.
                    type: integer
                  executions:
                    additionalProperties:
                      type: integer
                    description: How many old executions are no longer listed, by cause.
                    type: object
                  losses:
                    description: What their losses cost. Past 16 entries, the rarest give up their node and reason,
                      and are merged.
                    items:
                      properties:
                        cause:
                          description: The cause of these losses.
                          type: string
                        count:
                          description: How many there were.
                          type: integer
                        heldSeconds:
                          description: The time that they were held for.
                          type: integer
                        lostGpuHours:
                          description: The GPU time that they threw away.
                          type: number
                        lostSeconds:
                          description: The running time that they threw away.
                          type: integer
                        node:
                          description: The node on which they began.
                          type: string
                        reason:
                          description: Their reason.
                          type: string
                        recoveringSeconds:
                          description: The time that it took to run again.
                          type: integer
                      required:
                      - cause
                      - count
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  submissions:
                    description: How many old submissions are no longer listed.
                    type: integer
                  unstopped:
                    description: How many attempts no longer list their objects, although those were not seen to
                      end.
                    type: integer
                  usage:
                    description: The part of status.usage that those executions account for.
                    properties:
                      goodput:
                        description: keptSeconds as a share of all the seconds, from 0 to 1.
                        type: number
                      gpuHours:
                        description: The time that it ran, times its GPUs.
                        type: number
                      heldSeconds:
                        description: Waiting for a person.
                        type: integer
                      keptSeconds:
                        description: Running, with the work kept. A live execution counts here until it is lost.
                        type: integer
                      lostGpuHours:
                        description: The part of that which was thrown away.
                        type: number
                      lostSeconds:
                        description: Running, with the work then thrown away.
                        type: integer
                      queuedSeconds:
                        description: Waiting for its first nodes, and for the jobs in after. Also time that the
                          scheduler suspended it for.
                        type: integer
                      recoveringSeconds:
                        description: From a loss until all ranks ran again, apart from holds.
                        type: integer
                      startingSeconds:
                        description: From having its first nodes until all ranks ran.
                        type: integer
                      until:
                        description: The seconds add up to the time from its creation to this. They are updated
                          only when status changes anyway.
                        format: date-time
                        type: string
                    required:
                    - queuedSeconds
                    - startingSeconds
                    - keptSeconds
                    - lostSeconds
                    - recoveringSeconds
                    - heldSeconds
                    - gpuHours
                    - lostGpuHours
                    - goodput
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              hold:
                description: The hold in force.
                properties:
                  announcedAt:
                    description: When its Warning Event was stored.
                    format: date-time
                    type: string
                  cause:
                    description: The cause that led to it.
                    type: string
                  deadline:
                    description: When it escalates. The hold stays after that.
                    format: date-time
                    type: string
                  deliveredAt:
                    description: When the operator's delivery target took it. Empty if there is no target.
                    format: date-time
                    type: string
                  detail:
                    description: What happened, and the command that answers it.
                    type: string
                  instance:
                    description: The target to name in a release.
                    type: string
                  rule:
                    description: The rule that led to it.
                    type: integer
                required:
                - detail
                - instance
                - cause
                - rule
                - deadline
                type: object
                x-kubernetes-preserve-unknown-fields: true
              message:
                description: What it is doing or waiting for, and until when.
                type: string
              moves:
                description: Every move to a fallback.
                items:
                  properties:
                    at:
                      description: When it moved.
                      format: date-time
                      type: string
                    cleared:
                      description: Whether all that it left where it was before was seen to have ended or gone.
                      type: boolean
                    fallback:
                      description: The fallback that the job moved to.
                      type: string
                    submission:
                      description: Its first submission there.
                      type: integer
                  required:
                  - fallback
                  - submission
                  - at
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                type: integer
              outcome:
                description: How it ended. A job's outcome never changes; a batch's can be reopened.
                properties:
                  at:
                    description: When the outcome was recorded.
                    format: date-time
                    type: string
                  cause:
                    description: Why.
                    type: string
                  detail:
                    description: Why, in words.
                    type: string
                  result:
                    description: How the job ended.
                    type: string
                required:
                - result
                - cause
                - detail
                - at
                type: object
                x-kubernetes-preserve-unknown-fields: true
              phase:
                description: Its state, in one word.
                type: string
              plan:
                description: Who recovers from which failure. It is stored before anything is created.
                properties:
                  checkpoint:
                    description: How checkpoints are kept.
                    type: string
                  fallbacks:
                    description: What differs at each fallback.
                    items:
                      properties:
                        enforcers:
                          description: Who carries out each rule there.
                          items:
                            type: string
                          type: array
                        identityWeakened:
                          description: Why two runs there could share one DISPATCH_ATTEMPT. Absent when they cannot.
                          type: string
                        leftBehind:
                          description: The fields of the spec that its backend cannot read.
                          items:
                            type: string
                          type: array
                        name:
                          description: The fallback's name.
                          type: string
                        resolved:
                          description: The settings that the job runs with there. A backend's signatures stand only
                            where the plan first names it.
                          properties:
                            array:
                              description: Whether they are independent.
                              type: boolean
                            backend:
                              description: Where the job is submitted. Editing a DispatchBackend does not change
                                it.
                              properties:
                                adapter:
                                  description: Its adapter.
                                  type: string
                                name:
                                  description: The backend's name.
                                  type: string
                                outside:
                                  description: Whether its objects are outside Kubernetes, so that deleting the
                                    job has to wait for them.
                                  type: boolean
                                settings:
                                  description: Its settings when the job was submitted.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              - adapter
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            cleanupDeadline:
                              description: How long the finished job may stay unsettled.
                              type: string
                            factor:
                              description: What each wait is multiplied by.
                              type: number
                            firstWait:
                              description: The wait before the first retry.
                              type: string
                            gang:
                              description: Present if the ranks wait at a barrier until each has a node.
                              properties:
                                timeout:
                                  description: 'How long some ranks may hold nodes while others have none. The attempt
                                    is then given back, and made again with twice this time. Default: 2m.'
                                  x-kubernetes-int-or-string: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            hangTimeout:
                              description: How long all ranks may show no sign of life.
                              type: string
                            launchLimit:
                              description: How long a rank that has a node may take to start.
                              type: string
                            maxRetries:
                              description: How many attempts may follow a submission's first.
                              type: integer
                            maxWait:
                              description: The longest wait.
                              type: string
                            nodeLostAfter:
                              description: How long a rank's node may be not Ready.
                              type: string
                            nodeSilentAfter:
                              description: How long a rank's node may go without renewing its Lease.
                              type: string
                            nodes:
                              description: The number of ranks.
                              type: integer
                            queue:
                              description: The scheduler's queue.
                              type: string
                            queueLimit:
                              description: How long a rank may wait for a node.
                              type: string
                            report:
                              description: Whether they leave reports.
                              type: boolean
                            resources:
                              description: What each rank of the first submission gets.
                              properties:
                                cpu:
                                  description: Cores requested for each node, such as 2 or 500m.
                                  x-kubernetes-preserve-unknown-fields: true
                                gpuResource:
                                  description: 'The name under which the cluster offers GPUs. Default: nvidia.com/gpu.'
                                  type: string
                                gpus:
                                  description: GPUs for each node.
                                  type: integer
                                memory:
                                  description: Memory for each node, such as 4Gi. It is both the request and the
                                    limit.
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            signatures:
                              description: The backend's signatures when the job was submitted.
                              items:
                                properties:
                                  contains:
                                    description: Text to look for in the lines with which a rank failed. It is plain
                                      text, not a pattern, and case counts.
                                    type: string
                                  hint:
                                    description: What to do about it.
                                    type: string
                                  reason:
                                    description: The reason that it gives, a new one or a built-in one.
                                    type: string
                                required:
                                - reason
                                - contains
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                            timeLimit:
                              description: The first submission's time limit.
                              type: string
                            unresolvedAge:
                              description: How long an attempt that got no answer is looked for.
                              type: string
                          required:
                          - backend
                          - nodes
                          - launchLimit
                          - nodeLostAfter
                          - maxRetries
                          - firstWait
                          - factor
                          - unresolvedAge
                          - cleanupDeadline
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        unverified:
                          description: Capabilities that the job relies on and its backend cannot confirm.
                          items:
                            type: string
                          type: array
                        unverifiedRules:
                          description: Rules taken on trust there.
                          items:
                            type: integer
                          type: array
                      required:
                      - name
                      - resolved
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  identityWeakened:
                    description: Why two runs could share one DISPATCH_ATTEMPT. Absent when they cannot.
                    type: string
                  resolved:
                    description: The settings that the job starts with, with every default filled in.
                    properties:
                      array:
                        description: Whether they are independent.
                        type: boolean
                      backend:
                        description: Where the job is submitted. Editing a DispatchBackend does not change it.
                        properties:
                          adapter:
                            description: Its adapter.
                            type: string
                          name:
                            description: The backend's name.
                            type: string
                          outside:
                            description: Whether its objects are outside Kubernetes, so that deleting the job has
                              to wait for them.
                            type: boolean
                          settings:
                            description: Its settings when the job was submitted.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        - adapter
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      cleanupDeadline:
                        description: How long the finished job may stay unsettled.
                        type: string
                      factor:
                        description: What each wait is multiplied by.
                        type: number
                      firstWait:
                        description: The wait before the first retry.
                        type: string
                      gang:
                        description: Present if the ranks wait at a barrier until each has a node.
                        properties:
                          timeout:
                            description: 'How long some ranks may hold nodes while others have none. The attempt
                              is then given back, and made again with twice this time. Default: 2m.'
                            x-kubernetes-int-or-string: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      hangTimeout:
                        description: How long all ranks may show no sign of life.
                        type: string
                      launchLimit:
                        description: How long a rank that has a node may take to start.
                        type: string
                      maxRetries:
                        description: How many attempts may follow a submission's first.
                        type: integer
                      maxWait:
                        description: The longest wait.
                        type: string
                      nodeLostAfter:
                        description: How long a rank's node may be not Ready.
                        type: string
                      nodeSilentAfter:
                        description: How long a rank's node may go without renewing its Lease.
                        type: string
                      nodes:
                        description: The number of ranks.
                        type: integer
                      queue:
                        description: The scheduler's queue.
                        type: string
                      queueLimit:
                        description: How long a rank may wait for a node.
                        type: string
                      report:
                        description: Whether they leave reports.
                        type: boolean
                      resources:
                        description: What each rank of the first submission gets.
                        properties:
                          cpu:
                            description: Cores requested for each node, such as 2 or 500m.
                            x-kubernetes-preserve-unknown-fields: true
                          gpuResource:
                            description: 'The name under which the cluster offers GPUs. Default: nvidia.com/gpu.'
                            type: string
                          gpus:
                            description: GPUs for each node.
                            type: integer
                          memory:
                            description: Memory for each node, such as 4Gi. It is both the request and the limit.
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      signatures:
                        description: The backend's signatures when the job was submitted.
                        items:
                          properties:
                            contains:
                              description: Text to look for in the lines with which a rank failed. It is plain text,
                                not a pattern, and case counts.
                              type: string
                            hint:
                              description: What to do about it.
                              type: string
                            reason:
                              description: The reason that it gives, a new one or a built-in one.
                              type: string
                          required:
                          - reason
                          - contains
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                      timeLimit:
                        description: The first submission's time limit.
                        type: string
                      unresolvedAge:
                        description: How long an attempt that got no answer is looked for.
                        type: string
                    required:
                    - backend
                    - nodes
                    - launchLimit
                    - nodeLostAfter
                    - maxRetries
                    - firstWait
                    - factor
                    - unresolvedAge
                    - cleanupDeadline
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  rules:
                    description: Each rule, and who enforces it.
                    items:
                      properties:
                        effective:
                          description: The rule as it takes effect. It differs only with a shared checkpoint.
                          properties:
                            action:
                              description: 'resubmit: submit anew. restart: run again on the same nodes. requeue:
                                back to the scheduler''s queue. hold: wait for a person. escalate: fail the job
                                and call a person.'
                              type: string
                            avoidNodes:
                              description: 'With resubmit: keep later submissions off the node on which the loss
                                began.'
                              type: boolean
                            backoff:
                              description: 'How long to wait after the loss before running again. Without it nothing
                                is waited, unless executions keep being lost within a minute: the wait then doubles
                                from 1s up to 5m.'
                              x-kubernetes-int-or-string: true
                            budget:
                              description: How often the rule may act. Required on resubmit, restart and requeue.
                              type: integer
                            causes:
                              description: The causes that the rule covers. Only one rule may cover each, apart
                                from rules that exitCodes or reasons narrow. None may cover none or cancelled.
                              items:
                                type: string
                              type: array
                            exitCodes:
                              description: Narrows non-zero-exit to these codes. A rule without it takes the codes
                                that no other rule names.
                              items:
                                type: integer
                              type: array
                            fallBack:
                              description: 'With resubmit: submit at the next of fallbacks. After the last, the
                                job is resubmitted there.'
                              type: boolean
                            grow:
                              description: 'With resubmit: ask for more each time.'
                              properties:
                                memory:
                                  description: Raises resources.memory.
                                  properties:
                                    percent:
                                      description: How much to add each time, as a percentage of the last request.
                                      type: integer
                                    upTo:
                                      description: The most that the job will ask for.
                                      x-kubernetes-preserve-unknown-fields: true
                                  required:
                                  - percent
                                  - upTo
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                timeLimit:
                                  description: Raises timeLimit.
                                  properties:
                                    percent:
                                      description: How much to add each time, as a percentage of the last limit.
                                      type: integer
                                    upTo:
                                      description: The longest limit that the job will get.
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - percent
                                  - upTo
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            holdFor:
                              description: 'How long a hold may last before it escalates. Required on hold and with
                                whenSpent: hold.'
                              x-kubernetes-int-or-string: true
                            name:
                              description: A name that the accept lists take in place of the rule's number.
                              type: string
                            reasons:
                              description: Narrows the rule to losses with one of these reasons. It then outranks
                                a rule without reasons.
                              items:
                                type: string
                              type: array
                            refill:
                              description: 'checkpoint: the budget counts only the losses since a step above all
                                earlier ones was published. It needs an isolated checkpoint, and is not for batches
                                or arrays.'
                              type: string
                            whenSpent:
                              description: 'What follows a loss once the budget is spent. fall-back resubmits at
                                the next of fallbacks, and fails after the last; such a rule has its budget anew
                                at each. Default: fail.'
                              type: string
                          required:
                          - causes
                          - action
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        enforcer:
                          description: Who carries the rule out.
                          type: string
                        index:
                          description: The rule's number.
                          type: integer
                        rule:
                          description: The rule as written.
                          properties:
                            action:
                              description: 'resubmit: submit anew. restart: run again on the same nodes. requeue:
                                back to the scheduler''s queue. hold: wait for a person. escalate: fail the job
                                and call a person.'
                              type: string
                            avoidNodes:
                              description: 'With resubmit: keep later submissions off the node on which the loss
                                began.'
                              type: boolean
                            backoff:
                              description: 'How long to wait after the loss before running again. Without it nothing
                                is waited, unless executions keep being lost within a minute: the wait then doubles
                                from 1s up to 5m.'
                              x-kubernetes-int-or-string: true
                            budget:
                              description: How often the rule may act. Required on resubmit, restart and requeue.
                              type: integer
                            causes:
                              description: The causes that the rule covers. Only one rule may cover each, apart
                                from rules that exitCodes or reasons narrow. None may cover none or cancelled.
                              items:
                                type: string
                              type: array
                            exitCodes:
                              description: Narrows non-zero-exit to these codes. A rule without it takes the codes
                                that no other rule names.
                              items:
                                type: integer
                              type: array
                            fallBack:
                              description: 'With resubmit: submit at the next of fallbacks. After the last, the
                                job is resubmitted there.'
                              type: boolean
                            grow:
                              description: 'With resubmit: ask for more each time.'
                              properties:
                                memory:
                                  description: Raises resources.memory.
                                  properties:
                                    percent:
                                      description: How much to add each time, as a percentage of the last request.
                                      type: integer
                                    upTo:
                                      description: The most that the job will ask for.
                                      x-kubernetes-preserve-unknown-fields: true
                                  required:
                                  - percent
                                  - upTo
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                timeLimit:
                                  description: Raises timeLimit.
                                  properties:
                                    percent:
                                      description: How much to add each time, as a percentage of the last limit.
                                      type: integer
                                    upTo:
                                      description: The longest limit that the job will get.
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - percent
                                  - upTo
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            holdFor:
                              description: 'How long a hold may last before it escalates. Required on hold and with
                                whenSpent: hold.'
                              x-kubernetes-int-or-string: true
                            name:
                              description: A name that the accept lists take in place of the rule's number.
                              type: string
                            reasons:
                              description: Narrows the rule to losses with one of these reasons. It then outranks
                                a rule without reasons.
                              items:
                                type: string
                              type: array
                            refill:
                              description: 'checkpoint: the budget counts only the losses since a step above all
                                earlier ones was published. It needs an isolated checkpoint, and is not for batches
                                or arrays.'
                              type: string
                            whenSpent:
                              description: 'What follows a loss once the budget is spent. fall-back resubmits at
                                the next of fallbacks, and fails after the last; such a rule has its budget anew
                                at each. Default: fail.'
                              type: string
                          required:
                          - causes
                          - action
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - index
                      - rule
                      - effective
                      - enforcer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  summary:
                    description: The plan in sentences.
                    items:
                      type: string
                    type: array
                  uncovered:
                    description: The causes that no rule wholly covers. They fail the job.
                    items:
                      type: string
                    type: array
                  unmatched:
                    description: What becomes of an attempt that stays unresolved.
                    type: string
                  unverified:
                    description: Capabilities that the job relies on and the backend cannot confirm.
                    items:
                      type: string
                    type: array
                  unverifiedRules:
                    description: Rules taken on trust through acceptUnverified.
                    items:
                      type: integer
                    type: array
                required:
                - summary
                - rules
                - uncovered
                - checkpoint
                - unmatched
                - resolved
                type: object
                x-kubernetes-preserve-unknown-fields: true
              progress:
                description: How far it is. Absent until it reports a step, or publishes or resumes a checkpoint.
                properties:
                  at:
                    description: When this was recorded.
                    format: date-time
                    type: string
                  checkpoint:
                    description: The last step that it published.
                    type: integer
                  highestCheckpoint:
                    description: The highest step that it has ever published.
                    type: integer
                  secondsPerStep:
                    description: Its pace, once an execution has reported two steps.
                    type: number
                  step:
                    description: The latest step that the job reported. It goes back when a rerun resumes.
                    type: integer
                  stepAt:
                    description: When the job reached that step. Absent if it only resumed there.
                    format: date-time
                    type: string
                  summary:
                    description: The step and the total, for the column of `kubectl get`.
                    type: string
                  total:
                    description: How many steps there are, if the job said so.
                    type: integer
                type: object
                x-kubernetes-preserve-unknown-fields: true
              quickLosses:
                description: How many executions in a row were lost within a minute. A rule without a backoff waits
                  longer after each.
                type: integer
              reason:
                description: The reason of the loss that the job failed with, is held for or is recovering from.
                type: string
              recovery:
                description: The rerun that is decided and not yet submitted.
                properties:
                  action:
                    description: How the job will run again.
                    type: string
                  fallback:
                    description: The fallback that it will move to.
                    type: string
                  notBefore:
                    description: The end of the backoff.
                    format: date-time
                    type: string
                  rule:
                    description: The rule whose grow and avoidNodes apply.
                    type: integer
                  sameNodes:
                    description: 'For a restart: the node of each rank.'
                    items:
                      type: string
                    type: array
                required:
                - action
                - notBefore
                type: object
                x-kubernetes-preserve-unknown-fields: true
              refusal:
                description: Why it was refused. It then creates nothing, and is planned again when it is edited.
                properties:
                  class:
                    description: 'Invalid: the spec is wrong. Unsupported: the backend cannot do it. Rejected: nobody
                      enforces it.'
                    type: string
                  message:
                    description: What is wrong, and what to change.
                    type: string
                  step:
                    description: The planning step that refused, from 1 to 8.
                    type: integer
                required:
                - class
                - step
                - message
                type: object
                x-kubernetes-preserve-unknown-fields: true
              reports:
                description: 'With spec.report: the latest report of each rank, or - for none.'
                items:
                  type: string
                type: array
              reportsFinal:
                description: Whether the job has finished, and no more reports are waited for.
                type: boolean
              result:
                description: The JSON object that rank 0 wrote to DISPATCH_RESULT, as text.
                type: string
              resultWarning:
                description: Present if something was written to DISPATCH_RESULT that is too large or malformed,
                  or could not be kept.
                type: string
              specHash:
                description: A hash of the spec as it was submitted. Nothing ever runs from a spec that differs.
                type: string
              submissions:
                description: The latest submissions.
                items:
                  properties:
                    attempts:
                      description: Its attempts to get objects from the scheduler.
                      items:
                        properties:
                          cleared:
                            description: Whether all of its recorded objects were seen to have ended or gone.
                            type: boolean
                          detail:
                            description: What went wrong, in the scheduler's words.
                            type: string
                          digest:
                            description: 'Instead of objects, for many ranks: six characters for each rank, from
                              a hash of its object''s UID.'
                            type: string
                          epoch:
                            description: The DISPATCH_EPOCH that its objects carry.
                            type: integer
                          intendedAt:
                            description: When the intent to make it was recorded.
                            format: date-time
                            type: string
                          number:
                            description: Counted from 1 within the submission.
                            type: integer
                          objects:
                            description: The objects that it got.
                            items:
                              properties:
                                name:
                                  description: namespace/name, or the scheduler's id.
                                  type: string
                                rank:
                                  description: The rank that it runs. Absent if it stands for all ranks.
                                  type: integer
                                uid:
                                  description: Its UID, which a later object of the same name does not share.
                                  type: string
                              required:
                              - name
                              - uid
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          refusal:
                            description: How the scheduler refused it.
                            type: string
                          reruns:
                            description: How often the scheduler ran its objects again by itself.
                            type: integer
                          retryAt:
                            description: When the next attempt is due.
                            format: date-time
                            type: string
                          state:
                            description: Only the objects of a Chosen attempt are ever opened.
                            type: string
                        required:
                        - number
                        - state
                        - epoch
                        - intendedAt
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    avoidNodes:
                      description: Nodes that it must not run on.
                      items:
                        type: string
                      type: array
                    epoch:
                      description: The epoch of its latest execution, or of the one that is being submitted.
                      type: integer
                    fallback:
                      description: The fallback that it went to. Absent if it went where the spec itself says.
                      type: string
                    memory:
                      description: What rules have grown the memory for each rank to.
                      type: string
                    number:
                      description: Counted from 1.
                      type: integer
                    placement:
                      description: Present while the ranks of its latest execution have trouble getting nodes together.
                      properties:
                        givenBack:
                          description: How many attempts were given back.
                          type: integer
                        partialSince:
                          description: Since when only some of the ranks have got nodes.
                          format: date-time
                          type: string
                        retryAt:
                          description: When the next attempt is due, if the last one was given back.
                          format: date-time
                          type: string
                        since:
                          description: When the first attempt was opened. queueLimit counts from here.
                          format: date-time
                          type: string
                      required:
                      - since
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    resolved:
                      description: The settings that it runs with. If they are absent, they are the plan's with
                        memory and timeLimit applied.
                      properties:
                        backend:
                          description: The backend's name. The plan has its address.
                          type: string
                        queue:
                          description: The scheduler's queue.
                          type: string
                        resources:
                          description: What each rank gets.
                          properties:
                            cpu:
                              description: Cores requested for each node, such as 2 or 500m.
                              x-kubernetes-preserve-unknown-fields: true
                            gpuResource:
                              description: 'The name under which the cluster offers GPUs. Default: nvidia.com/gpu.'
                              type: string
                            gpus:
                              description: GPUs for each node.
                              type: integer
                            memory:
                              description: Memory for each node, such as 4Gi. It is both the request and the limit.
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        timeLimit:
                          description: The time limit.
                          type: string
                      required:
                      - backend
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    retries:
                      description: How many retries it has taken to submit that execution.
                      type: integer
                    sameNodes:
                      description: 'While a restart is submitted: the node of each rank.'
                      items:
                        type: string
                      type: array
                    silentNodes:
                      description: How many of those, at the end of the list, fell silent and are avoided only until
                        they are back.
                      type: integer
                    timeLimit:
                      description: What rules have grown the time limit to.
                      type: string
                  required:
                  - number
                  - epoch
                  - attempts
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              taskFailures:
                description: 'For a batch and its jobs: why tasks failed, the commonest way first. At most 8 ways
                  are listed.'
                items:
                  properties:
                    count:
                      description: How many tasks failed in this way.
                      type: integer
                    error:
                      description: The error of one of them, in a line.
                      type: string
                    evidence:
                      description: The few lines that show the error.
                      type: string
                    example:
                      description: That task.
                      type: integer
                    hint:
                      description: What to do about the reason.
                      type: string
                    rank:
                      description: 'If a task has several ranks: the one that showed the error.'
                      type: integer
                    reason:
                      description: What lies behind their errors, if a signature shows that.
                      type: string
                    role:
                      description: 'With rank: own if the error is that rank''s own, victim if it is another''s,
                        and either-end if it may be either.'
                      type: string
                    tasks:
                      description: Those tasks, as ranges. At most 40 ranges are listed.
                      type: string
                  required:
                  - count
                  - tasks
                  - error
                  - example
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              taskReading:
                description: 'For a batch''s job with failed tasks: how far its output has been read for their errors.'
                properties:
                  attempt:
                    description: The submission and attempt whose output was read last.
                    type: string
                  failures:
                    description: 'For each task, in the order in which they run: its place in taskFailures, or a
                      dot.'
                    type: string
                  ranks:
                    description: The ranks of it that were read, as ranges.
                    type: string
                required:
                - attempt
                - ranks
                type: object
                x-kubernetes-preserve-unknown-fields: true
              trouble:
                description: Present while the operator's calls to the scheduler or the API server keep failing.
                properties:
                  detail:
                    description: Why they fail.
                    type: string
                  since:
                    description: When the calls were first recorded as failing.
                    format: date-time
                    type: string
                required:
                - since
                - detail
                type: object
                x-kubernetes-preserve-unknown-fields: true
              usage:
                description: Where its time went.
                properties:
                  goodput:
                    description: keptSeconds as a share of all the seconds, from 0 to 1.
                    type: number
                  gpuHours:
                    description: The time that it ran, times its GPUs.
                    type: number
                  heldSeconds:
                    description: Waiting for a person.
                    type: integer
                  keptSeconds:
                    description: Running, with the work kept. A live execution counts here until it is lost.
                    type: integer
                  lostGpuHours:
                    description: The part of that which was thrown away.
                    type: number
                  lostSeconds:
                    description: Running, with the work then thrown away.
                    type: integer
                  queuedSeconds:
                    description: Waiting for its first nodes, and for the jobs in after. Also time that the scheduler
                      suspended it for.
                    type: integer
                  recoveringSeconds:
                    description: From a loss until all ranks ran again, apart from holds.
                    type: integer
                  startingSeconds:
                    description: From having its first nodes until all ranks ran.
                    type: integer
                  until:
                    description: The seconds add up to the time from its creation to this. They are updated only
                      when status changes anyway.
                    format: date-time
                    type: string
                required:
                - queuedSeconds
                - startingSeconds
                - keptSeconds
                - lostSeconds
                - recoveringSeconds
                - heldSeconds
                - gpuHours
                - lostGpuHours
                - goodput
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-map-type: atomic
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - messageExpression: '(!((has(self.spec.backend) ? has(oldSelf.spec.backend) && self.spec.backend == oldSelf.spec.backend
            : !has(oldSelf.spec.backend))) ? ''spec.backend cannot change'' : !((has(self.spec.image) ? has(oldSelf.spec.image)
            && self.spec.image == oldSelf.spec.image : !has(oldSelf.spec.image))) ? ''spec.image cannot change''
            : !((has(self.spec.env) ? has(oldSelf.spec.env) && self.spec.env == oldSelf.spec.env : !has(oldSelf.spec.env)))
            ? ''spec.env cannot change'' : !((has(self.spec.workingDir) ? has(oldSelf.spec.workingDir) && self.spec.workingDir
            == oldSelf.spec.workingDir : !has(oldSelf.spec.workingDir))) ? ''spec.workingDir cannot change'' : !((has(self.spec.upload)
            ? has(oldSelf.spec.upload) && self.spec.upload == oldSelf.spec.upload : !has(oldSelf.spec.upload)))
            ? ''spec.upload cannot change'' : !((has(self.spec.setup) ? has(oldSelf.spec.setup) && self.spec.setup
            == oldSelf.spec.setup : !has(oldSelf.spec.setup))) ? ''spec.setup cannot change'' : !((has(self.spec.nodes)
            ? has(oldSelf.spec.nodes) && self.spec.nodes == oldSelf.spec.nodes : !has(oldSelf.spec.nodes))) ? ''spec.nodes
            cannot change'' : !((has(self.spec.gang) ? has(oldSelf.spec.gang) && self.spec.gang == oldSelf.spec.gang
            : !has(oldSelf.spec.gang))) ? ''spec.gang cannot change'' : !((has(self.spec.resources) ? has(oldSelf.spec.resources)
            && self.spec.resources == oldSelf.spec.resources : !has(oldSelf.spec.resources))) ? ''spec.resources
            cannot change'' : !((has(self.spec.queue) ? has(oldSelf.spec.queue) && self.spec.queue == oldSelf.spec.queue
            : !has(oldSelf.spec.queue))) ? ''spec.queue cannot change'' : !((has(self.spec.priority) ? has(oldSelf.spec.priority)
            && self.spec.priority == oldSelf.spec.priority : !has(oldSelf.spec.priority))) ? ''spec.priority cannot
            change'' : !((has(self.spec.timeLimit) ? has(oldSelf.spec.timeLimit) && self.spec.timeLimit == oldSelf.spec.timeLimit
            : !has(oldSelf.spec.timeLimit))) ? ''spec.timeLimit cannot change'' : !((has(self.spec.queueLimit) ?
            has(oldSelf.spec.queueLimit) && self.spec.queueLimit == oldSelf.spec.queueLimit : !has(oldSelf.spec.queueLimit)))
            ? ''spec.queueLimit cannot change'' : !((has(self.spec.launchLimit) ? has(oldSelf.spec.launchLimit)
            && self.spec.launchLimit == oldSelf.spec.launchLimit : !has(oldSelf.spec.launchLimit))) ? ''spec.launchLimit
            cannot change'' : !((has(self.spec.nodeLostAfter) ? has(oldSelf.spec.nodeLostAfter) && self.spec.nodeLostAfter
            == oldSelf.spec.nodeLostAfter : !has(oldSelf.spec.nodeLostAfter))) ? ''spec.nodeLostAfter cannot change''
            : !((has(self.spec.nodeSilentAfter) ? has(oldSelf.spec.nodeSilentAfter) && self.spec.nodeSilentAfter
            == oldSelf.spec.nodeSilentAfter : !has(oldSelf.spec.nodeSilentAfter))) ? ''spec.nodeSilentAfter cannot
            change'' : !((has(self.spec.hangTimeout) ? has(oldSelf.spec.hangTimeout) && self.spec.hangTimeout ==
            oldSelf.spec.hangTimeout : !has(oldSelf.spec.hangTimeout))) ? ''spec.hangTimeout cannot change'' : !((has(self.spec.after)
            ? has(oldSelf.spec.after) && self.spec.after == oldSelf.spec.after : !has(oldSelf.spec.after))) ? ''spec.after
            cannot change'' : !((has(self.spec.checkpoint) ? has(oldSelf.spec.checkpoint) && self.spec.checkpoint
            == oldSelf.spec.checkpoint : !has(oldSelf.spec.checkpoint))) ? ''spec.checkpoint cannot change'' : !((has(self.spec.progress)
            ? has(oldSelf.spec.progress) && self.spec.progress == oldSelf.spec.progress : !has(oldSelf.spec.progress)))
            ? ''spec.progress cannot change'' : !((has(self.spec.output) ? has(oldSelf.spec.output) && self.spec.output
            == oldSelf.spec.output : !has(oldSelf.spec.output))) ? ''spec.output cannot change'' : !((has(self.spec.pod)
            ? has(oldSelf.spec.pod) && self.spec.pod == oldSelf.spec.pod : !has(oldSelf.spec.pod))) ? ''spec.pod
            cannot change'' : !((has(self.spec.kubeflow) ? has(oldSelf.spec.kubeflow) && self.spec.kubeflow == oldSelf.spec.kubeflow
            : !has(oldSelf.spec.kubeflow))) ? ''spec.kubeflow cannot change'' : !((has(self.spec.slurm) ? has(oldSelf.spec.slurm)
            && self.spec.slurm == oldSelf.spec.slurm : !has(oldSelf.spec.slurm))) ? ''spec.slurm cannot change''
            : !((has(self.spec.submit) ? has(oldSelf.spec.submit) && self.spec.submit == oldSelf.spec.submit : !has(oldSelf.spec.submit)))
            ? ''spec.submit cannot change'' : !((has(self.spec.unresolvedAge) ? has(oldSelf.spec.unresolvedAge)
            && self.spec.unresolvedAge == oldSelf.spec.unresolvedAge : !has(oldSelf.spec.unresolvedAge))) ? ''spec.unresolvedAge
            cannot change'' : !((has(self.spec.cleanupDeadline) ? has(oldSelf.spec.cleanupDeadline) && self.spec.cleanupDeadline
            == oldSelf.spec.cleanupDeadline : !has(oldSelf.spec.cleanupDeadline))) ? ''spec.cleanupDeadline cannot
            change'' : !((has(self.spec.policy) ? has(oldSelf.spec.policy) && self.spec.policy == oldSelf.spec.policy
            : !has(oldSelf.spec.policy))) ? ''spec.policy cannot change'' : !((has(self.spec.fallbacks) ? has(oldSelf.spec.fallbacks)
            && self.spec.fallbacks == oldSelf.spec.fallbacks : !has(oldSelf.spec.fallbacks))) ? ''spec.fallbacks
            cannot change'' : !((has(self.spec.command) ? has(oldSelf.spec.command) && self.spec.command == oldSelf.spec.command
            : !has(oldSelf.spec.command))) ? ''spec.command cannot change'' : !((has(self.spec.args) ? has(oldSelf.spec.args)
            && self.spec.args == oldSelf.spec.args : !has(oldSelf.spec.args))) ? ''spec.args cannot change'' : !((has(self.spec.report)
            ? has(oldSelf.spec.report) && self.spec.report == oldSelf.spec.report : !has(oldSelf.spec.report)))
            ? ''spec.report cannot change'' : !((has(self.spec.array) ? has(oldSelf.spec.array) && self.spec.array
            == oldSelf.spec.array : !has(oldSelf.spec.array))) ? ''spec.array cannot change'' : !((has(self.spec.planOnly)
            ? has(oldSelf.spec.planOnly) && self.spec.planOnly == oldSelf.spec.planOnly : !has(oldSelf.spec.planOnly)))
            ? ''spec.planOnly cannot change'' : ''only ttlAfterFinished, cancel and answers can be set'') + '' once
            the job is submitted; `kubectl dispatch rerun NAME` prints a new job that you can edit'''
          rule: '!has(oldSelf.status) || !has(oldSelf.status.submissions) || self.spec == oldSelf.spec || ((has(self.spec.backend)
            ? has(oldSelf.spec.backend) && self.spec.backend == oldSelf.spec.backend : !has(oldSelf.spec.backend)))
            && ((has(self.spec.image) ? has(oldSelf.spec.image) && self.spec.image == oldSelf.spec.image : !has(oldSelf.spec.image)))
            && ((has(self.spec.env) ? has(oldSelf.spec.env) && self.spec.env == oldSelf.spec.env : !has(oldSelf.spec.env)))
            && ((has(self.spec.workingDir) ? has(oldSelf.spec.workingDir) && self.spec.workingDir == oldSelf.spec.workingDir
            : !has(oldSelf.spec.workingDir))) && ((has(self.spec.upload) ? has(oldSelf.spec.upload) && self.spec.upload
            == oldSelf.spec.upload : !has(oldSelf.spec.upload))) && ((has(self.spec.setup) ? has(oldSelf.spec.setup)
            && self.spec.setup == oldSelf.spec.setup : !has(oldSelf.spec.setup))) && ((has(self.spec.nodes) ? has(oldSelf.spec.nodes)
            && self.spec.nodes == oldSelf.spec.nodes : !has(oldSelf.spec.nodes))) && ((has(self.spec.gang) ? has(oldSelf.spec.gang)
            && self.spec.gang == oldSelf.spec.gang : !has(oldSelf.spec.gang))) && ((has(self.spec.resources) ? has(oldSelf.spec.resources)
            && self.spec.resources == oldSelf.spec.resources : !has(oldSelf.spec.resources))) && ((has(self.spec.queue)
            ? has(oldSelf.spec.queue) && self.spec.queue == oldSelf.spec.queue : !has(oldSelf.spec.queue))) && ((has(self.spec.priority)
            ? has(oldSelf.spec.priority) && self.spec.priority == oldSelf.spec.priority : !has(oldSelf.spec.priority)))
            && ((has(self.spec.timeLimit) ? has(oldSelf.spec.timeLimit) && self.spec.timeLimit == oldSelf.spec.timeLimit
            : !has(oldSelf.spec.timeLimit))) && ((has(self.spec.queueLimit) ? has(oldSelf.spec.queueLimit) && self.spec.queueLimit
            == oldSelf.spec.queueLimit : !has(oldSelf.spec.queueLimit))) && ((has(self.spec.launchLimit) ? has(oldSelf.spec.launchLimit)
            && self.spec.launchLimit == oldSelf.spec.launchLimit : !has(oldSelf.spec.launchLimit))) && ((has(self.spec.nodeLostAfter)
            ? has(oldSelf.spec.nodeLostAfter) && self.spec.nodeLostAfter == oldSelf.spec.nodeLostAfter : !has(oldSelf.spec.nodeLostAfter)))
            && ((has(self.spec.nodeSilentAfter) ? has(oldSelf.spec.nodeSilentAfter) && self.spec.nodeSilentAfter
            == oldSelf.spec.nodeSilentAfter : !has(oldSelf.spec.nodeSilentAfter))) && ((has(self.spec.hangTimeout)
            ? has(oldSelf.spec.hangTimeout) && self.spec.hangTimeout == oldSelf.spec.hangTimeout : !has(oldSelf.spec.hangTimeout)))
            && ((has(self.spec.after) ? has(oldSelf.spec.after) && self.spec.after == oldSelf.spec.after : !has(oldSelf.spec.after)))
            && ((has(self.spec.checkpoint) ? has(oldSelf.spec.checkpoint) && self.spec.checkpoint == oldSelf.spec.checkpoint
            : !has(oldSelf.spec.checkpoint))) && ((has(self.spec.progress) ? has(oldSelf.spec.progress) && self.spec.progress
            == oldSelf.spec.progress : !has(oldSelf.spec.progress))) && ((has(self.spec.output) ? has(oldSelf.spec.output)
            && self.spec.output == oldSelf.spec.output : !has(oldSelf.spec.output))) && ((has(self.spec.pod) ? has(oldSelf.spec.pod)
            && self.spec.pod == oldSelf.spec.pod : !has(oldSelf.spec.pod))) && ((has(self.spec.kubeflow) ? has(oldSelf.spec.kubeflow)
            && self.spec.kubeflow == oldSelf.spec.kubeflow : !has(oldSelf.spec.kubeflow))) && ((has(self.spec.slurm)
            ? has(oldSelf.spec.slurm) && self.spec.slurm == oldSelf.spec.slurm : !has(oldSelf.spec.slurm))) && ((has(self.spec.submit)
            ? has(oldSelf.spec.submit) && self.spec.submit == oldSelf.spec.submit : !has(oldSelf.spec.submit)))
            && ((has(self.spec.unresolvedAge) ? has(oldSelf.spec.unresolvedAge) && self.spec.unresolvedAge == oldSelf.spec.unresolvedAge
            : !has(oldSelf.spec.unresolvedAge))) && ((has(self.spec.cleanupDeadline) ? has(oldSelf.spec.cleanupDeadline)
            && self.spec.cleanupDeadline == oldSelf.spec.cleanupDeadline : !has(oldSelf.spec.cleanupDeadline)))
            && ((has(self.spec.policy) ? has(oldSelf.spec.policy) && self.spec.policy == oldSelf.spec.policy : !has(oldSelf.spec.policy)))
            && ((has(self.spec.fallbacks) ? has(oldSelf.spec.fallbacks) && self.spec.fallbacks == oldSelf.spec.fallbacks
            : !has(oldSelf.spec.fallbacks))) && ((has(self.spec.command) ? has(oldSelf.spec.command) && self.spec.command
            == oldSelf.spec.command : !has(oldSelf.spec.command))) && ((has(self.spec.args) ? has(oldSelf.spec.args)
            && self.spec.args == oldSelf.spec.args : !has(oldSelf.spec.args))) && ((has(self.spec.report) ? has(oldSelf.spec.report)
            && self.spec.report == oldSelf.spec.report : !has(oldSelf.spec.report))) && ((has(self.spec.array) ?
            has(oldSelf.spec.array) && self.spec.array == oldSelf.spec.array : !has(oldSelf.spec.array))) && ((has(self.spec.planOnly)
            ? has(oldSelf.spec.planOnly) && self.spec.planOnly == oldSelf.spec.planOnly : !has(oldSelf.spec.planOnly)))
            && (size(dyn(self.spec)) - (has(self.spec.ttlAfterFinished) ? 1 : 0) - (has(self.spec.cancel) ? 1 :
            0) - (has(self.spec.answers) ? 1 : 0) == size(dyn(oldSelf.spec)) - (has(oldSelf.spec.ttlAfterFinished)
            ? 1 : 0) - (has(oldSelf.spec.cancel) ? 1 : 0) - (has(oldSelf.spec.answers) ? 1 : 0))'
    served: true
    storage: true
    subresources:
      status: {}
