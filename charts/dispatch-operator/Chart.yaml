apiVersion: v2
name: dispatch-operator
description: Runs batch and training jobs that are too expensive to lose or to run twice
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
