apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dispatchbackends.dispatch-operator.dev
spec:
  group: dispatch-operator.dev
  names:
    kind: DispatchBackend
    plural: dispatchbackends
    singular: dispatchbackend
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.adapter
      name: Adapter
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A scheduler that jobs of the listed namespaces may run on.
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
              adapter:
                description: The name of an installed adapter.
                maxLength: 512
                type: string
              defaults:
                description: What jobs get for the fields that they leave out.
                properties:
                  queue:
                    description: The queue for jobs that name none.
                    maxLength: 512
                    type: string
                  resources:
                    description: Resources for jobs that do not set them, field by field.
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
                  timeLimit:
                    description: The time limit for jobs that set none.
                    x-kubernetes-int-or-string: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              namespaces:
                description: The namespaces whose jobs may use this backend. Empty means none.
                items:
                  maxLength: 253
                  type: string
                maxItems: 1024
                type: array
              settings:
                description: The adapter's own settings. A job copies them into its status, so they must hold no
                  secret.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              signatures:
                description: Error texts and the reasons that they give, for every job here. A job's own come first.
                items:
                  properties:
                    contains:
                      description: Text to look for in the lines with which a rank failed. It is plain text, not
                        a pattern, and case counts.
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
            required:
            - adapter
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            default:
              observedGeneration: -1
            description: What the operator has recorded.
            properties:
              capabilities:
                additionalProperties:
                  type: string
                description: What the backend can do.
                type: object
              conditions:
                description: Ready is true while the settings are valid and the scheduler answers.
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
              observedGeneration:
                default: -1
                description: The generation that this status describes.
                type: integer
            type: object
            x-kubernetes-map-type: atomic
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the names pods and kubeflow are reserved; choose another
          rule: '!(self.metadata.name in [''pods'', ''kubeflow''])'
    served: true
    storage: true
    subresources:
      status: {}
