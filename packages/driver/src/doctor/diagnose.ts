import { connect } from '@hawser/frontend-csi/client';
import { redundancyOf } from '@hawser/kube-controllers/internal';
import { type Finding, createLogger } from '@hawser/sdk';
import { diagnoseBackend } from '@hawser/sdk/engine';
import { pingStore } from '@hawser/sdk/store';
import { type DriverOptions, isDeployedController, mayFailOver, withDefaults } from '../options.js';
import { openStore } from '../store.js';
import { checkFeatures } from './features.js';
import { STORE_REMEDY, failure, ok, runCheck, warning } from './findings.js';
import { checkHost } from './host.js';
import { checkKeyProviders } from './key-providers.js';
import { readControllerNodes } from './kubernetes.js';
import { checkProbes } from './probes.js';
import { checkRunningDriver } from './running-driver.js';
import { checkDriver, checkFlex } from './sockets.js';

const DESCRIBE_MS = 5000;

export async function diagnose(given: DriverOptions): Promise<Finding[]> {
  const options = withDefaults(given);
  const { backend, endpoint, flexDir, kubeletDir, kubernetes, keyProviders, log = createLogger('silent') } = options;

  // The store may be why the driver is not running. The embedded one is skipped, because opening it would write.
  const checkStore = async (signal: AbortSignal): Promise<Finding[]> => {
    const { store, close } = await openStore(options, log);
    if (typeof store !== 'object') return [];
    await pingStore(store, signal).finally(close);
    return [ok('store', 'It answers.')];
  };

  const checkFailover = async (signal: AbortSignal): Promise<Finding[]> => {
    const { detail, remedy } = redundancyOf(await readControllerNodes(backend.name, options.namespace, signal));
    return [remedy === undefined ? ok('failover', detail) : warning('failover', [detail, remedy])];
  };

  const client = connect(endpoint);
  try {
    const driver = await client.admin.describe({}, { timeoutMs: DESCRIBE_MS }).catch(() => undefined);
    const role = (['all', 'controller', 'node'] as const).find((name) => name === driver?.role) ?? options.role;
    const absent = failure('driver', [
      `No Hawser answers at ${endpoint}, so its holds, volumes and operations were not checked.`,
      'Start `hawser serve`, or give its --endpoint. Only its own user can open the socket.',
    ]);
    const checks = await Promise.all([
      role === 'controller' ? [] : checkFeatures(),
      keyProviders && typeof keyProviders === 'string' ? checkKeyProviders(keyProviders, log) : [],
      runCheck('back end', 'Check its settings, and that its storage is up.', (signal) =>
        diagnoseBackend({ ...options, role, log }, signal),
      ),
      runCheck('driver', 'Restart Hawser.', () =>
        Promise.resolve(driver ? checkDriver(driver, endpoint, backend.name) : [absent]),
      ),
      flexDir
        ? runCheck('Flex driver', 'Start `hawser serve` with this --flex-dir.', () => checkFlex(flexDir, backend.name))
        : [],
      driver ? checkRunningDriver(client, driver, kubernetes) : runCheck('store', STORE_REMEDY, checkStore),
      isDeployedController(options) && mayFailOver(backend)
        ? runCheck('failover', 'Check that the API server is up, and that Hawser may list pods.', checkFailover)
        : [],
      kubernetes && role !== 'node' && mayFailOver(backend)
        ? runCheck('probes', STORE_REMEDY, (signal) => checkProbes(options, log, signal))
        : [],
    ]);
    return [...(role === 'controller' ? [] : checkHost(kubeletDir)), ...checks.flat()];
  } finally {
    client.close();
  }
}
