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
