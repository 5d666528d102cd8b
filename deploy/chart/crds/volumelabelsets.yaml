apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumelabelsets.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
  # The records describe volumes that may outlive Hawser, so the commands that remove it skip this definition.
  labels: { hawser.dev/keep: 'true' }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: VolumeLabelSet
    plural: volumelabelsets
    singular: volumelabelset
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: '.metadata.labels.hawser\.dev/backend' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: The labels of a volume or snapshot, for a back end whose storage cannot keep them.
          type: object
          required: [spec]
          properties:
            # Unknown fields are kept, so that the records of a newer Hawser survive.
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [version]
              properties:
                version:
                  description: The record's format. Hawser leaves alone a record that is newer than itself.
                  type: integer
