// No object here is owned by its StorageBackend: a deletion in the foreground would take the driver from under its pods.
import { createHash } from 'node:crypto';
import type { KubeObject, Stored } from '@hawser/kube';
import {
  BACKEND_LABEL,
  type DriverCapabilities,
  type Pod,
  type Role,
  labelsOf,
  ownedBy,
} from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import { driverNameOf } from './driver-name.js';
import { type Driver, controllerPod, nodePod } from './driver-pods.js';
import type { CsiDriver, DaemonSet, Deployment, DisruptionBudget, Node, StorageBackend } from './kinds.js';
import { countSpares, hasSecondNode } from './redundancy.js';

const FIRST_NODE_PORT = 9810;
const REVISION = 'hawser.dev/revision';

export function workloadName(backend: string, role: Role): string {
  return `hawser-${backend}-${role}`;
}

/** A new controller must be ready before an old one goes, so that a broken spec causes no outage. */
export function controllerDeployment(driver: Driver, nodes: readonly Node[], pods: readonly Pod[]): Deployment {
  const metadata = metadataOf(driver, 'controller');
  const template = controllerPod(driver);
  const replicas = hasSecondNode(template.spec, nodes, pods) ? driver.settings.controllerReplicas : 1;
  const maxUnavailable = Math.min(countSpares(pods), replicas - 1);
  return {
    metadata,
    spec: {
      replicas,
      strategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge: 1, maxUnavailable } },
      revisionHistoryLimit: 2,
      selector: { matchLabels: metadata.labels },
      template,
    },
  };
}

/**
 * Lets a drain take one controller at a time, or all if waiting would not help. Only the operator can lift the budget,
 * so its pod owns it: the budget goes when a drain leaves no operator.
 */
export function controllerBudget(
  driver: Driver,
  isLifted: boolean,
  operator: Stored<Pod> | undefined,
): DisruptionBudget {
  const metadata = metadataOf(driver, 'controller');
  return {
    metadata: { ...metadata, ownerReferences: operator && ownedBy(operator) },
    spec: {
      selector: { matchLabels: metadata.labels },
      maxUnavailable: isLifted ? '100%' : 1,
      unhealthyPodEvictionPolicy: 'AlwaysAllow',
    },
  };
}

export function nodeDaemonSet(driver: Driver): DaemonSet {
  const { updateStrategy, maxUnavailable } = driver.settings;
  // A pod without the old driver's name could not unmount its volumes, so each node must be drained first.
  const type = driver.givingBack.length > 0 ? 'OnDelete' : updateStrategy;
  const metadata = metadataOf(driver, 'node');
  const spec = {
    updateStrategy: { type, rollingUpdate: { maxUnavailable } },
    selector: { matchLabels: metadata.labels },
    template: nodePod(driver),
  };
  const revision = createHash('sha256').update(JSON.stringify(spec)).digest('hex').slice(0, 16);
  return { metadata: { ...metadata, annotations: { [REVISION]: revision } }, spec };
}

/** Whether `wanted` was applied before, so that applying it again only undoes edits by others. */
export function isSameRevision(wanted: DaemonSet, present: DaemonSet | undefined): boolean {
  return wanted.metadata?.annotations?.[REVISION] === present?.metadata?.annotations?.[REVISION];
}

export function csiDriver(backend: Stored<StorageBackend>, { grants, scope }: DriverCapabilities): CsiDriver {
  const { name } = backend.metadata;
  return {
    metadata: { name: driverNameOf(backend), labels: { [BACKEND_LABEL]: name } },
    spec: {
      attachRequired: grants,
      podInfoOnMount: true,
      // Shared storage has the same free space on every node, so its capacity cannot help the scheduler.
      storageCapacity: scope === 'node',
      fsGroupPolicy: 'File',
      volumeLifecycleModes: ['Persistent'],
    },
  };
}

/** Node pods share the host's network, so each back end needs a port of its own. It keeps the one that it has. */
export function chooseNodePort(backend: Stored<StorageBackend>, all: readonly Stored<StorageBackend>[]): number {
  const others = all.filter(({ metadata }) => metadata.name !== backend.metadata.name);
  const userOf = (port: number): string | undefined =>
    others.find(({ spec, status }) => (status?.nodePort ?? spec.nodePort) === port)?.metadata.name;
  const { spec, status } = backend;
  if (spec.nodePort !== undefined && spec.nodePort !== status?.nodePort) {
    const user = userOf(spec.nodePort);
    if (user === undefined) return spec.nodePort;
    throw new InvalidArgument(`The nodePort ${spec.nodePort} is taken by the back end ${user}. Choose another.`);
  }
  if (status?.nodePort !== undefined) return status.nodePort;
  let port = FIRST_NODE_PORT;
  while (userOf(port) !== undefined) port++;
  return port;
}

function metadataOf({ backend, namespace }: Driver, role: Role): NonNullable<KubeObject['metadata']> {
  const { name } = backend.metadata;
  return { name: workloadName(name, role), namespace, labels: labelsOf(name, role) };
}
