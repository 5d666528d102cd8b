apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagenodes.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: StorageNode
    plural: storagenodes
    singular: storagenode
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: '.metadata.labels.hawser\.dev/backend' }
        - { name: Node, type: string, jsonPath: .spec.name }
        - { name: Pool, type: string, jsonPath: '.spec.pools[0].name', description: The first pool. }
        - { name: Size, type: integer, jsonPath: '.spec.pools[0].size' }
        - { name: Free, type: integer, jsonPath: '.spec.pools[0].free' }
        - { name: Health, type: string, jsonPath: '.spec.pools[0].health' }
        - { name: Stale, type: string, jsonPath: .spec.stale }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: What one back end offers on one node. The node's agent writes it, and undoes any edit.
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
                name: { type: string }
                topology: { type: object, additionalProperties: { type: string } }
                addresses: { type: array, items: { type: string } }
                pools:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: { type: string }
                      size: { type: number, description: In bytes. }
                      free: { type: number, description: The bytes that new volumes can still take. }
                      health: { type: string, description: 'healthy, degraded or failed.' }
                      problem: { type: string }
                disks:
                  description: The machine's disks.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      path: { type: string }
                      size: { type: number, description: In bytes. }
                      rotational: { type: boolean }
                      empty: { type: boolean, description: 'It has no partition, no signature and no user.' }
                stale: { type: string, description: 'Why the figures are out of date, if they are.' }
                publicKey: { type: string, description: Secrets in this node's tasks are encrypted to it. }
                probe:
                  description: How a controller asks this node's agent whether other nodes answer.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    port: { type: integer }
                    key: { type: string }
