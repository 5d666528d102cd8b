---
# Source: hawser/crds/nodetasks.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodetasks.hawser.dev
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

---
# Source: hawser/crds/storagepools.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagepools.hawser.dev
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
  annotations: {"helm.sh/resource-policy":"keep"}
---
# Source: hawser/templates/namespaces.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: "hawser-work"
  labels: {"app.kubernetes.io/name":"hawser","pod-security.kubernetes.io/enforce":"baseline"}
  annotations: {"helm.sh/resource-policy":"keep"}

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
  # A move stops a volume's pods within their disruption budgets.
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
    verbs: [list, delete]
  # A takeover waits until the old driver's controller, in whichever namespace, has no Leases and no pods.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [watch]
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
  annotations: {"helm.sh/resource-policy":"keep"}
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
  annotations: {"helm.sh/resource-policy":"keep"}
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
            - { name: HAWSER_IMAGE, value: "hawser:0.1.0" }
            - { name: HAWSER_IMAGE_PULL_POLICY, value: IfNotPresent }
            - { name: HAWSER_IMAGE_PULL_SECRETS, value: "[]" }
            - { name: HAWSER_WORK_NAMESPACE, value: "hawser-work" }
          startupProbe: { httpGet: { path: /livez, port: 9808 }, periodSeconds: 1, failureThreshold: 120 }
          livenessProbe: { httpGet: { path: /livez, port: 9808 }, timeoutSeconds: 10, failureThreshold: 6 }
          resources: {"requests":{"cpu":"10m","memory":"96Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
