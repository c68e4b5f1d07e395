apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchbatches.dispatch-operator.dev
spec:
  group: dispatch-operator.dev
  names:
    categories:
    - dispatch
    kind: DispatchBatch
    plural: dispatchbatches
    shortNames:
    - dbatch
    singular: dispatchbatch
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.tasks.total
      name: Total
      type: integer
    - jsonPath: .status.tasks.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.tasks.failed
      name: Failed
      type: integer
    - jsonPath: .status.tasks.active
      name: Active
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Escalated")].status
      name: Escalated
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
        description: Many tasks, packed into DispatchJobs.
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
              answers:
                description: Answers to escalations. Each is final once it is recorded in status.
                items:
                  properties:
                    action:
                      description: release, abandon and ack are passed on to the jobs that the escalation gathers.
                        give-up fails the batch. resume goes on submitting after a refusal. retry-failed submits
                        the failed tasks again.
                      enum:
                      - release
                      - abandon
                      - give-up
                      - ack
                      - resume
                      - retry-failed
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
              asArray:
                description: Runs each task of a group as a pod, or an array element, of its own.
                type: boolean
              cancel:
                description: Stops the batch and its jobs. Final once it is recorded in status.
                type: boolean
              chunks:
                description: 'Instead of groupSize: this many jobs, of near-equal size.'
                type: integer
              gpuRoundRobin:
                description: Runs parallelDegree tasks on each of the job's GPUs, and shows each task only its own.
                type: boolean
              groupSize:
                description: 'Tasks in each job; 0 means all in one. Default: 1.'
                type: integer
              indexes:
                description: The batch has just these of the tasks, such as "3,7-9", each with its own index and
                  in its usual group. Unlike with only, the others are not counted and cannot be added later. `kubectl
                  dispatch rerun --failed` writes it.
                x-kubernetes-int-or-string: true
              jobDelay:
                description: 'none; a duration between the starts of jobs; or auto, which spreads the starts of
                  n jobs from 0.1n to 0.2n seconds if there are more than 100. Default: none.'
                maxLength: 32
                type: string
              maxActiveJobs:
                description: 'How many of the batch''s jobs may be unfinished at once. Default: 100.'
                type: integer
              only:
                description: Submit just these task indexes, such as "3,7-9". Without it, all that are not yet submitted.
                x-kubernetes-int-or-string: true
              parallelDegree:
                description: 'How many tasks of one job run at once. The next wave starts when all of this one has
                  ended. Default: 1.'
                type: integer
              planOnly:
                description: Plan, and create nothing until this is removed.
                type: boolean
              resumeFrom:
                description: Jobs of earlier batches, newest first. A task starts from its checkpoint in the first
                  in which it called the helper, on the same volume or url. `kubectl dispatch rerun` writes it.
                items:
                  properties:
                    tasks:
                      description: The indexes of the tasks that it ran, such as "3,7-9".
                      x-kubernetes-int-or-string: true
                    uid:
                      description: The job's UID, which names the folder of its tasks' checkpoints. The job need
                        not exist any more.
                      maxLength: 36
                      type: string
                  required:
                  - uid
                  - tasks
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 20000
                type: array
              seed:
                description: 'The seed of the shuffle. Default: 42.'
                type: integer
              shuffle:
                description: 'Whether tasks are shuffled before they are grouped, so that slow neighbours are spread
                  out. Default: true.'
                type: boolean
              sweep:
                description: 'Instead of tasks: one command, many times.'
                properties:
                  command:
                    description: The program and its arguments, the same for every task. Each gets DISPATCH_TASK_INDEX.
                    items:
                      maxLength: 131000
                      type: string
                    maxItems: 4096
                    type: array
                  count:
                    description: How many tasks.
                    type: integer
                  matrix:
                    additionalProperties:
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    description: 'Instead of count: one task for each combination, given as environment variables.
                      Keys are sorted, and the last varies fastest.'
                    maxProperties: 64
                    type: object
                  workingDir:
                    description: Each task's folder. {index} stands for its index.
                    maxLength: 131000
                    type: string
                required:
                - command
                type: object
                x-kubernetes-preserve-unknown-fields: true
              taskRetries:
                description: How often a task that fails is run again at once.
                type: integer
              taskTimeLimit:
                description: How long one run of a task may take. Past it the task is stopped, and has failed.
                x-kubernetes-int-or-string: true
              tasks:
                description: The tasks, one by one.
                items:
                  properties:
                    command:
                      description: The program and its arguments. No shell reads them.
                      items:
                        maxLength: 131000
                        type: string
                      maxItems: 4096
                      type: array
                    env:
                      additionalProperties:
                        maxLength: 131000
                        type: string
                      description: Environment variables, on top of the template's.
                      maxProperties: 1024
                      type: object
                    group:
                      description: Tasks with the same group share a job, in the order written. Give it on all tasks
                        or on none.
                      maxLength: 512
                      type: string
                    name:
                      description: A name to show beside the task's index.
                      maxLength: 512
                      type: string
                    workingDir:
                      description: Its folder, which may be relative to the template's.
                      maxLength: 131000
                      type: string
                  required:
                  - command
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 10000
                type: array
              template:
                description: 'What each job is made from: a DispatchJob''s spec without a command.'
                properties:
                  after:
                    description: Jobs and batches in this namespace that must succeed first. dj/NAME and dbatch/NAME
                      name one kind; a bare name that is both means the job.
                    items:
                      maxLength: 260
                      type: string
                    maxItems: 32
                    type: array
                  backend:
                    description: 'Where the job runs: pods, kubeflow, or the name of a DispatchBackend. Default:
                      pods.'
                    maxLength: 253
                    type: string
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
                        description: The UID of another job, whose last checkpoint on the same volume or url this
                          one starts from.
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
                  env:
                    additionalProperties:
                      maxLength: 131000
                      type: string
                    description: Environment variables with literal values. Secrets come through pod.
                    maxProperties: 1024
                    type: object
                  fallbacks:
                    description: 'Other capacity, which rules with fallBack or whenSpent: fall-back move the job
                      to, in order. Each replaces whole fields of this spec, and takes nothing from the fallbacks
                      before it.'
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
                              description: 'For a TrainJob: a TrainingRuntime in the job''s namespace, or else a
                                ClusterTrainingRuntime. Default: dispatch-torch.'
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
                              description: 'srun starts the command once on each node. none starts it once in all,
                                for a command such as mpirun that starts its own ranks. Default: srun.'
                              enum:
                              - srun
                              - none
                              type: string
                            options:
                              description: More options for sbatch, each one --name or --name=value. Those that
                                the operator sets are refused.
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
                        description: 'How long some ranks may hold nodes while others have none. The attempt is
                          then given back, and made again with twice this time. Default: 2m.'
                        x-kubernetes-int-or-string: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  hangTimeout:
                    description: How long all ranks may go without a line of output or a heartbeat. Past it the
                      cause is hung.
                    x-kubernetes-int-or-string: true
                  image:
                    description: The container image. Not needed on Slurm.
                    maxLength: 512
                    type: string
                  kubeflow:
                    description: For the kubeflow backend.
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
                  launchLimit:
                    description: 'How long a rank that has a node may take to start. Past it the cause is launch-failed.
                      A person is called when only some of the ranks have had nodes for this long. Default: 15m.'
                    x-kubernetes-int-or-string: true
                  nodeLostAfter:
                    description: 'How long a rank''s node may be not Ready. Past it the cause is node-lost. Default:
                      30s.'
                    x-kubernetes-int-or-string: true
                  nodeSilentAfter:
                    description: How long a rank's node may go without renewing its Lease, at least 20s. Past it
                      the cause is node-lost.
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
                  pod:
                    description: A PodTemplateSpec, merged with the operator's own. The job's container is named
                      main.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  policy:
                    description: Which failures the job recovers from, and how.
                    properties:
                      acceptUnenforced:
                        description: Rules that may be left with nobody to carry them out. Their causes then fail
                          the job.
                        items:
                          x-kubernetes-int-or-string: true
                        maxItems: 20
                        type: array
                      acceptUnverified:
                        description: Rules to take on trust where the backend cannot say whether it can perform
                          their action.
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
                        description: Rules, numbered from 0. An execution that ends with a cause that none covers
                          fails the job.
                        items:
                          properties:
                            action:
                              description: 'resubmit: submit anew. restart: run again on the same nodes. requeue:
                                back to the scheduler''s queue. hold: wait for a person. escalate: fail the job
                                and call a person.'
                              enum:
                              - resubmit
                              - restart
                              - requeue
                              - hold
                              - escalate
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
                              description: Narrows non-zero-exit to these codes. A rule without it takes the codes
                                that no other rule names.
                              items:
                                type: integer
                              maxItems: 64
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
                              maxLength: 63
                              type: string
                            reasons:
                              description: Narrows the rule to losses with one of these reasons. It then outranks
                                a rule without reasons.
                              items:
                                maxLength: 63
                                type: string
                              maxItems: 16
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
                    description: Gives the job DISPATCH_HELPERS/dispatch-progress, to report its step. A job with
                      a checkpoint always has it.
                    type: boolean
                  queue:
                    description: A Kueue LocalQueue, or a Slurm partition.
                    maxLength: 512
                    type: string
                  queueLimit:
                    description: How long a rank may wait for a node. Past it the cause is no-capacity.
                    x-kubernetes-int-or-string: true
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
                    description: Shell lines that run before the command, in its environment. The first that fails
                      ends the rank.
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
                        description: 'srun starts the command once on each node. none starts it once in all, for
                          a command such as mpirun that starts its own ranks. Default: srun.'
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
                    description: How a submission is retried when the scheduler refuses it for now, or does not
                      answer.
                    properties:
                      factor:
                        description: 'What each wait is multiplied by to give the next. Default: 2.'
                        type: number
                      firstWait:
                        description: 'The wait before the first retry. Default: 10s.'
                        x-kubernetes-int-or-string: true
                      maxRetries:
                        description: 'How many attempts may follow a submission''s first, after temporary refusals
                          or no answer. Default: 10.'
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
              tolerate:
                description: How many tasks may fail, as a number or a percentage, for the batch still to succeed.
                x-kubernetes-int-or-string: true
              ttlAfterFinished:
                description: Deletes the batch this long after it has settled, unless an escalation is open or a
                  dependent still needs it.
                x-kubernetes-int-or-string: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: What the operator has recorded.
            properties:
              active:
                description: The jobs whose results are not counted yet.
                items:
                  properties:
                    group:
                      description: The group's number.
                      type: integer
                    suffix:
                      description: The pass number that its name ends with. Set if the group has had a job before.
                      type: integer
                    tasks:
                      description: How many tasks it has.
                      type: integer
                    uid:
                      description: Six characters from a hash of the job's UID.
                      type: string
                  required:
                  - group
                  - uid
                  - tasks
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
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
              cancelledAt:
                description: When the cancel was recorded.
                format: date-time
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
              failedIndexes:
                description: The failed tasks, as ranges.
                type: string
              failedIndexesCut:
                description: Whether more have failed than are listed. `kubectl dispatch status` lists them all.
                type: boolean
              failedJobs:
                description: 'With an isolated checkpoint: the latest 100 jobs that left failed tasks, so that a
                  retry finds their checkpoints even if they are deleted.'
                items:
                  properties:
                    group:
                      description: The group's number.
                      type: integer
                    passNumber:
                      description: The pass that made it.
                      type: integer
                    uid:
                      description: The job's UID, which names the folder of its tasks' checkpoints.
                      type: string
                  required:
                  - group
                  - passNumber
                  - uid
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              finishedUsage:
                description: The part of that from the jobs that are no longer active. It stays when they are deleted.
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
              message:
                description: What it is doing or waiting for, and until when.
                type: string
              observedGeneration:
                default: -1
                description: The generation of the spec that this status describes.
                type: integer
              openedAt:
                description: 'With a jobDelay: when the latest job was opened.'
                format: date-time
                type: string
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
              passNumber:
                description: 'Counts the passes over the groups: one for each change of spec.only, each resume and
                  each retry.'
                type: integer
              phase:
                description: Its state, in one word.
                type: string
              plan:
                description: The plan of each job, and how tasks are packed.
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
                  groups:
                    description: How many jobs they are packed into.
                    type: integer
                  identityWeakened:
                    description: Why two runs could share one DISPATCH_ATTEMPT. Absent when they cannot.
                    type: string
                  jobsAtOnce:
                    description: How many jobs the limits on pods allow to be active, whatever maxActiveJobs is.
                      Absent if they allow any.
                    type: integer
                  preview:
                    description: The first groups.
                    items:
                      properties:
                        group:
                          description: The group's number.
                          type: integer
                        size:
                          description: How many it has in all.
                          type: integer
                        tasks:
                          description: Its first tasks, in the order in which they run.
                          items:
                            type: integer
                          type: array
                      required:
                      - group
                      - tasks
                      - size
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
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
                  tasks:
                    description: How many tasks there are.
                    type: integer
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
                  wave:
                    description: How many tasks of one job run at once.
                    type: integer
                required:
                - summary
                - rules
                - uncovered
                - checkpoint
                - unmatched
                - resolved
                - tasks
                - groups
                - wave
                - preview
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
              resultWarning:
                description: Present if something was written to DISPATCH_RESULT that is too large or malformed,
                  or could not be kept.
                type: string
              retriedAtPass:
                description: The pass with which the latest retry began.
                type: integer
              retries:
                description: How often the next job's creation has been retried.
                type: integer
              retry:
                description: The retry that is being submitted.
                properties:
                  nextGroup:
                    description: The first group whose failed tasks are not submitted again yet.
                    type: integer
                  sincePass:
                    description: The failed tasks are those of the jobs of this pass and later ones.
                    type: integer
                required:
                - sincePass
                - nextGroup
                type: object
                x-kubernetes-preserve-unknown-fields: true
              retryAt:
                description: When it is tried again.
                format: date-time
                type: string
              retryWanted:
                description: Whether retry-failed waits for the running jobs to finish.
                type: boolean
              selections:
                description: Each value that spec.only has had, and how far it got. Together they say which tasks
                  have been submitted.
                items:
                  properties:
                    nextGroup:
                      description: The first group whose selected tasks are not submitted yet.
                      type: integer
                    only:
                      description: A value that spec.only has had. Absent for all tasks.
                      type: string
                  required:
                  - nextGroup
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              specHash:
                description: A hash of the spec as it was submitted. Nothing ever runs from a spec that differs.
                type: string
              startedAt:
                description: When submitting began, and grouping was fixed.
                format: date-time
                type: string
              stoppedBy:
                description: The escalation that has stopped submitting, until a resume.
                type: string
              submitLog:
                description: The latest refusals and waits.
                items:
                  properties:
                    at:
                      description: When it was noted.
                      format: date-time
                      type: string
                    detail:
                      description: The refusal, in the scheduler's words.
                      type: string
                    group:
                      description: The group that was being submitted.
                      type: integer
                    waitUntil:
                      description: When the next try is due. Absent if none follows.
                      format: date-time
                      type: string
                  required:
                  - at
                  - group
                  - detail
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              submitLogDropped:
                description: How many earlier entries are no longer listed.
                type: integer
              submitting:
                description: The job that is chosen and opened, and that the scheduler has not taken yet.
                properties:
                  group:
                    description: The group's number.
                    type: integer
                  logged:
                    description: The number of its last attempt that was copied to submitLog.
                    type: integer
                  suffix:
                    description: The pass number that its name ends with. Set if the group has had a job before.
                    type: integer
                  tasks:
                    description: How many tasks it has.
                    type: integer
                  uid:
                    description: Six characters from a hash of the job's UID.
                    type: string
                required:
                - group
                - uid
                - tasks
                type: object
                x-kubernetes-preserve-unknown-fields: true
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
              tasks:
                description: How many tasks are in each state.
                properties:
                  active:
                    description: Those in a job that is running.
                    type: integer
                  cancelled:
                    description: Those that a cancel kept from finishing.
                    type: integer
                  failed:
                    description: Those that failed, or that their job never finished.
                    type: integer
                  pending:
                    description: Those in a job that is queued, recovering or held.
                    type: integer
                  succeeded:
                    description: Those that succeeded, in jobs that have finished.
                    type: integer
                  total:
                    description: All tasks.
                    type: integer
                  unsubmitted:
                    description: Those in no job yet.
                    type: integer
                required:
                - total
                - succeeded
                - failed
                - active
                - pending
                - unsubmitted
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
                description: The sum of its jobs' usage, with those of every retry. The seconds add up to the lives
                  of those jobs.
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
        - messageExpression: '(!((has(self.spec.template) ? has(oldSelf.spec.template) && self.spec.template ==
            oldSelf.spec.template : !has(oldSelf.spec.template))) ? ''spec.template cannot change'' : !((has(self.spec.tasks)
            ? has(oldSelf.spec.tasks) && self.spec.tasks == oldSelf.spec.tasks : !has(oldSelf.spec.tasks))) ? ''spec.tasks
            cannot change'' : !((has(self.spec.sweep) ? has(oldSelf.spec.sweep) && self.spec.sweep == oldSelf.spec.sweep
            : !has(oldSelf.spec.sweep))) ? ''spec.sweep cannot change'' : !((has(self.spec.indexes) ? has(oldSelf.spec.indexes)
            && self.spec.indexes == oldSelf.spec.indexes : !has(oldSelf.spec.indexes))) ? ''spec.indexes cannot
            change'' : !((has(self.spec.resumeFrom) ? has(oldSelf.spec.resumeFrom) && self.spec.resumeFrom == oldSelf.spec.resumeFrom
            : !has(oldSelf.spec.resumeFrom))) ? ''spec.resumeFrom cannot change'' : !((has(self.spec.groupSize)
            ? has(oldSelf.spec.groupSize) && self.spec.groupSize == oldSelf.spec.groupSize : !has(oldSelf.spec.groupSize)))
            ? ''spec.groupSize cannot change'' : !((has(self.spec.chunks) ? has(oldSelf.spec.chunks) && self.spec.chunks
            == oldSelf.spec.chunks : !has(oldSelf.spec.chunks))) ? ''spec.chunks cannot change'' : !((has(self.spec.shuffle)
            ? has(oldSelf.spec.shuffle) && self.spec.shuffle == oldSelf.spec.shuffle : !has(oldSelf.spec.shuffle)))
            ? ''spec.shuffle cannot change'' : !((has(self.spec.seed) ? has(oldSelf.spec.seed) && self.spec.seed
            == oldSelf.spec.seed : !has(oldSelf.spec.seed))) ? ''spec.seed cannot change'' : !((has(self.spec.parallelDegree)
            ? has(oldSelf.spec.parallelDegree) && self.spec.parallelDegree == oldSelf.spec.parallelDegree : !has(oldSelf.spec.parallelDegree)))
            ? ''spec.parallelDegree cannot change'' : !((has(self.spec.gpuRoundRobin) ? has(oldSelf.spec.gpuRoundRobin)
            && self.spec.gpuRoundRobin == oldSelf.spec.gpuRoundRobin : !has(oldSelf.spec.gpuRoundRobin))) ? ''spec.gpuRoundRobin
            cannot change'' : !((has(self.spec.asArray) ? has(oldSelf.spec.asArray) && self.spec.asArray == oldSelf.spec.asArray
            : !has(oldSelf.spec.asArray))) ? ''spec.asArray cannot change'' : !((has(self.spec.jobDelay) ? has(oldSelf.spec.jobDelay)
            && self.spec.jobDelay == oldSelf.spec.jobDelay : !has(oldSelf.spec.jobDelay))) ? ''spec.jobDelay cannot
            change'' : !((has(self.spec.taskRetries) ? has(oldSelf.spec.taskRetries) && self.spec.taskRetries ==
            oldSelf.spec.taskRetries : !has(oldSelf.spec.taskRetries))) ? ''spec.taskRetries cannot change'' : !((has(self.spec.taskTimeLimit)
            ? has(oldSelf.spec.taskTimeLimit) && self.spec.taskTimeLimit == oldSelf.spec.taskTimeLimit : !has(oldSelf.spec.taskTimeLimit)))
            ? ''spec.taskTimeLimit cannot change'' : !((has(self.spec.planOnly) ? has(oldSelf.spec.planOnly) &&
            self.spec.planOnly == oldSelf.spec.planOnly : !has(oldSelf.spec.planOnly))) ? ''spec.planOnly cannot
            change'' : ''only only, maxActiveJobs, tolerate, ttlAfterFinished, cancel and answers can be set'')
            + '' once the batch has started; apply it under a new name'''
          rule: '(has(self.status) && has(self.status.message) && has(oldSelf.status) && has(oldSelf.status.message)
            && self.status.message != oldSelf.status.message) || !has(oldSelf.status) || !has(oldSelf.status.startedAt)
            || self.spec == oldSelf.spec || ((has(self.spec.template) ? has(oldSelf.spec.template) && self.spec.template
            == oldSelf.spec.template : !has(oldSelf.spec.template))) && ((has(self.spec.tasks) ? has(oldSelf.spec.tasks)
            && self.spec.tasks == oldSelf.spec.tasks : !has(oldSelf.spec.tasks))) && ((has(self.spec.sweep) ? has(oldSelf.spec.sweep)
            && self.spec.sweep == oldSelf.spec.sweep : !has(oldSelf.spec.sweep))) && ((has(self.spec.indexes) ?
            has(oldSelf.spec.indexes) && self.spec.indexes == oldSelf.spec.indexes : !has(oldSelf.spec.indexes)))
            && ((has(self.spec.resumeFrom) ? has(oldSelf.spec.resumeFrom) && self.spec.resumeFrom == oldSelf.spec.resumeFrom
            : !has(oldSelf.spec.resumeFrom))) && ((has(self.spec.groupSize) ? has(oldSelf.spec.groupSize) && self.spec.groupSize
            == oldSelf.spec.groupSize : !has(oldSelf.spec.groupSize))) && ((has(self.spec.chunks) ? has(oldSelf.spec.chunks)
            && self.spec.chunks == oldSelf.spec.chunks : !has(oldSelf.spec.chunks))) && ((has(self.spec.shuffle)
            ? has(oldSelf.spec.shuffle) && self.spec.shuffle == oldSelf.spec.shuffle : !has(oldSelf.spec.shuffle)))
            && ((has(self.spec.seed) ? has(oldSelf.spec.seed) && self.spec.seed == oldSelf.spec.seed : !has(oldSelf.spec.seed)))
            && ((has(self.spec.parallelDegree) ? has(oldSelf.spec.parallelDegree) && self.spec.parallelDegree ==
            oldSelf.spec.parallelDegree : !has(oldSelf.spec.parallelDegree))) && ((has(self.spec.gpuRoundRobin)
            ? has(oldSelf.spec.gpuRoundRobin) && self.spec.gpuRoundRobin == oldSelf.spec.gpuRoundRobin : !has(oldSelf.spec.gpuRoundRobin)))
            && ((has(self.spec.asArray) ? has(oldSelf.spec.asArray) && self.spec.asArray == oldSelf.spec.asArray
            : !has(oldSelf.spec.asArray))) && ((has(self.spec.jobDelay) ? has(oldSelf.spec.jobDelay) && self.spec.jobDelay
            == oldSelf.spec.jobDelay : !has(oldSelf.spec.jobDelay))) && ((has(self.spec.taskRetries) ? has(oldSelf.spec.taskRetries)
            && self.spec.taskRetries == oldSelf.spec.taskRetries : !has(oldSelf.spec.taskRetries))) && ((has(self.spec.taskTimeLimit)
            ? has(oldSelf.spec.taskTimeLimit) && self.spec.taskTimeLimit == oldSelf.spec.taskTimeLimit : !has(oldSelf.spec.taskTimeLimit)))
            && ((has(self.spec.planOnly) ? has(oldSelf.spec.planOnly) && self.spec.planOnly == oldSelf.spec.planOnly
            : !has(oldSelf.spec.planOnly))) && (size(dyn(self.spec)) - (has(self.spec.only) ? 1 : 0) - (has(self.spec.maxActiveJobs)
            ? 1 : 0) - (has(self.spec.tolerate) ? 1 : 0) - (has(self.spec.ttlAfterFinished) ? 1 : 0) - (has(self.spec.cancel)
            ? 1 : 0) - (has(self.spec.answers) ? 1 : 0) == size(dyn(oldSelf.spec)) - (has(oldSelf.spec.only) ? 1
            : 0) - (has(oldSelf.spec.maxActiveJobs) ? 1 : 0) - (has(oldSelf.spec.tolerate) ? 1 : 0) - (has(oldSelf.spec.ttlAfterFinished)
            ? 1 : 0) - (has(oldSelf.spec.cancel) ? 1 : 0) - (has(oldSelf.spec.answers) ? 1 : 0))'
    served: true
    storage: true
    subresources:
      status: {}
