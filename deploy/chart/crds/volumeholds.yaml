apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeholds.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: VolumeHold
    plural: volumeholds
    singular: volumehold
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Backend, type: string, jsonPath: '.metadata.labels.hawser\.dev/backend' }
        - { name: Volume, type: string, jsonPath: '.spec.holders[0].handle' }
        - { name: Node, type: string, jsonPath: '.spec.holders[0].node', description: The first holder. }
        - { name: Mode, type: string, jsonPath: '.spec.holders[0].mode' }
        - { name: State, type: string, jsonPath: '.spec.holders[0].state' }
        - { name: Pod, type: string, jsonPath: '.spec.holders[0].pods[0].name' }
        - { name: Client, type: string, jsonPath: '.spec.holders[0].client', priority: 1 }
        - { name: Problem, type: string, jsonPath: '.spec.holders[*].problem', priority: 1 }
        - { name: Condition, type: string, jsonPath: '.spec.holders[*].condition', priority: 1 }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: Who is using a volume. Never edit or delete one, which would let a second writer in; use `hawser volume fence`.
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
                key: { type: string, description: Made from the volume's canonical id. }
                holders:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      token: { type: string, description: Unique to this hold. }
                      node: { type: string }
                      bootId: { type: string }
                      handle: { type: string, description: How the node addressed the volume. }
                      ref: { type: string, description: The back end's address of the volume. }
                      mode: { type: string, description: 'An access mode, or Delete.' }
                      failover: { type: string, description: 'auto, or manual.' }
                      state: { type: string, description: 'held, then revoking, then fenced.' }
                      client: { type: string, description: What a fence cuts off. }
                      detached: { type: boolean, description: The node has proved that a revoked attachment is gone. }
                      problem: { type: string, description: Why the last attempt to fence it failed. }
                      condition: { type: string, description: Why a write to the volume would not work on that node. }
                      since: { type: string }
                      tags: { type: array, items: { type: string }, description: The labels that lead to it. }
                      pods:
                        type: array
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            uid: { type: string }
                            name: { type: string }
                            namespace: { type: string }
                            readOnly: { type: boolean }
                history:
                  description: The latest steps of fencing and failover, oldest first.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      at: { type: string }
                      message: { type: string }
