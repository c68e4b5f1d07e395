# The CRDs are applied apart, from crds/, so that deleting this base deletes no record.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespace.yaml, operator.yaml]
