{{- range $name, $class := .Values.storageClasses }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
{{ include "hawser.classMetadata" (dict "root" $ "name" $name "class" $class "defaultMark" "storageclass.kubernetes.io/is-default-class") }}
provisioner: {{ include "hawser.driverOf" (dict "root" $ "class" $class "field" "provisioner" "path" (print "storageClasses." $name)) }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "WaitForFirstConsumer" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- range $field, $value := pick $class "parameters" "mountOptions" "allowedTopologies" }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}

{{- range $name, $class := .Values.snapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
{{ include "hawser.classMetadata" (dict "root" $ "name" $name "class" $class "defaultMark" "snapshot.storage.kubernetes.io/is-default-class") }}
driver: {{ include "hawser.driverOf" (dict "root" $ "class" $class "field" "driver" "path" (print "snapshotClasses." $name)) }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- with $class.parameters }}
parameters: {{ toJson . }}
{{- end }}
{{- end }}

{{- range $name, $class := .Values.groupSnapshotClasses }}
---
apiVersion: {{ include "hawser.apiVersionOf" (dict "root" $ "group" "groupsnapshot.storage.k8s.io" "kind" "VolumeGroupSnapshotClass" "versions" (list "v1" "v1beta2" "v1beta1")) }}
kind: VolumeGroupSnapshotClass
{{ include "hawser.classMetadata" (dict "root" $ "name" $name "class" $class "defaultMark" "groupsnapshot.storage.kubernetes.io/is-default-class") }}
driver: {{ include "hawser.driverOf" (dict "root" $ "class" $class "field" "driver" "path" (print "groupSnapshotClasses." $name)) }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- with $class.parameters }}
parameters: {{ toJson . }}
{{- end }}
{{- end }}

{{- range $name, $class := .Values.attributesClasses }}
---
apiVersion: {{ include "hawser.apiVersionOf" (dict "root" $ "group" "storage.k8s.io" "kind" "VolumeAttributesClass" "versions" (list "v1" "v1beta1")) }}
kind: VolumeAttributesClass
{{ include "hawser.metadata" (dict "root" $ "name" $name "labels" $class.labels "annotations" $class.annotations) }}
driverName: {{ include "hawser.driverOf" (dict "root" $ "class" $class "field" "driverName" "path" (print "attributesClasses." $name)) }}
parameters: {{ toJson $class.parameters }}
{{- end }}
