apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "dispatch.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "dispatch.labels" . }}
  template:
    metadata:
      labels: {{ include "dispatch.labels" . }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "dispatch.name" . }}
      enableServiceLinks: false
      {{- /* After `helm upgrade --reuse-values` the two keys may be absent, and the pod must stay restricted. */}}
      {{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      {{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
      securityContext: {{ hasKey .Values "podSecurityContext" | ternary .Values.podSecurityContext $pod | toJson }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{ include "dispatch.labels" . }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
      - name: operator
        {{- with .Values.image }}
        image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
        imagePullPolicy: {{ .pullPolicy }}
        {{- end }}
        command: [dispatch-operator, run]
        args:
        - --listen=:8080
        - --log-format={{ .Values.logFormat }}
        - --lease-duration={{ .Values.leaseDuration }}
        {{- range .Values.namespaces }}
        - --namespace={{ . }}
        {{- end }}
        {{- with .Values.deliverySecret }}
        - --delivery-secret={{ include "dispatch.secret" (list $ .) }}
        {{- end }}
        {{- range $name, $value := .Values.limits }}
        - --limit={{ $name }}={{ kindIs "string" $value | ternary $value (int64 $value) }}
        {{- end }}
        {{- with .Values.unhealthyNodes }}
        {{- if eq (toString .defaults) "false" }}
        - --no-default-unhealthy-nodes
        {{- end }}
        {{- range .marks }}
        - {{ print "--unhealthy-node=" . | replace "$" "$$" | quote }}
        {{- end }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with .Values.env }}
        env: {{ toJson . }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 90
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 10
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        resources: {{ toJson (.Values.resources | default dict) }}
        securityContext: {{ hasKey .Values "securityContext" | ternary .Values.securityContext $container | toJson }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "dispatch.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "dispatch.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "dispatch.labels" . }}
{{- end }}
