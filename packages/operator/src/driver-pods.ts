import type { Plain, Stored } from '@hawser/kube';
import { type Role, labelsOf } from '@hawser/kube-controllers/internal';
import type { V1Container, V1PodSecurityContext, V1PodTemplateSpec, V1SecurityContext } from '@kubernetes/client-node';
import { type Config, type MountedVolume, configOf, configVolumes } from './backend-config.js';
import { driverNameOf } from './driver-name.js';
import { keyProviderVolumes, keyProvidersFile } from './key-providers.js';
import type { StorageBackend, Toleration } from './kinds.js';
import { leavingLostNodes, spreadOverNodes } from './redundancy.js';
import type { Settings } from './settings.js';
import { takeoverArguments } from './takeover.js';

export type PodTemplate = Plain<V1PodTemplateSpec>;

/** The inputs of a driver's manifests. */
export interface Driver {
  readonly backend: Stored<StorageBackend>;
  readonly settings: Settings;
  readonly namespace: string;
  /** Where node pods answer probes, on the host's network. */
  readonly nodePort: number;
  /** The drivers that node pods still serve, though they are no longer taken over. */
  readonly givingBack: readonly string[];
}

type Flags = Readonly<Record<string, string | number | undefined>>;

/** What differs between node pods and controller pods. */
interface RoleSpec {
  readonly port: number;
  readonly endpoint: string;
  readonly flags: Flags;
  readonly volumes: readonly MountedVolume[];
  readonly tolerations: Toleration[];
  readonly container: Partial<Plain<V1Container>>;
  readonly pod: Partial<PodTemplate['spec']>;
  readonly annotations?: Record<string, string>;
}

const RECYCLER_DIR = '/etc/hawser/recycler';
const RECYCLER_ANNOTATION = 'hawser.dev/recycler-template';
const CONTROLLER_PORT = 9809;
const KUBELET_PORT = 10_250;

/** A controller's only writable folder. Every pod has it, whereas `kubectl drain` refuses a pod with an emptyDir. */
const SCRATCH_DIR = '/dev/shm';

/** In a large cluster, Node.js 24 would grow its young generation to 128 MiB. The chart gives the operator the same. */
const SMALL_HEAP = { name: 'NODE_OPTIONS', value: '--max-semi-space-size=4' };

/**
 * Helper processes must outlive the pod, so it shares the host's processes and network, and mounts host folders at
 * their own paths.
 */
export function nodePod(driver: Driver): PodTemplate {
  const { backend, settings, nodePort } = driver;
  const { kubeletDir, dataDir, modulesDir } = settings;
  const { name } = backend.metadata;
  const { flex, flexInline } = backend.spec;
  const flexDir = flex ? settings.flexDir : backend.status?.flexDir;
  const removeFlex = flexDir !== undefined && !flex && ['rm', '-rf', `${flexDir}/hawser.dev~${name}`];
  return podOf(driver, 'node', {
    port: nodePort,
    endpoint: `${kubeletDir}/plugins/${driverNameOf(backend)}/csi.sock`,
    flags: {
      'data-dir': dataDir,
      'kubelet-dir': kubeletDir,
      'flex-dir': flex ? flexDir : undefined,
      'flex-inline': flex && flexInline ? 'allow' : undefined,
    },
    volumes: [
      hostPath('kubelet', kubeletDir, 'Directory', { mountPropagation: 'Bidirectional' }),
      hostPath('data', dataDir, 'DirectoryOrCreate', { mountPropagation: 'Bidirectional' }),
      hostPath('dev', '/dev', 'Directory'),
      hostPath('udev', '/run/udev', 'DirectoryOrCreate', { readOnly: true }),
      ...(modulesDir === 'none' ? [] : [hostPath('modules', modulesDir, 'Directory', { readOnly: true })]),
      ...(flexDir === undefined ? [] : [hostPath('flex', flexDir, 'DirectoryOrCreate')]),
    ],
    tolerations: backend.spec.placement?.node?.tolerations ?? settings.nodeTolerations,
    container: {
      env: [{ name: 'HAWSER_NODE_ID', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
      securityContext: { privileged: true },
      lifecycle: removeFlex ? { postStart: { exec: { command: removeFlex } } } : undefined,
      // The default path is in /dev, which is mounted from the host.
      terminationMessagePath: '/tmp/termination-log',
    },
    pod: { hostPID: true, hostNetwork: true, dnsPolicy: 'ClusterFirstWithHostNet' },
  });
}

export function controllerPod(driver: Driver): PodTemplate {
  const { backend, settings } = driver;
  const { recyclerTemplate } = settings;
  const security = controllerSecurity(driver);
  const items = [{ path: 'pod.yaml', fieldRef: { fieldPath: `metadata.annotations['${RECYCLER_ANNOTATION}']` } }];
  const recycler: MountedVolume = [{ name: 'recycler', downwardAPI: { items } }, { mountPath: RECYCLER_DIR }];
  return podOf(driver, 'controller', {
    port: CONTROLLER_PORT,
    endpoint: `${SCRATCH_DIR}/csi.sock`,
    flags: {
      'data-dir': `${SCRATCH_DIR}/hawser`,
      'storage-backend': backend.metadata.name,
      'compare-holds-every': settings.compareHoldsEvery,
      'failover-grace': settings.failoverGrace,
      'work-namespace': settings.workNamespace,
      'recycler-image': settings.image,
      'recycler-template': recyclerTemplate && `${RECYCLER_DIR}/pod.yaml`,
      'recycler-minimum-seconds': settings.recyclerMinimumSeconds,
      'recycler-seconds-per-gib': settings.recyclerSecondsPerGib,
    },
    annotations: { ...bypassingMesh(driver), ...(recyclerTemplate && { [RECYCLER_ANNOTATION]: recyclerTemplate }) },
    volumes: recyclerTemplate ? [recycler] : [],
    tolerations: leavingLostNodes(backend.spec.placement?.controller?.tolerations ?? settings.controllerTolerations),
    container: { env: [{ name: 'TMPDIR', value: SCRATCH_DIR }, SMALL_HEAP], securityContext: security.container },
    pod: { securityContext: security.pod, topologySpreadConstraints: [spreadOverNodes(backend.metadata.name)] },
  });
}

/** A service mesh's sidecar accepts every connection itself, so a dead node would seem to answer failover's probes. */
function bypassingMesh({ nodePort }: Driver): Record<string, string> {
  const ports = `${nodePort},${KUBELET_PORT}`;
  return { 'traffic.sidecar.istio.io/excludeOutboundPorts': ports, 'config.linkerd.io/skip-outbound-ports': ports };
}

function controllerSecurity({ backend, settings: { controllerUser: user } }: Driver): {
  container: Plain<V1SecurityContext>;
  pod: Plain<V1PodSecurityContext>;
} {
  // SYS_ADMIN alone is not enough to mount, since AppArmor's default profile forbids that.
  if (backend.spec.privilegedController)
    return { container: { privileged: true, readOnlyRootFilesystem: true }, pod: { runAsUser: 0 } };
  return {
    container: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
    // OpenShift gives each namespace its own range of users, and refuses a pod that asks for another.
    pod: { runAsNonRoot: true, ...(user !== 'none' && { runAsUser: user, runAsGroup: user, fsGroup: user }) },
  };
}

function podOf({ backend, settings }: Driver, role: Role, own: RoleSpec): PodTemplate {
  const { spec, metadata } = backend;
  const placement = spec.placement?.[role];
  const volumes = [...own.volumes, ...configVolumes(backend, role), ...keyProviderVolumes(backend)];
  const flags: Flags = {
    backend: spec.package ?? metadata.name,
    role,
    endpoint: `unix://${own.endpoint}`,
    store: 'kubernetes',
    'front-ends': (['csi', 'flex'] as const).filter((frontEnd) => spec[frontEnd]).join(),
    'metrics-address': `:${own.port}`,
    'log-level': settings.logLevel,
    'key-providers': keyProvidersFile(backend),
    ...own.flags,
  };
  const container: Plain<V1Container> = {
    name: 'hawser',
    image: spec.image ?? settings.image,
    imagePullPolicy: settings.imagePullPolicy,
    // An image that is too old refuses an argument, whereas it would ignore a variable and serve the wrong name.
    args: [
      'serve',
      ...(spec.driverName === undefined ? [] : [`--driver-name=${spec.driverName}`]),
      ...takeoverArguments(backend),
    ],
    ports: [{ name: 'metrics', containerPort: own.port }],
    startupProbe: { httpGet: { path: '/livez', port: 'metrics' }, periodSeconds: 1, failureThreshold: 120 },
    livenessProbe: { httpGet: { path: '/livez', port: 'metrics' }, timeoutSeconds: 10, failureThreshold: 6 },
    readinessProbe: { httpGet: { path: '/readyz', port: 'metrics' }, timeoutSeconds: 10 },
    resources: settings[`${role}Resources`],
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: unlessEmpty(volumes.map(([{ name }, mount]) => ({ name, ...mount }))),
    ...own.container,
    env: [...variablesOf(flags, configOf(backend, role)), ...(own.container.env ?? [])],
  };
  return {
    metadata: { labels: labelsOf(metadata.name, role), annotations: own.annotations },
    spec: {
      ...own.pod,
      serviceAccountName: `hawser-${role}`,
      // A Service named hawser-… would otherwise add HAWSER_* variables.
      enableServiceLinks: false,
      priorityClassName: settings[`${role}PriorityClass`],
      imagePullSecrets: unlessEmpty(settings.imagePullSecrets.map((name) => ({ name }))),
      nodeSelector: { 'kubernetes.io/os': 'linux', ...placement?.nodeSelector },
      tolerations: unlessEmpty(own.tolerations),
      affinity: placement?.affinity,
      containers: [container],
      volumes: unlessEmpty(volumes.map(([volume]) => volume)),
    },
  };
}

/** Variables, not arguments, so that `kubectl exec … -- hawser doctor` has the driver's options too. */
function variablesOf(flags: Flags, config: Config): { name: string; value: string }[] {
  const named = [
    ...Object.entries(flags).map(([flag, value]) => [flag.toUpperCase().replaceAll('-', '_'), value] as const),
    ...config.map(([key, value]) => [`SET_${key}`, value] as const),
  ];
  return named.flatMap(([name, value]) =>
    // kubelet would replace $(NAME) with a variable's value.
    value === undefined ? [] : { name: `HAWSER_${name}`, value: String(value).replaceAll('$', () => '$$') },
  );
}

/** An older API server may count applying an empty list as a change each time, and each change triggers the operator. */
function unlessEmpty<T>(list: T[]): T[] | undefined {
  return list.length > 0 ? list : undefined;
}

function hostPath(name: string, path: string, type: string, how: Partial<MountedVolume[1]> = {}): MountedVolume {
  return [
    { name, hostPath: { path, type } },
    { mountPath: path, ...how },
  ];
}
