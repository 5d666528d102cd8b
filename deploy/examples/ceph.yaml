# First tell Hawser of the cluster, and give it the two users of docs/ceph.md:
#   kubectl -n hawser create configmap hawser-ceph-clusters \
#     --from-literal=config.json='[{"clusterID": "main", "monitors": ["192.0.2.1:3300"]}]'
#   kubectl -n hawser create secret generic ceph-controller --from-literal=userID=hawser-controller --from-file=userKey=FILE
#   kubectl -n hawser create secret generic ceph-node --from-literal=userID=hawser-node --from-file=userKey=FILE
apiVersion: hawser.dev/v1alpha1
kind: StorageBackend
metadata:
  name: ceph
spec:
  controllerSecretName: ceph-controller
  nodeSecretName: ceph-node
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
