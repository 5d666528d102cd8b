# First tell Hawser of the cluster, and give it a user:
#   kubectl -n hawser create configmap hawser-ceph-clusters \
#     --from-literal=config.json='[{"clusterID": "main", "monitors": ["192.0.2.1:3300"]}]'
#   kubectl -n hawser create secret generic ceph --from-literal=userID=hawser --from-file=userKey=FILE
apiVersion: hawser.dev/v1alpha1
kind: StorageBackend
metadata:
  name: ceph
spec:
  secretName: ceph
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ceph
provisioner: ceph.hawser.dev
allowVolumeExpansion: true
parameters:
  clusterID: main
  pool: rbd
