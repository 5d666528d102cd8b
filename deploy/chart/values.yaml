# What `npm run image` built, where the cluster can pull it. Drivers use it too, unless their StorageBackend names another.
image: hawser:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# For `helm template`. Helm itself needs the namespace to exist before it installs anything.
createNamespace: false

operator:
  replicas: 1
  resources:
    requests: { cpu: 10m, memory: 96Mi }
  nodeSelector: {}
  tolerations: []

# Becomes the ConfigMap hawser-operator. docs/kubernetes.md lists the settings.
settings: {}
