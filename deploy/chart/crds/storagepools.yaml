apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagepools.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: StoragePool
    plural: storagepools
    singular: storagepool
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: .spec.backend }
        - { name: Node, type: string, jsonPath: .spec.node }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: A pool for a back end to create. Deleting this object leaves the pool and its data.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [backend]
              x-kubernetes-validations:
                - { rule: self == oldSelf, message: 'A pool is made once. Delete this object, and create another.' }
              properties:
                backend: { description: The StorageBackend's name., type: string }
                name:
                  description: The pool's name in the storage system. By default, the object's.
                  type: string
                  pattern: '^[a-z][a-z0-9-]{0,62}$'
                node: { description: The node whose disks it uses., type: string }
                devices:
                  description: Disks of that node, which must be empty.
                  type: array
                  items: { type: string, pattern: '^/dev/' }
                parameters: { type: object, additionalProperties: { type: string } }
            status:
              type: object
              properties:
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      observedGeneration: { type: integer }
                      lastTransitionTime: { type: string, format: date-time }
