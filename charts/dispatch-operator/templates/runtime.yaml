{{- if .Values.kubeflow.installRuntime }}
{{ .Files.Get "files/runtimes/dispatch-torch.yaml" | required "the chart has no files/runtimes; run `make generate`" }}
{{- end }}
