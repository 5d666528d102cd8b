apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Namespaced
  names:
    kind: VolumeMove
    plural: volumemoves
    singular: volumemove
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Claim, type: string, jsonPath: .spec.claimName }
        - { name: From, type: string, jsonPath: .status.from }
        - { name: To, type: string, jsonPath: .spec.node }
        - { name: Phase, type: string, jsonPath: .status.phase }
        - { name: Percent, type: integer, jsonPath: .status.progress.percent }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Message, type: string, jsonPath: .status.message }
      schema:
        openAPIV3Schema:
          description: Moves a claim's volume to another node, once. Deleting it before the switch cancels the move.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [claimName, node]
              x-kubernetes-validations:
                - {
                    rule: self == oldSelf,
                    message: 'A move cannot be changed. Delete this object, and create another.',
                  }
              properties:
                claimName:
                  description: A PersistentVolumeClaim in this namespace.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
                node:
                  description: The node that is to have the volume.
                  type: string
                  maxLength: 253
                  pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
            status:
              type: object
              properties:
                phase:
                  description: >-
                    Pending, Copying, Stopping, Finishing, Switching, Cleaning and Succeeded, or else Undoing, and then
                    Failed or Cancelled.
                  type: string
                message: { description: 'What it is doing, what holds it up, or why it failed.', type: string }
                from: { description: The node that had the volume., type: string }
                progress:
                  description: Of the round of copying that is under way.
                  type: object
                  properties:
                    done: { description: In bytes., type: integer, format: int64 }
                    total: { description: In bytes., type: integer, format: int64 }
                    percent: { type: integer }
                backend: { description: The back end that has the volume., type: string }
                volumeHandle: { type: string }
                moveId: { description: Tells this move from the volume's others., type: string }
                request:
                  description: Written before the move is asked for, so that no other controller asks a second time.
                  type: object
                  required: [at, after]
                  properties:
                    at: { type: string, format: date-time }
                    after: { description: The id of the volume's previous move., type: string }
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
