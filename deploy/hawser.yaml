---
# Source: hawser/crds/nodetasks.yaml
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

---
# Source: hawser/crds/storagebackends.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagebackends.hawser.dev
  annotations: { argocd.argoproj.io/sync-options: Prune=false }
spec:
  group: hawser.dev
  scope: Cluster
  names:
    kind: StorageBackend
    plural: storagebackends
    singular: storagebackend
    categories: [hawser]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: CSI, type: boolean, jsonPath: .spec.csi }
        - { name: Flex, type: boolean, jsonPath: .spec.flex }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Failover, type: string, jsonPath: '.status.conditions[?(@.type=="FailoverReady")].status' }
        - { name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: A storage driver to deploy. It has the name of its back end, such as local, ceph or zfs.
          type: object
          properties:
            metadata:
              type: object
              properties:
                name: { type: string, maxLength: 20, pattern: '^[a-z]([a-z0-9-]*[a-z0-9])?$' }
            spec:
              type: object
              default: { csi: true, flex: false }
              x-kubernetes-validations:
                - { rule: self.csi || self.flex, message: 'Switch on csi, flex or both.' }
                - rule: >-
                    has(self.driverName) == has(oldSelf.driverName) &&
                    (!has(self.driverName) || self.driverName == oldSelf.driverName)
                  message: driverName cannot be added, changed or removed, since PersistentVolumes have it.
                - rule: '!has(self.takeOver) || size(self.takeOver) == 0 || self.csi'
                  message: takeOver needs csi.
                - rule: '!(has(self.secretName) && has(self.controllerSecretName))'
                  message: Give secretName or controllerSecretName, not both.
              properties:
                package:
                  description: The npm package or path of the back end, in the image. By default, the object's name.
                  type: string
                  pattern: '^\S+$'
                image:
                  description: By default, the operator's setting.
                  type: string
                  pattern: '^\S+$'
                driverName:
                  description: The CSI driver's name, in place of NAME.hawser.dev. It can be given only at creation.
                  type: string
                  maxLength: 63
                  pattern: '^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$'
                  x-kubernetes-validations:
                    - rule: "!self.endsWith('.hawser.dev')"
                      message: Names under hawser.dev are the defaults. Leave driverName out, or use your own domain.
                takeOver:
                  description: Other CSI drivers, such as rbd.csi.ceph.com, whose volumes this back end serves in place.
                  type: array
                  maxItems: 16
                  x-kubernetes-list-type: set
                  items:
                    type: string
                    maxLength: 63
                    pattern: '^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$'
                    x-kubernetes-validations:
                      - { rule: "!self.endsWith('.hawser.dev')", message: That is a name of Hawser's own. }
                config:
                  description: The back end's own settings. They show in the pods' variables, so keep secrets out.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                secretName:
                  description: A Secret in the operator's namespace, which all of the driver's pods mount at /etc/hawser/secret.
                  type: string
                  pattern: '^[a-z0-9][a-z0-9.-]*$'
                controllerSecretName:
                  description: A Secret that only controller pods mount there, in place of secretName.
                  type: string
                  pattern: '^[a-z0-9][a-z0-9.-]*$'
                nodeSecretName:
                  description: A Secret that node pods mount in place of secretName's, so that they can have fewer rights.
                  type: string
                  pattern: '^[a-z0-9][a-z0-9.-]*$'
                files:
                  description: >-
                    Files from ConfigMaps and Secrets in the operator's namespace, which are mounted in /etc/hawser/files.
                    This list replaces the back end's default one.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [key]
                  items:
                    type: object
                    required: [key]
                    x-kubernetes-validations:
                      - { rule: has(self.configMap) != has(self.secret), message: Give either configMap or secret. }
                      - rule: has(self.configMap) || !has(self.initialContent)
                        message: Only a ConfigMap can have initialContent.
                    properties:
                      configMap: { type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$' }
                      secret: { type: string, maxLength: 253, pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$' }
                      key:
                        description: The key in that ConfigMap or Secret, and the file's name.
                        type: string
                        maxLength: 253
                        pattern: '^\.?[\w-][\w.-]*$'
                      setting:
                        description: The back end's setting that is given the file's path, unless config has it.
                        type: string
                        pattern: '^[\w.-]+$'
                      initialContent:
                        description: If the ConfigMap is missing, it is created with this text. It is never changed.
                        type: string
                keyProviders:
                  description: >-
                    Gives the driver the key providers that a class's encryptionKMSID may name. The ConfigMap and the Secret
                    are in the operator's namespace, and all of the driver's pods mount both in /etc/hawser/keys.
                  type: object
                  properties:
                    configMap:
                      description: Has the list of providers. By default, hawser-key-providers.
                      type: string
                      maxLength: 253
                      pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
                    key:
                      description: The list's key in that ConfigMap. By default, config.json.
                      type: string
                      maxLength: 253
                      pattern: '^\.?[\w-][\w.-]*$'
                    secret:
                      description: Has the files that the providers' settings name, such as a token or a CA.
                      type: string
                      maxLength: 253
                      pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
                privilegedController:
                  description: Whether controller pods run privileged and as root, for a back end that mounts there.
                  type: boolean
                csi: { description: Whether to offer the CSI driver., type: boolean, default: true }
                flex: { description: Whether to offer the Flex driver hawser.dev/NAME., type: boolean, default: false }
                flexInline:
                  description: Whether a pod's own spec may name a Flex volume, which lets its author mount any volume.
                  type: boolean
                nodePort:
                  description: The host port for node pods' probes and metrics. By default, the first free one from 9810.
                  type: integer
                  minimum: 1
                  maximum: 65535
                placement:
                  type: object
                  properties:
                    node:
                      type: object
                      properties:
                        nodeSelector: { type: object, additionalProperties: { type: string } }
                        tolerations:
                          { type: array, items: { type: object, x-kubernetes-preserve-unknown-fields: true } }
                        affinity: { type: object, x-kubernetes-preserve-unknown-fields: true }
                    controller:
                      type: object
                      properties:
                        nodeSelector: { type: object, additionalProperties: { type: string } }
                        tolerations:
                          { type: array, items: { type: object, x-kubernetes-preserve-unknown-fields: true } }
                        affinity: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                driver:
                  description: What the back end can do, as its controller reported.
                  type: object
                  properties:
                    scope: { type: string }
                    grants: { type: boolean }
                    failover: { type: boolean }
                workNamespaces:
                  description: The namespaces in which its controllers may have provisioning intents.
                  type: object
                  additionalProperties: { type: boolean }
                driverName: { description: 'spec.driverName, once no other back end can take it.', type: string }
                takeOver:
                  description: The other drivers' names that it serves, and that no other back end can take.
                  type: array
                  items: { type: string }
                nodePort: { type: integer }
                flexDir: { description: Where the Flex driver was last installed., type: string }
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

---
# Source: hawser/crds/storagenodes.yaml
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

---
# Source: hawser/crds/storagepools.yaml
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

---
# Source: hawser/crds/volumeholds.yaml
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

---
# Source: hawser/crds/volumelabelsets.yaml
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

---
# Source: hawser/crds/volumemoves.yaml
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

---
# Source: hawser/crds/volumeplacements.yaml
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

---
# Source: hawser/templates/namespaces.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "hawser"
  labels: {"app.kubernetes.io/name":"hawser","pod-security.kubernetes.io/enforce":"privileged"}
  annotations: {"argocd.argoproj.io/sync-options":"Prune=false","helm.sh/resource-policy":"keep"}
---
# Source: hawser/templates/namespaces.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "hawser-work"
  labels: {"app.kubernetes.io/name":"hawser","pod-security.kubernetes.io/enforce":"baseline"}
  annotations: {"argocd.argoproj.io/sync-options":"Prune=false","helm.sh/resource-policy":"keep"}

---
# Source: hawser/templates/controller-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "hawser-controller"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
---
# Source: hawser/templates/node-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "hawser-node"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
---
# Source: hawser/templates/operator-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "hawser-operator"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "hawser-controller"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [hawser.dev]
    resources: [volumeholds, storagenodes, nodetasks]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [hawser.dev]
    resources: [volumelabelsets]
    verbs: [get, list, create, update, delete]
  - apiGroups: [hawser.dev]
    resources: [volumeplacements]
    verbs: [get, list, create, update, delete]
  - apiGroups: [hawser.dev]
    resources: [storagepools]
    verbs: [get, list, watch]
  - apiGroups: [hawser.dev]
    resources: [storagebackends/status, storagepools/status, volumemoves/status]
    verbs: [patch]
  - apiGroups: [hawser.dev]
    resources: [volumemoves]
    verbs: [get, list, watch, patch]
  # A move, or a mount that has died, stops a volume's pods within their disruption budgets.
  - apiGroups: ['']
    resources: [pods/eviction]
    verbs: [create]
  # The pods that share a dead mount are evicted only if their budgets let them go together.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: ['']
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # StorageClasses may name Secrets in any namespace.
  - apiGroups: ['']
    resources: [secrets]
    verbs: [get]
  - apiGroups: ['']
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  # `hawser take-over` names the nodes that still have the old plugin.
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [get]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [patch]
  # ZFS LocalPV's records of the volumes that were taken over from it.
  - apiGroups: [zfs.openebs.io]
    resources: [zfsvolumes, zfssnapshots]
    verbs: [list, patch, delete]
  # Failover taints a lost node, and deletes its pods once their volumes are fenced.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch, delete]
  # A takeover waits until the old driver's controller, in whichever namespace, has no Leases and no pods.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
---
# Source: hawser/templates/node-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "hawser-node"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [hawser.dev]
    resources: [volumeholds, storagenodes, nodetasks]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [hawser.dev]
    resources: [volumelabelsets]
    verbs: [get, list, create, update, delete]
  # A node's records are owned by its Node, and the Flex driver reads a pod to tell an inline volume from a PV.
  - apiGroups: ['']
    resources: [nodes, pods]
    verbs: [get]
---
# Source: hawser/templates/operator-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "hawser-operator"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [hawser.dev]
    resources: [storagebackends]
    verbs: [list, watch, patch]
  - apiGroups: [hawser.dev]
    resources: [storagepools]
    verbs: [list, watch]
  - apiGroups: [hawser.dev]
    resources: [storagebackends/status, storagepools/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [persistentvolumes]
    verbs: [list]
  # A cluster with one node gets one controller.
  - apiGroups: ['']
    resources: [nodes]
    verbs: [list, watch]
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "hawser-controller"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hawser-controller }
subjects:
  - { kind: ServiceAccount, name: hawser-controller, namespace: "hawser" }
---
# Source: hawser/templates/node-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "hawser-node"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hawser-node }
subjects:
  - { kind: ServiceAccount, name: hawser-node, namespace: "hawser" }
---
# Source: hawser/templates/operator-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "hawser-operator"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hawser-operator }
subjects:
  - { kind: ServiceAccount, name: hawser-operator, namespace: "hawser" }
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "hawser-controller"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "hawser-controller"
  namespace: "kube-node-lease"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "hawser-controller"
  namespace: "hawser-work"
  labels: {"app.kubernetes.io/name":"hawser"}
  annotations: {"argocd.argoproj.io/sync-options":"Prune=false","helm.sh/resource-policy":"keep"}
rules:
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [list, create, patch, delete]
  - apiGroups: ['']
    resources: [pods]
    verbs: [get, watch, create]
  - apiGroups: ['']
    resources: [persistentvolumeclaims]
    verbs: [create, delete]
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, create, patch, delete]

---
# Source: hawser/templates/node-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "hawser-node"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]

---
# Source: hawser/templates/operator-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "hawser-operator"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
rules:
  - apiGroups: [apps]
    resources: [daemonsets, deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: ['']
    resources: [configmaps]
    verbs: [list, watch, create]
  - apiGroups: ['']
    resources: [serviceaccounts]
    verbs: [list, watch]
  # A pod that is older than its service account is replaced.
  - apiGroups: ['']
    resources: [pods]
    verbs: [list, watch, delete]
  # Only an Event says why a pod's volume cannot be mounted.
  - apiGroups: ['']
    resources: [events]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]

---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "hawser-controller"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hawser-controller }
subjects:
  - { kind: ServiceAccount, name: hawser-controller, namespace: "hawser" }
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "hawser-controller"
  namespace: "kube-node-lease"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hawser-controller }
subjects:
  - { kind: ServiceAccount, name: hawser-controller, namespace: "hawser" }
---
# Source: hawser/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "hawser-controller"
  namespace: "hawser-work"
  labels: {"app.kubernetes.io/name":"hawser"}
  annotations: {"argocd.argoproj.io/sync-options":"Prune=false","helm.sh/resource-policy":"keep"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hawser-controller }
subjects:
  - { kind: ServiceAccount, name: hawser-controller, namespace: "hawser" }
---
# Source: hawser/templates/node-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "hawser-node"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hawser-node }
subjects:
  - { kind: ServiceAccount, name: hawser-node, namespace: "hawser" }
---
# Source: hawser/templates/operator-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "hawser-operator"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hawser-operator }
subjects:
  - { kind: ServiceAccount, name: hawser-operator, namespace: "hawser" }
---
# Source: hawser/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "hawser-operator"
  namespace: "hawser"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  replicas: 2
  selector:
    matchLabels: {"app.kubernetes.io/component":"operator","app.kubernetes.io/name":"hawser"}
  template:
    metadata:
      labels: {"app.kubernetes.io/component":"operator","app.kubernetes.io/name":"hawser"}
    spec:
      serviceAccountName: hawser-operator
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      priorityClassName: "system-cluster-critical"
      tolerations:
        # By default, a pod stays on a lost node for five minutes.
        - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
        - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 15 }
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {"app.kubernetes.io/component":"operator","app.kubernetes.io/name":"hawser"}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
      containers:
        - name: hawser
          image: "hawser:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [operator, --probe-port=9808]
          env:
            - { name: NODE_OPTIONS, value: --max-semi-space-size=4 }
            - { name: HAWSER_IMAGE, value: "hawser:0.1.0" }
            - { name: HAWSER_IMAGE_PULL_POLICY, value: IfNotPresent }
            - { name: HAWSER_IMAGE_PULL_SECRETS, value: "[]" }
            - { name: HAWSER_WORK_NAMESPACE, value: "hawser-work" }
          startupProbe: { httpGet: { path: /livez, port: 9808 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 9808 }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {"requests":{"cpu":"10m","memory":"160Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }

---
# Source: hawser/templates/node-policy-holds.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "hawser-node-holds"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: "hawser" }
    resourceRules:
      - apiGroups: [hawser.dev]
        apiVersions: ['*']
        resources: [volumeholds]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-a-node
      expression: request.userInfo.username == 'system:serviceaccount:hawser:hawser-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - { name: creates, expression: request.operation == 'CREATE' }
    - { name: deletes, expression: request.operation == 'DELETE' }
    - { name: old, expression: dyn(oldObject) }
    - { name: new, expression: dyn(object) }
    - { name: name, expression: '(variables.deletes ? variables.old : variables.new).metadata.name' }
    - { name: prefix, expression: "variables.name.split('.')[0]" }
    - { name: labels, expression: 'variables.new.metadata.?labels.orValue({})' }
    - { name: key, expression: "variables.new.metadata.?annotations[?'hawser.dev/key'].orValue('')" }
    # Whether the record keeps its key, or gets one back that somebody has removed.
    - name: keepsKey
      expression: >-
        variables.creates ||
        variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.key) == variables.key
    - { name: before, expression: 'variables.creates ? [] : variables.old.spec.holders' }
    - { name: after, expression: 'variables.deletes ? [] : variables.new.spec.holders' }
    - { name: ownBefore, expression: 'variables.before.filter(h, h.node == variables.node)' }
    - { name: ownAfter, expression: 'variables.after.filter(h, h.node == variables.node)' }
    - { name: othersBefore, expression: 'variables.before.filter(h, h.node != variables.node)' }
    - { name: othersAfter, expression: 'variables.after.filter(h, h.node != variables.node)' }
    - { name: added, expression: 'variables.ownAfter.filter(h, !variables.ownBefore.exists(o, o.token == h.token))' }
    - { name: history, expression: 'variables.creates ? [] : variables.old.spec.history' }
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        This token of the account hawser-node names no node. Use the token of a node pod, or set the chart's value
        restrictNodes to false
    # An owner that is gone would have the record collected, and a finalizer would keep a deleted one.
    - expression: >-
        variables.deletes || size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(owner,
          false)
      reason: Forbidden
      message: A node may not give a record a finalizer or another owner
    # A node finishes the deletion of a volume that has come to it from another node. A handle with no home is that of
    # a volume which only controllers delete.
    - expression: >-
        variables.othersAfter == variables.othersBefore ?
          size(variables.othersBefore) == 0 || size(variables.ownBefore) + size(variables.ownAfter) > 0 :
          variables.othersAfter == variables.othersBefore.filter(h, h.mode != 'Delete' || h.handle.matches('^hv1:[^:]*::'))
      reason: Forbidden
      message: >-
        A node may change only its own hold on a volume. To fence another node, run `hawser volume fence` in a
        controller's pod
    # As the ledger's admission does.
    - expression: >-
        variables.added.all(h, variables.othersAfter.all(other,
          other.state == 'fenced' || other.?detached.orValue(false) ||
          other.mode == h.mode && h.mode in ['ReadOnlyMany', 'ReadWriteMany', 'ReadManyWriteOnce', 'Delete']))
      reason: Forbidden
      message: A node may not hold a volume beside a holder that excludes it
    - expression: >-
        variables.added.all(h, h.state == 'held') &&
        variables.ownAfter.all(h, h.state != 'held' || !h.?detached.orValue(false)) &&
        variables.ownBefore.all(o,
          variables.ownAfter.exists(h, h.token == o.token) || o.state == 'held' || o.?detached.orValue(false)) &&
        variables.ownBefore.all(o, variables.ownAfter.all(h, h.token != o.token ||
          (h.state == o.state || o.state + ' ' + h.state in ['held revoking', 'revoking fenced']) &&
          (h.?detached.orValue(false) || !o.?detached.orValue(false)) &&
          (has(o.client) ? has(h.client) && h.client == o.client : !has(h.client) || o.state == 'held') &&
          ['bootId', 'handle', 'ref', 'mode', 'failover'].all(field, field in h && h[field] == o[field])))
      reason: Forbidden
      message: >-
        A hold keeps its volume, mode and client, and only moves forwards. A revoked one stays until its node has
        detached the volume
    # Nobody could fence or release a hold that cannot be read, or that changes when another node writes it back.
    - expression: >-
        variables.deletes || variables.new.spec.version == 1 &&
        variables.new.spec.all(field, field in ['version', 'key', 'holders', 'history'] || !variables.creates &&
          field in variables.old.spec && variables.new.spec[field] == variables.old.spec[field]) &&
        variables.ownAfter.all(h,
          ['token', 'bootId', 'handle', 'ref', 'mode', 'failover', 'state', 'pods', 'since'].all(field, field in h) &&
          size(variables.after.filter(other, other.token == h.token)) == 1 &&
          h.mode in ['ReadWriteOnce', 'ReadWriteOncePod', 'ReadOnlyMany', 'ReadWriteMany', 'ReadOnlyOnce',
            'ReadManyWriteOnce', 'Delete'] &&
          h.failover in ['auto', 'manual'] &&
          h.all(field, field in ['pods', 'limits', 'tags'] || field.matches('^[a-zA-Z]+$') &&
            (type(h[field]) == bool || type(h[field]) == string)) &&
          ['granted', 'transfer', 'readLimits', 'dead'].all(field, !(field in h) || type(h[field]) == bool) &&
          (!has(h.condition) || type(h.condition) == string) &&
          (!has(h.tags) || type(h.tags) == list && size(h.tags) <= 2 &&
            h.tags.all(tag, tag.matches('^(node|handle)-[0-9a-f]{24}$'))) &&
          (!has(h.limits) || type(h.limits) == map && h.limits.all(limit,
            limit.matches('^max(Read|Write)(Iops|Bps)$') && h.limits[limit] >= 0 && h.limits[limit] <= 9007199254740991)) &&
          h.pods.all(pod, has(pod.uid) && has(pod.readOnly) &&
            pod.all(field, field in ['uid', 'name', 'namespace', 'readOnly'])))
      reason: Forbidden
      message: A node may not write a hold that Hawser cannot read. If this node is newer than the chart, upgrade the chart
    - expression: >-
        variables.deletes || size(variables.new.spec.history) >= size(variables.history) &&
        size(variables.new.spec.history) <= 20 &&
        size(variables.new.spec.history.filter(line, !(line in variables.history))) <= 1 &&
        variables.new.spec.history.all(line, line in variables.history || size(line) == 2 && has(line.at) && has(line.message))
      reason: Forbidden
      message: A node may only add a line to a hold's history
    # Holds are found by these. A tag is a hash, which cannot be worked out here, so each holder lists its own.
    - expression: >-
        variables.deletes || variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix &&
        variables.key == variables.new.spec.key && (variables.creates || variables.key == variables.old.spec.key) &&
        variables.after.all(h, h.?tags.orValue([]).all(tag, 'tag.hawser.dev/' + tag in variables.labels) &&
          (!h.?detached.orValue(false) || 'tag.hawser.dev/detached' in variables.labels)) &&
        (size(variables.after) == 0 ||
          ['node-', 'handle-'].all(start, variables.labels.exists(label, label.startsWith('tag.hawser.dev/' + start))))
      reason: Forbidden
      message: A hold must keep its key and its labels

---
# Source: hawser/templates/node-policy-labels.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "hawser-node-labels"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: "hawser" }
    resourceRules:
      - apiGroups: [hawser.dev]
        apiVersions: ['*']
        resources: [volumelabelsets]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-a-node
      expression: request.userInfo.username == 'system:serviceaccount:hawser:hawser-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - { name: creates, expression: request.operation == 'CREATE' }
    - { name: deletes, expression: request.operation == 'DELETE' }
    - { name: old, expression: dyn(oldObject) }
    - { name: new, expression: dyn(object) }
    - { name: name, expression: '(variables.deletes ? variables.old : variables.new).metadata.name' }
    - { name: prefix, expression: "variables.name.split('.')[0]" }
    - { name: labels, expression: 'variables.new.metadata.?labels.orValue({})' }
    - { name: key, expression: "variables.new.metadata.?annotations[?'hawser.dev/key'].orValue('')" }
    # Whether the record keeps its key, or gets one back that somebody has removed.
    - name: keepsKey
      expression: >-
        variables.creates ||
        variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.key) == variables.key
    - { name: was, expression: 'variables.creates ? variables.new.spec : variables.old.spec' }
    - { name: is, expression: 'variables.deletes ? variables.old.spec : variables.new.spec' }
    # Only the record of a volume that stays on one node has a home in its name.
    - name: isOwn
      expression: >-
        variables.was.?node.orValue('') == variables.node && variables.is.?node.orValue('') == variables.node &&
        variables.name.matches('^[^.]+[.]labels-(volume|snapshot)-[0-9a-f]{8}-')
    # Any node may be the first to mount a volume that all of them reach. `formatting` means nothing once it is used.
    - name: isFirstUse
      expression: >-
        request.operation == 'UPDATE' && variables.was.space == 'volume' &&
        size(variables.is) == size(variables.was) &&
        variables.was.all(field, field == 'labels' || field in variables.is && variables.is[field] == variables.was[field]) &&
        variables.was.labels.all(label, label in variables.is.labels) &&
        variables.is.labels.all(label, type(variables.is.labels[label]) == string && (label == 'formatting' ||
          label == 'contents' && variables.is.labels[label] == 'used' ||
          label in variables.was.labels && variables.is.labels[label] == variables.was.labels[label])) &&
        variables.old.metadata.?labels.orValue({}).all(label, !label.contains('hawser.dev/') || label in variables.labels)
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        This token of the account hawser-node names no node. Use the token of a node pod, or set the chart's value
        restrictNodes to false
    # An owner that is gone would have the record collected, and a finalizer would keep a deleted one.
    - expression: >-
        variables.deletes || size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(owner,
          false)
      reason: Forbidden
      message: A node may not give a record a finalizer or another owner
    - expression: (variables.isOwn || variables.isFirstUse) && (variables.deletes || variables.keepsKey)
      reason: Forbidden
      message: A node may label only the volumes that it keeps, and mark a shared one as used

---
# Source: hawser/templates/node-policy-presence.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "hawser-node-presence"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: "hawser" }
    resourceRules:
      - apiGroups: [hawser.dev]
        apiVersions: ['*']
        resources: [storagenodes]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ['*']
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-a-node
      expression: request.userInfo.username == 'system:serviceaccount:hawser:hawser-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - { name: creates, expression: request.operation == 'CREATE' }
    - { name: deletes, expression: request.operation == 'DELETE' }
    - { name: old, expression: dyn(oldObject) }
    - { name: new, expression: dyn(object) }
    - { name: name, expression: '(variables.deletes ? variables.old : variables.new).metadata.name' }
    - { name: prefix, expression: "variables.name.split('.')[0]" }
    - { name: labels, expression: 'variables.new.metadata.?labels.orValue({})' }
    - { name: key, expression: "variables.new.metadata.?annotations[?'hawser.dev/key'].orValue('')" }
    # Whether the record keeps its key, or gets one back that somebody has removed.
    - name: keepsKey
      expression: >-
        variables.creates ||
        variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.key) == variables.key
    - { name: isLease, expression: request.resource.resource == 'leases' }
    - { name: start, expression: "variables.prefix + (variables.isLease ? '.node.' : '.')" }
    # Such a node's records are named by a hint and a hash, which cannot be worked out here. Their key tells whose they are.
    - { name: isHashed, expression: "size(variables.node) > 200 || variables.node.matches('(^|[.])h[0-9a-f]{32}$')" }
    - name: hint
      expression: >-
        (size(variables.node) > 60 ? variables.node.substring(0, 60) : variables.node).findAll('[a-z0-9]+').join('-')
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        This token of the account hawser-node names no node. Use the token of a node pod, or set the chart's value
        restrictNodes to false
    # An owner that is gone would have the record collected, and a finalizer would keep a deleted one.
    - expression: >-
        variables.deletes || size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(owner,
          owner.kind == 'Node' && owner.name == variables.node)
      reason: Forbidden
      message: A node may not give a record a finalizer or another owner
    - expression: >-
        (!variables.isLease || variables.prefix.startsWith('hawser-')) &&
        (variables.isHashed ?
          variables.name.startsWith(variables.start + variables.hint + '.h') &&
          size(variables.name) == size(variables.start + variables.hint) + 34 && variables.name.matches('[0-9a-f]{32}$') &&
          (variables.creates ||
            variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.node) == variables.node) :
          variables.name == variables.start + variables.node) &&
        (variables.deletes || variables.key == variables.node &&
          variables.new.spec[?(variables.isLease ? 'holderIdentity' : 'name')].orValue('') == variables.node &&
          (variables.isLease ? 'hawser-' : '') + variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix)
      reason: Forbidden
      message: A node may write only its own StorageNode and heartbeat. Its --node-id must be the name of its Node

---
# Source: hawser/templates/node-policy-tasks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: "hawser-node-tasks"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: "hawser" }
    resourceRules:
      - apiGroups: [hawser.dev]
        apiVersions: ['*']
        resources: [nodetasks]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: by-a-node
      expression: request.userInfo.username == 'system:serviceaccount:hawser:hawser-node'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - { name: creates, expression: request.operation == 'CREATE' }
    - { name: deletes, expression: request.operation == 'DELETE' }
    - { name: old, expression: dyn(oldObject) }
    - { name: new, expression: dyn(object) }
    - { name: name, expression: '(variables.deletes ? variables.old : variables.new).metadata.name' }
    - { name: prefix, expression: "variables.name.split('.')[0]" }
    - { name: labels, expression: 'variables.new.metadata.?labels.orValue({})' }
    - { name: key, expression: "variables.new.metadata.?annotations[?'hawser.dev/key'].orValue('')" }
    # Whether the record keeps its key, or gets one back that somebody has removed.
    - name: keepsKey
      expression: >-
        variables.creates ||
        variables.old.metadata.?annotations[?'hawser.dev/key'].orValue(variables.key) == variables.key
    - { name: was, expression: 'variables.creates ? variables.new.spec : variables.old.spec' }
    - { name: is, expression: 'variables.deletes ? variables.old.spec : variables.new.spec' }
    - { name: kind, expression: "variables.was.?kind.orValue('')" }
    - { name: tags, expression: "variables.labels.filter(label, label.startsWith('tag.hawser.dev/'))" }
    - name: isResult
      expression: >-
        request.operation == 'UPDATE' && variables.was.node == variables.node &&
        variables.was.state == 'pending' && variables.is.state in ['done', 'failed'] &&
        ['version', 'service', 'node', 'asker', 'work'].all(field, variables.is[field] == variables.was[field]) &&
        'tag.hawser.dev/work' in variables.labels && variables.tags.all(tag, !tag.startsWith('tag.hawser.dev/agent-'))
    # The controller takes the asking node from this JSON text. The pattern leaves no room for a second "node", which would win.
    - name: isRequest
      expression: >-
        request.operation != 'UPDATE' && variables.is.node == '(controller)' && variables.is.service == 'node-requests' &&
        variables.is.work.matches(
          r'^\{"method":"[a-zA-Z]+","node":"[^"\\]+"(,"(name|[a-mo-z][a-zA-Z]*)":(TEXT|\{(TEXT:TEXT,?)*\}))*\}$'
            .replace('TEXT', r'"([^"\\]|\\.)*"')) &&
        variables.is.work.split('"', 9)[7] == variables.node &&
        (variables.deletes || variables.is.state == 'pending' && variables.tags.all(tag,
          tag in ['tag.hawser.dev/work', 'tag.hawser.dev/agent-a7cf0a34bda7002b099fa289']))
    - name: isOwnJob
      expression: >-
        variables.was.node == variables.node && variables.is.node == variables.node &&
        (variables.deletes || variables.tags == ['tag.hawser.dev/job'])
    # What a node notes while it snapshots, copies or deletes a volume of its own. The volume may move before the retry
    # that needs the note, so a note belongs to no one node.
    - name: isNote
      expression: >-
        (variables.kind in ['key-draft', 'key-removal'] ||
          variables.kind == 'snapshot-attempts' && variables.name.startsWith(variables.prefix + '.snapshot-attempts-snap-')) &&
        (variables.deletes || size(variables.tags) == 0)
  validations:
    - expression: variables.node != ''
      reason: Forbidden
      message: >-
        This token of the account hawser-node names no node. Use the token of a node pod, or set the chart's value
        restrictNodes to false
    # An owner that is gone would have the record collected, and a finalizer would keep a deleted one.
    - expression: >-
        variables.deletes || size(variables.new.metadata.?finalizers.orValue([])) == 0 &&
        variables.new.metadata.?ownerReferences.orValue([]).all(owner,
          false)
      reason: Forbidden
      message: A node may not give a record a finalizer or another owner
    - expression: >-
        variables.kind == 'work' ? variables.isResult || variables.isRequest :
        variables.kind == 'job' ? variables.isOwnJob : variables.isNote
      reason: Forbidden
      message: >-
        A node may only answer its own tasks, ask the controller in its own name, and record its own jobs. For anything
        else, run the command in a controller's pod
    - expression: >-
        variables.deletes || variables.is.?kind.orValue('') == variables.kind && variables.keepsKey &&
        variables.key.startsWith(variables.kind + '/') &&
        variables.name.startsWith(variables.prefix + '.' + variables.kind + '-') &&
        variables.labels[?'hawser.dev/backend'].orValue('') == variables.prefix
      reason: Forbidden
      message: A task must keep its kind, its key and its back end

---
# Source: hawser/templates/node-policy-holds.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "hawser-node-holds"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  policyName: hawser-node-holds
  validationActions: [Deny]
---
# Source: hawser/templates/node-policy-labels.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "hawser-node-labels"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  policyName: hawser-node-labels
  validationActions: [Deny]
---
# Source: hawser/templates/node-policy-presence.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "hawser-node-presence"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  policyName: hawser-node-presence
  validationActions: [Deny]
---
# Source: hawser/templates/node-policy-tasks.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: "hawser-node-tasks"
  labels: {"app.kubernetes.io/name":"hawser"}
spec:
  policyName: hawser-node-tasks
  validationActions: [Deny]
