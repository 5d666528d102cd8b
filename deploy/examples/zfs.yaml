# The nodes need OpenZFS installed. Name your own node and disks below, or drop the StoragePool if the zpool exists.
apiVersion: hawser.dev/v1alpha1
kind: StorageBackend
metadata:
  name: zfs
---
apiVersion: hawser.dev/v1alpha1
kind: StoragePool
metadata:
  name: tank-worker-1
spec:
  backend: zfs
  name: tank
  node: worker-1
  devices: [/dev/disk/by-id/first-empty-disk, /dev/disk/by-id/second-empty-disk]
  parameters:
    layout: mirror
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: zfs
provisioner: zfs.hawser.dev
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
parameters:
  poolname: tank
  fstype: zfs
