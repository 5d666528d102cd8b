{{- if eq (.Values.distribution | default "") "openshift" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "hawser.metadata" (dict "root" . "name" "hawser-node-privileged" "namespace" .Release.Namespace) }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: 'system:openshift:scc:privileged' }
subjects:
  - { kind: ServiceAccount, name: hawser-node, namespace: {{ quote .Release.Namespace }} }
  {{- $mounting := false }}
  {{- range .Values.backends }}{{ $mounting = or $mounting .privilegedController }}{{ end }}
  {{- if $mounting }}
  - { kind: ServiceAccount, name: hawser-controller, namespace: {{ quote .Release.Namespace }} }
  {{- end }}
---
# A recycler is root with two capabilities, which no built-in SCC below `privileged` allows.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
{{ include "hawser.metadata" (dict "root" . "name" "hawser-recycler") }}
users: [{{ printf "system:serviceaccount:%s:default" (include "hawser.workNamespace" .) | quote }}]
runAsUser: { type: RunAsAny }
seLinuxContext: { type: MustRunAs }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
allowedCapabilities: [DAC_OVERRIDE, FOWNER]
volumes: [persistentVolumeClaim, configMap, downwardAPI, emptyDir, projected, secret]
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowHostDirVolumePlugin: false
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: false
{{- end }}
