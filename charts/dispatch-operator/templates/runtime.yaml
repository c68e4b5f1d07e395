{{- if .Values.kubeflow.installRuntime }}
{{ .Files.Get "files/runtimes/dispatch-torch.yaml" | required "files/runtimes must be a link to the repository's runtimes/" }}
{{- end }}
