import type { Plain, Stored } from '@hawser/kube';
import { BACKEND_LABEL } from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import type { V1Container, V1PodTemplateSpec, V1Volume, V1VolumeMount } from '@kubernetes/client-node';
import { CEPH_FILES } from './ceph-files.js';
import type { StorageBackend } from './kinds.js';
import type { Settings } from './settings.js';

export type Half = 'node' | 'controller';
export type PodTemplate = Plain<V1PodTemplateSpec>;

/** Everything that a driver's manifests follow from. */
export interface Driver {
  readonly backend: Stored<StorageBackend>;
  readonly settings: Settings;
  readonly namespace: string;
  /** Where node pods answer probes, on the host's network. */
  readonly nodePort: number;
}

type Flags = Readonly<Record<string, string | number | undefined>>;
type Config = readonly (readonly [key: string, value: string])[];
type Folder = readonly [Plain<V1Volume>, Omit<Plain<V1VolumeMount>, 'name'>];

interface Particulars {
  readonly port: number;
  readonly endpoint: string;
  readonly flags: Flags;
  readonly folders: readonly Folder[];
  readonly container: Partial<Plain<V1Container>>;
  readonly pod: Partial<PodTemplate['spec']>;
  readonly annotations?: Record<string, string>;
}

const SECRET_DIR = '/etc/hawser/secret';
const CEPH_DIR = '/etc/hawser/ceph';
const RECYCLER_DIR = '/etc/hawser/recycler';
const RECYCLER_ANNOTATION = 'hawser.dev/recycler-template';
const CONTROLLER_PORT = 9809;
const NOBODY = 65534;

export function labelsOf(backend: string, half: Half): Record<string, string> {
  return { 'app.kubernetes.io/name': 'hawser', 'app.kubernetes.io/component': half, [BACKEND_LABEL]: backend };
}

/** Helper processes must outlive the pod, so it shares the host's processes and network, and its folders' paths. */
export function nodePod(driver: Driver): PodTemplate {
  const { backend, settings, nodePort } = driver;
  const { kubeletDir, dataDir, modulesDir } = settings;
  const { name } = backend.metadata;
  const { flex, flexInline } = backend.spec;
  const flexDir = flex ? settings.flexDir : backend.status?.flexDir;
  const removeFlex = flexDir !== undefined && !flex && ['rm', '-rf', `${flexDir}/hawser.dev~${name}`];
  return podOf(driver, 'node', {
    port: nodePort,
    endpoint: `${kubeletDir}/plugins/${driverName(name, 'csi')}/csi.sock`,
    flags: {
      'data-dir': dataDir,
      'kubelet-dir': kubeletDir,
      'flex-dir': flex ? flexDir : undefined,
      'flex-inline': flex && flexInline ? 'allow' : undefined,
    },
    folders: [
      hostFolder('kubelet', kubeletDir, 'Directory', { mountPropagation: 'Bidirectional' }),
      hostFolder('data', dataDir, 'DirectoryOrCreate', { mountPropagation: 'Bidirectional' }),
      hostFolder('dev', '/dev', 'Directory'),
      hostFolder('udev', '/run/udev', 'DirectoryOrCreate', { readOnly: true }),
      ...(modulesDir === 'none' ? [] : [hostFolder('modules', modulesDir, 'Directory', { readOnly: true })]),
      ...(flexDir === undefined ? [] : [hostFolder('flex', flexDir, 'DirectoryOrCreate')]),
    ],
    container: {
      env: [{ name: 'HAWSER_NODE_ID', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
      securityContext: { privileged: true },
      lifecycle: removeFlex ? { postStart: { exec: { command: removeFlex } } } : undefined,
      // The default lies in /dev, which is the host's.
      terminationMessagePath: '/tmp/termination-log',
    },
    pod: { hostPID: true, hostNetwork: true, dnsPolicy: 'ClusterFirstWithHostNet' },
  });
}

export function controllerPod(driver: Driver): PodTemplate {
  const { backend, settings } = driver;
  const { recyclerTemplate } = settings;
  const items = [{ path: 'pod.yaml', fieldRef: { fieldPath: `metadata.annotations['${RECYCLER_ANNOTATION}']` } }];
  const recycler: Folder = [{ name: 'recycler', downwardAPI: { items } }, { mountPath: RECYCLER_DIR }];
  const apart = {
    topologyKey: 'kubernetes.io/hostname',
    labelSelector: { matchLabels: labelsOf(backend.metadata.name, 'controller') },
  };
  return podOf(driver, 'controller', {
    port: CONTROLLER_PORT,
    endpoint: '/tmp/csi.sock',
    flags: {
      'data-dir': '/tmp/hawser',
      'storage-backend': backend.metadata.name,
      'compare-holds-every': settings.compareHoldsEvery,
      'failover-grace': settings.failoverGrace,
      'work-namespace': settings.workNamespace,
      'recycler-image': settings.image,
      'recycler-template': recyclerTemplate && `${RECYCLER_DIR}/pod.yaml`,
      'recycler-minimum-seconds': settings.recyclerMinimumSeconds,
      'recycler-seconds-per-gib': settings.recyclerSecondsPerGib,
    },
    annotations: recyclerTemplate ? { [RECYCLER_ANNOTATION]: recyclerTemplate } : undefined,
    folders: [[{ name: 'tmp', emptyDir: {} }, { mountPath: '/tmp' }], ...(recyclerTemplate ? [recycler] : [])],
    container: {
      securityContext: {
        allowPrivilegeEscalation: false,
        readOnlyRootFilesystem: true,
        capabilities: { drop: ['ALL'] },
      },
    },
    pod: {
      securityContext: { runAsNonRoot: true, runAsUser: NOBODY, runAsGroup: NOBODY, fsGroup: NOBODY },
      affinity: {
        podAntiAffinity: { preferredDuringSchedulingIgnoredDuringExecution: [{ weight: 100, podAffinityTerm: apart }] },
      },
    },
  });
}

function podOf({ backend, settings }: Driver, half: Half, own: Particulars): PodTemplate {
  const { spec, metadata } = backend;
  const placement = spec.placement?.[half];
  const folders = [...own.folders, ...configFolders(backend)];
  const flags: Flags = {
    backend: spec.package ?? metadata.name,
    role: half,
    endpoint: `unix://${own.endpoint}`,
    store: 'kubernetes',
    'front-ends': (['csi', 'flex'] as const).filter((frontEnd) => spec[frontEnd]).join(),
    'metrics-address': `:${own.port}`,
    'log-level': settings.logLevel,
    ...own.flags,
  };
  const container: Plain<V1Container> = {
    name: 'hawser',
    image: spec.image ?? settings.image,
    imagePullPolicy: settings.imagePullPolicy,
    args: ['serve'],
    ports: [{ name: 'metrics', containerPort: own.port }],
    startupProbe: { httpGet: { path: '/livez', port: 'metrics' }, periodSeconds: 1, failureThreshold: 120 },
    livenessProbe: { httpGet: { path: '/livez', port: 'metrics' }, timeoutSeconds: 10, failureThreshold: 6 },
    readinessProbe: { httpGet: { path: '/readyz', port: 'metrics' }, timeoutSeconds: 10 },
    resources: settings[`${half}Resources`],
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: folders.map(([{ name }, mount]) => ({ name, ...mount })),
    ...own.container,
    env: [...variablesOf(flags, configOf(backend)), ...(own.container.env ?? [])],
  };
  return {
    metadata: { labels: labelsOf(metadata.name, half), annotations: own.annotations },
    spec: {
      ...own.pod,
      serviceAccountName: `hawser-${half}`,
      // A Service named hawser-… would otherwise add HAWSER_* variables.
      enableServiceLinks: false,
      priorityClassName: settings[`${half}PriorityClass`],
      imagePullSecrets: unlessEmpty(settings.imagePullSecrets.map((name) => ({ name }))),
      nodeSelector: { 'kubernetes.io/os': 'linux', ...placement?.nodeSelector },
      tolerations: unlessEmpty(placement?.tolerations ?? settings[`${half}Tolerations`]),
      affinity: placement?.affinity ?? own.pod?.affinity,
      containers: [container],
      volumes: folders.map(([volume]) => volume),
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

/** An older API server may count applying an empty list as a change each time, and each change wakes the operator. */
function unlessEmpty<T>(list: T[]): T[] | undefined {
  return list.length > 0 ? list : undefined;
}

function hostFolder(name: string, path: string, type: string, how: Partial<Folder[1]> = {}): Folder {
  return [
    { name, hostPath: { path, type } },
    { mountPath: path, ...how },
  ];
}

function configFolders({ metadata, spec: { secretName } }: Stored<StorageBackend>): Folder[] {
  const sources = CEPH_FILES.map(({ configMap }) => ({ configMap: { name: configMap } }));
  const ceph: Folder = [{ name: 'ceph', projected: { sources } }, { mountPath: CEPH_DIR }];
  const secret: Folder = [{ name: 'secret', secret: { secretName, defaultMode: 0o440 } }, { mountPath: SECRET_DIR }];
  return [...(metadata.name === 'ceph' ? [ceph] : []), ...(secretName === undefined ? [] : [secret])];
}

/** The back end's settings. Ceph's are pointed at the mounted files, unless they are given. */
function configOf({ metadata, spec }: Stored<StorageBackend>): Config {
  const given = Object.entries(spec.config ?? {}).map(([key, value]) => {
    if (/^[\w.-]+$/.test(key) && (typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean'))
      return [key, String(value)] as const;
    throw new InvalidArgument(`The config entry "${key}" must have a plain name, and text, a number or a boolean.`);
  });
  if (metadata.name !== 'ceph') return given;
  const files = [
    ...CEPH_FILES.map(({ setting, file }) => [setting, `${CEPH_DIR}/${file}`] as const),
    ...(spec.secretName === undefined ? [] : [['secretDir', SECRET_DIR] as const]),
  ];
  const isGiven = (key: string): boolean => given.some(([other]) => other.toLowerCase() === key.toLowerCase());
  return [...files.filter(([key]) => !isGiven(key)), ...given];
}
