apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeplacements.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: VolumePlacement
    plural: volumeplacements
    singular: volumeplacement
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: '.metadata.labels.hawser\.dev/backend' }
        - { name: Node, type: string, jsonPath: .spec.node }
        # kubectl's own first column is already called NAME.
        - { name: Volume, type: string, jsonPath: .spec.name, description: The name of the volume or snapshot. }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: Which node has a volume or snapshot, for a back end whose volumes stay on one node.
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
                node: { type: string }
                name: { type: string, description: The name that the volume or snapshot was created with. }
