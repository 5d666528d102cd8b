# docs/chart.md explains each value, and has an example to paste.

# What `npm run image` built, where the cluster can pull it. Drivers use it too, unless their StorageBackend names another.
image: hawser:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# k3s, k0s, microk8s, rke2, talos, gke or openshift. It sets the nodes' folders, and adds what that platform needs.
distribution: ''

# Makes the release's namespace, with the Pod Security label that node pods need. For `helm template`, and for
# Helm 4 with --create-namespace.
createNamespace: false

# Lets each node write only its own records, from Kubernetes 1.30 on. See docs/security.md.
restrictNodes: true

# On every object of the chart, and on the operator's pods.
commonLabels: {}

operator:
  replicas: 2
  resources:
    requests: { cpu: 10m, memory: 160Mi }
  nodeSelector: {}
  tolerations: []
  # By default, that of the controllers.
  priorityClassName: ''
  # Keeps one replica running through a drain, and so blocks the drain of the last node that can take one.
  podDisruptionBudget: false

# Becomes the ConfigMap hawser-operator. docs/kubernetes.md lists the settings.
settings: {}

# The spec of each StorageBackend, by name. For example `local: {}`, or
# `ceph: { controllerSecretName: ceph-controller, nodeSecretName: ceph-node }`.
backends: {}

# The keys and texts of each Secret, by name.
secrets: {}

# The settings of each key provider, by the id that a class gives as encryptionKMSID. A back end gets them with
# `keyProviders: {}` in its spec.
keyProviders: {}

# In the formats of ceph-csi's config.json and cluster-mapping.json.
cephClusters: []
cephClusterMapping: []

# By name. For example `local: { backend: local, default: true }`.
storageClasses: {}
snapshotClasses: {}
groupSnapshotClasses: {}
attributesClasses: {}

# These need the Prometheus operator. Give them the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
  interval: ''
prometheusRule:
  enabled: false
  labels: {}

# Whole objects, such as a StoragePool. They are not run as templates.
extraObjects: []
