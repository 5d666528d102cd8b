import { type Client, type Description, Status, connect } from '@hawser/frontend-csi/client';
import { type KubeClient, connectKube } from '@hawser/kube';
import { type Finding, createLogger, messageOf } from '@hawser/sdk';
import { diagnoseBackend, loadBackend } from '@hawser/sdk/engine';
import { ignoredOptions } from '../serve/ignored-options.js';
import type { Settings } from '../serve/settings.js';
import { openStore } from '../serve/store.js';
import { referencedHandles, viewOf } from './cluster.js';
import { attempt, failure, ok, warning, warnings } from './findings.js';
import { checkHealth, checkPools } from './health.js';
import { checkHost } from './host.js';
import { checkDriver, checkFlex } from './sockets.js';
import { staleHold, stuckOperations, unreferenced } from './troubles.js';

const DESCRIBE_MS = 5000;
const STORE_REMEDY =
  'Check that the API server or etcd is up, and that Hawser has its address and the right to use it. The embedded store is in the state file.';

/** Checks the machine, the back end and the driver that these settings describe. It only reads. */
export async function examine(settings: Settings): Promise<Finding[]> {
  const { endpoint, flexDir, set: config, dataDir, nodeId: node } = settings;
  const backend = await loadBackend(settings.backend, import.meta.url);
  const client = connect(endpoint);
  try {
    const driver = await client.admin.describe({}, { timeoutMs: DESCRIBE_MS }).catch(() => undefined);
    const role = (['all', 'controller', 'node'] as const).find((name) => name === driver?.role) ?? settings.role;
    const options = { backend, config, dataDir, node, role, log: createLogger('silent') };
    const absent = failure('driver', [
      `No Hawser answers at ${endpoint}, so its holds, volumes and operations were not checked.`,
      'Start `hawser serve`, or give its --endpoint. Only its own user can open the socket.',
    ]);
    const checks = await Promise.all([
      attempt('back end', 'Check its settings, and that its storage is up.', (signal) =>
        diagnoseBackend(options, signal),
      ),
      attempt('driver', 'Restart Hawser.', () =>
        Promise.resolve(driver ? checkDriver(driver, endpoint, backend.name) : [absent]),
      ),
      flexDir
        ? attempt('Flex driver', 'Start `hawser serve` with this --flex-dir.', () => checkFlex(flexDir, backend.name))
        : [],
      driver ? checkState(client, driver, settings) : checkStore(settings, backend.name),
    ]);
    const ignored = ignoredOptions(settings).map((detail) =>
      warning('options', [detail, 'Remove it, or add what it needs.']),
    );
    return [...ignored, ...(role === 'controller' ? [] : checkHost(settings)), ...checks.flat()];
  } finally {
    client.close();
  }
}

/** The store may be why the driver is not running. Opening the embedded one would write, so it is left alone. */
function checkStore(settings: Settings, backend: string): Promise<readonly Finding[]> {
  return attempt('store', STORE_REMEDY, async (signal) => {
    const store = await openStore(settings, backend, createLogger('silent'));
    if (typeof store !== 'object') return [];
    await store.get('nodes', 'doctor', signal).finally(() => store.close());
    return [ok('store', 'It answers.')];
  });
}

async function checkState({ admin }: Client, driver: Description, settings: Settings): Promise<Finding[]> {
  // A node's pod may not read the whole cluster, and the doctor must not report that as a fault.
  const asksCluster = settings.store === 'kubernetes' && driver.role !== 'node';
  const ask = async <T>(question: (kube: KubeClient) => Promise<T>): Promise<T> => {
    const kube = await connectKube();
    return question(kube).finally(() => kube.close());
  };

  const holds = attempt('store', STORE_REMEDY, async (signal) => {
    const holders = (await admin.listHolds()).holds.flatMap((hold) => hold.holders);
    const findings = [ok('store', `It answers, and has ${holders.length} ${holders.length === 1 ? 'hold' : 'holds'}.`)];
    const cluster = await (asksCluster ? ask((kube) => viewOf(kube, holders, signal)) : undefined)?.catch(
      (error: unknown) => {
        findings.push(
          warning('holds', [
            `Their nodes and pods were not checked: ${messageOf(error)}`,
            'Use a kubeconfig that may list both.',
          ]),
        );
        return undefined;
      },
    );
    const stale = holders
      .map((holder) => staleHold(holder, driver, Date.now(), cluster))
      .filter((found) => found !== undefined);
    return [...findings, ...warnings('holds', stale, 'None is stale.')];
  });
  const operations = attempt('operations', 'Restart Hawser.', async () =>
    warnings('operations', stuckOperations(await admin.listOperations()), 'None is stuck.'),
  );
  const pools = attempt('pools', STORE_REMEDY, async () => checkPools((await admin.listNodes()).nodes, driver.scope));
  const health = attempt('health', 'Restart Hawser.', () =>
    admin.getHealth().then(
      (reported) => checkHealth(reported, driver.role),
      (error: unknown) => {
        if (!(error instanceof Error && 'code' in error && error.code === Status.UNIMPLEMENTED)) throw error;
        return [warning('health', ['This driver is too old to report its health.', 'Upgrade it.'])];
      },
    ),
  );
  const volumes = (): Promise<readonly Finding[]> =>
    attempt('volumes', 'Mend the other failures first, and run the doctor again.', async (signal) => {
      // Volumes first: a PersistentVolume is made after its volume.
      const all = (await admin.listVolumes()).volumes;
      const troubles = [
        ...all.flatMap(({ name, problem }) =>
          problem
            ? [
                [
                  `${name}: ${problem}`,
                  'Run `hawser doctor` on the node that has it. If its data is lost, restore it from a snapshot.',
                ] as const,
              ]
            : [],
        ),
        ...(asksCluster ? unreferenced(all, await ask((kube) => referencedHandles(kube, signal))) : []),
      ];
      return warnings(
        'volumes',
        troubles,
        `None of ${all.length} has a problem${asksCluster ? ', or lacks a PersistentVolume' : ''}.`,
      );
    });
  return (await Promise.all([health, holds, operations, pools, driver.role === 'node' ? [] : volumes()])).flat();
}
