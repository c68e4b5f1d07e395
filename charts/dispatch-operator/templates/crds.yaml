{{- /* The CRDs are templates, because Helm never upgrades what is in a chart's crds/ folder.
They are kept on uninstall, because deleting a CRD deletes every job and its status. */}}
{{- if .Values.crds.install }}
{{- $files := .Files.Glob "files/crds/*.yaml" }}
{{- if not $files }}{{ fail "the chart has no files/crds; run `make generate`" }}{{ end }}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $path, $_ := $files }}
---
{{ merge ($.Files.Get $path | fromYaml) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
