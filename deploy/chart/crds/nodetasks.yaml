apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetasks.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: NodeTask
    plural: nodetasks
    singular: nodetask
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: '.metadata.labels.hawser\.dev/backend' }
        - { name: Node, type: string, jsonPath: .spec.node }
        - { name: Service, type: string, jsonPath: .spec.service }
        - { name: Kind, type: string, jsonPath: .spec.kind }
        - { name: State, type: string, jsonPath: .spec.state }
        - { name: Summary, type: string, jsonPath: .spec.summary }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: Work that a controller has sent to a node's agent, or a node to the controller, and its outcome.
          type: object
          required: [spec]
          properties:
            # Unknown fields are kept and no value is enumerated, so that the records of a newer Hawser survive.
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [version]
              properties:
                version:
                  description: The record's format. Hawser leaves alone a record that is newer than itself.
                  type: integer
                service: { type: string }
                node: { type: string }
                kind: { type: string, description: 'work, assignment or placement.' }
                state: { type: string, description: 'pending, done or failed.' }
                summary: { type: string }
