# A patch for Argo CD's own ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.dispatch-operator.dev_DispatchJob: &check |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator."}
    end
    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
    end
    local health = "Progressing"
    if holds.Escalated or (holds.Stalled and not holds.Held) then
      health = "Degraded"
    elseif holds.Held then
      health = "Suspended"
    elseif holds.Ready then
      health = "Healthy"
    end
    return {status = health, message = status.message}
  resource.customizations.health.dispatch-operator.dev_DispatchBatch: *check
