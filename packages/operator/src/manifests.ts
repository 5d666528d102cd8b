import { createHash } from 'node:crypto';
import type { KubeObject, Stored } from '@hawser/kube';
import { BACKEND_LABEL, type DriverCapabilities, ownedBy } from '@hawser/kube-controllers/internal';
import { InvalidArgument } from '@hawser/sdk';
import { driverName } from '@hawser/sdk/engine';
import { type Driver, type Role, controllerPod, labelsOf, nodePod } from './driver-pods.js';
import type { CsiDriver, DaemonSet, Deployment, StorageBackend } from './kinds.js';

const FIRST_NODE_PORT = 9810;
const REVISION = 'hawser.dev/revision';

export function workloadName(backend: string, role: Role): string {
  return `hawser-${backend}-${role}`;
}

/** A new controller must be ready before an old one goes, so that a broken spec causes no outage. */
export function controllerDeployment(driver: Driver): Deployment {
  const metadata = metadataOf(driver, 'controller');
  return {
    metadata,
    spec: {
      replicas: driver.settings.controllerReplicas,
      strategy: { type: 'RollingUpdate', rollingUpdate: { maxSurge: 1, maxUnavailable: 0 } },
      revisionHistoryLimit: 2,
      selector: { matchLabels: metadata.labels },
      template: controllerPod(driver),
    },
  };
}

export function nodeDaemonSet(driver: Driver): DaemonSet {
  const { updateStrategy: type, maxUnavailable } = driver.settings;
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
    metadata: { name: driverName(name, 'csi'), labels: { [BACKEND_LABEL]: name }, ownerReferences: ownedBy(backend) },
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
  return { name: workloadName(name, role), namespace, labels: labelsOf(name, role), ownerReferences: ownedBy(backend) };
}
