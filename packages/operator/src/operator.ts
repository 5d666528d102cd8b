import { hostname } from 'node:os';
import { isDeepStrictEqual } from 'node:util';
import {
  EVENTS,
  type KubeClient,
  type KubeObject,
  NODES,
  type Stored,
  Watch,
  type WatchListener,
  WorkQueue,
  lead,
} from '@hawser/kube';
import { BACKEND_LABEL, CONFIG_MAPS, PODS, POOLS, withConditions } from '@hawser/kube-controllers/internal';
import { type Logger, PermissionDenied, Unsupported } from '@hawser/sdk';
import { Deployer } from './deployer.js';
import {
  BACKENDS,
  CSI_DRIVERS,
  DAEMON_SETS,
  DEPLOYMENTS,
  DISRUPTION_BUDGETS,
  type Node,
  SERVICE_ACCOUNTS,
} from './kinds.js';
import { readSettings } from './settings.js';

/** How to run the operator. */
export interface OperatorOptions {
  readonly client: KubeClient;
  /** Where its ConfigMap and Lease are, and where it deploys drivers. */
  readonly namespace: string;
  /** Supplies the settings that the ConfigMap leaves out. */
  readonly environment: Readonly<Record<string, string | undefined>>;
  readonly log: Logger;
  /** Called once the cluster's version and the operator's rights have been checked, whether or not this process becomes the leader. */
  readonly onStarted?: () => void;
}

const NAME = 'hawser-operator';

/** From this release on, ReadWriteOncePod is stable and a CSIDriver's policies can be changed in place. */
const OLDEST_MINOR = 29;

/** Deploys a driver for each StorageBackend while this process is the leader, until the signal aborts. */
export async function runOperator(options: OperatorOptions, signal: AbortSignal): Promise<void> {
  const { client, namespace, log } = options;
  checkVersion(await client.version(signal));
  await checkRights(options, signal);
  options.onStarted?.();
  await lead(client, { name: NAME, namespace, candidate: hostname(), log }, (term) => operate(options, term), signal);
}

export function checkVersion(version: string): void {
  const [major = 0, minor = 0] = version.match(/\d+/g)?.map(Number) ?? [];
  if (major > 1 || (major === 1 && minor >= OLDEST_MINOR)) return;
  throw new Unsupported(`Hawser needs Kubernetes 1.${OLDEST_MINOR} or later, and this cluster runs ${version}.`);
}

/** With an older chart's rights, the operator would replace the one that works, and then wait for its watches for ever. */
async function checkRights({ client, namespace }: OperatorOptions, signal: AbortSignal): Promise<void> {
  const none = { fieldSelector: 'metadata.name=none' };
  try {
    await client.list(NODES, none, signal);
    for (const kind of [SERVICE_ACCOUNTS, DISRUPTION_BUDGETS, EVENTS])
      await client.list(kind, { ...none, namespace }, signal);
  } catch (cause) {
    if (!(cause instanceof PermissionDenied)) throw cause;
    throw new PermissionDenied(`${cause.message} Upgrade the chart, or deploy/hawser.yaml, along with the image.`, {
      cause,
    });
  }
}

async function operate({ client, namespace, environment, log }: OperatorOptions, signal: AbortSignal): Promise<void> {
  const ours = { labelSelector: BACKEND_LABEL, log };
  const backends = new Watch(client, BACKENDS, { log });
  const pools = new Watch(client, POOLS, { log });
  const pods = new Watch(client, PODS, { ...ours, namespace });
  const configMaps = new Watch(client, CONFIG_MAPS, { namespace, log });
  const accounts = new Watch(client, SERVICE_ACCOUNTS, { namespace, log });
  const nodes = new Watch(client, NODES, { log, trim: trimNode });
  const ownPod = new Watch(client, PODS, { namespace, fieldSelector: `metadata.name=${hostname()}`, log });

  const deployer: Deployer = new Deployer({
    client,
    namespace,
    settings: () => readSettings(configMaps.get(`${namespace}/${NAME}`)?.data ?? {}, environment),
    pods: (backend, role) =>
      pods.list().filter(({ metadata: { labels = {} } }) => {
        return labels[BACKEND_LABEL] === backend && labels['app.kubernetes.io/component'] === role;
      }),
    nodes: () => nodes.list(),
    serviceAccount: (name) => accounts.get(`${namespace}/${name}`),
    ownPod: () => ownPod.list()[0],
    requeueAfter: (backend, ms) => drivers.addAfter(backend, ms),
  });
  const drivers = new WorkQueue((name, run) => deployer.reconcile(name, run), { name: 'drivers', log, concurrency: 1 });

  // The back end's controller creates pools. If there is no such back end, only the operator can report that.
  const reportMissingBackend = async (name: string, run: AbortSignal): Promise<void> => {
    const pool = pools.get(name);
    if (!pool || pool.status?.conditions || backends.get(pool.spec.backend)) return;
    const message = `There is no StorageBackend ${pool.spec.backend}. The pool is made once there is.`;
    const conditions = withConditions(pool, { Ready: { ok: false, reason: 'NoBackend', message } });
    await client.patchStatus(POOLS, pool.metadata, { status: { conditions } }, run);
  };
  const poolQueue = new WorkQueue(reportMissingBackend, { name: 'pools', log });

  const enqueueOwner: WatchListener<KubeObject> = (_key, object, previous) => {
    const owner = (object ?? previous)?.metadata.labels?.[BACKEND_LABEL];
    // The delay merges a rollout's many changes, and prevents a busy loop if another writer undoes each change.
    if (owner !== undefined) drivers.addAfter(owner, 200);
  };
  const enqueueAll = (): void => backends.list().forEach(({ metadata }) => drivers.addAfter(metadata.name, 200));
  const watches = [
    backends.onChange((name) => drivers.addAfter(name, 200)),
    pools.onChange((name) => poolQueue.add(name)),
    configMaps.onChange(enqueueAll),
    accounts.onChange(enqueueAll),
    nodes.onChange((_name, node, previous) => {
      if (!isDeepStrictEqual([node?.metadata.labels, node?.spec], [previous?.metadata.labels, previous?.spec]))
        enqueueAll();
    }),
    ownPod,
    pods.onChange(enqueueOwner),
    new Watch(client, DEPLOYMENTS, { ...ours, namespace }).onChange(enqueueOwner),
    new Watch(client, DAEMON_SETS, { ...ours, namespace }).onChange(enqueueOwner),
    new Watch(client, DISRUPTION_BUDGETS, { ...ours, namespace }).onChange(enqueueOwner),
    new Watch(client, CSI_DRIVERS, ours).onChange(enqueueOwner),
  ];
  await Promise.all(watches.map((watch) => watch.start(signal)));
  await Promise.all([drivers.run(signal), poolQueue.run(signal)]);
}

function trimNode({ apiVersion, kind, metadata, spec }: Stored<Node>): Stored<Node> {
  const { name, uid, resourceVersion, labels } = metadata;
  return { apiVersion, kind, metadata: { name, uid, resourceVersion, labels }, spec: { taints: spec?.taints } };
}
