# Volumes in a folder of each node. They stay on the node where their first pod ran.
apiVersion: hawser.dev/v1alpha1
kind: StorageBackend
metadata:
  name: local
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
provisioner: local.hawser.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
