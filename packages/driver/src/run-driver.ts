import { randomBytes } from 'node:crypto';
import { setFlagsFromString } from 'node:v8';
import { serveCsi } from '@hawser/frontend-csi';
import { type Logger, type Topology, createLogger, messageOf } from '@hawser/sdk';
import { type Engine, type KeyProviders, type ProbeEndpoint, startEngine } from '@hawser/sdk/engine';
import type { Component } from './component.js';
import { parseAddress } from './monitoring/address.js';
import { kubeMoveOrchestrator } from './move-orchestrator.js';
import { checkOptions } from './option-check.js';
import { type DriverOptions, type ResolvedOptions, mayFailOver, withDefaults } from './options.js';
import { exitOnSignal } from './process/signals.js';
import { handleUncaughtErrors } from './process/uncaught-errors.js';
import { openStore } from './store.js';

/** A running driver. Outsiders only call it. */
export interface Driver {
  readonly engine: Engine;
  /**
   * Removes the sockets, gives the calls under way 20 seconds, and closes the store if the driver opened it. Mounted
   * volumes are not disturbed. It is safe to repeat.
   */
  stop(): Promise<void>;
}

/**
 * Starts all that `hawser serve` does: the store, the engine, the front ends, the Kubernetes controllers, metrics and
 * probes. Resolves once they serve. If one of them fails to start, it stops the others and rejects.
 */
export async function runDriver(options: DriverOptions): Promise<Driver> {
  checkOptions(options);
  const log = options.log ?? createLogger();
  const starting = start(withDefaults(options), log);
  if (!options.manageProcess) return starting;

  const removers = [handleUncaughtErrors(log), exitOnSignal(starting, log)];
  const releaseProcess = (): void => removers.forEach((remove) => remove());
  try {
    const driver = await starting;
    // A controller keeps a copy of the cluster's claims, and V8 would let its heap grow to four times what is in use.
    // NODE_OPTIONS does not take this flag. Set any earlier, it would make the compile cache useless.
    if (options.role === 'controller') setFlagsFromString('--heap-growing-percent=30');
    return { ...driver, stop: () => driver.stop().finally(releaseProcess) };
  } catch (error) {
    releaseProcess();
    throw error;
  }
}

async function start(options: ResolvedOptions, log: Logger): Promise<Driver> {
  const keyProviders = await keyProvidersOf(options);
  const probe = probeEndpointOf(options);
  const { store, openStoreOf, close } = await openStore(options, log);
  const components: Component[] = [];
  let moveOrchestrator: ReturnType<typeof kubeMoveOrchestrator> | undefined;
  const stop = async (): Promise<void> => {
    // All at once, because the front ends wait for their calls, and only the engine can abort one that is stuck.
    const stopping = components.map((component) =>
      component.stop().catch((error: unknown) => log.error('Stopping failed.', { error: messageOf(error) })),
    );
    await Promise.all(stopping);
    moveOrchestrator?.close();
    await close();
  };
  try {
    const { backend, config, dataDir, node, role, replacements, driverName, takeOver } = options;
    if (options.kubernetes) moveOrchestrator = kubeMoveOrchestrator(() => starting, workNamespaceOf(options));
    const starting: Promise<Engine> = startEngine({
      backend,
      config,
      dataDir,
      node,
      role,
      replacements,
      driverName,
      takeOver,
      nodeLabels: options.kubernetes ? readNodeLabels : undefined,
      keyProviders,
      store,
      openStoreOf,
      moveOrchestrator,
      transferAddress: options.transferAddress,
      probe,
      log,
    });
    const engine = await starting;
    components.push(engine);
    // The engine stays last, so that the front ends are told to stop before it is.
    for await (const component of startComponents(engine, options, probe)) components.splice(-1, 0, component);
    let stopped: Promise<void> | undefined;
    return { engine, stop: () => (stopped ??= stop()) };
  } catch (error) {
    await stop();
    throw error;
  }
}

/** A node whose volumes can fail over takes probes on its metrics port, so that no other port has to be opened. */
function probeEndpointOf({ backend, kubernetes, metricsAddress, role }: ResolvedOptions): ProbeEndpoint | undefined {
  if (!kubernetes || role === 'controller' || !metricsAddress || !mayFailOver(backend)) return undefined;
  const { port } = parseAddress(metricsAddress);
  return port === 0 ? undefined : { port, key: randomBytes(18).toString('base64url') };
}

function workNamespaceOf({ volumeControllers, namespace }: DriverOptions): string | undefined {
  return (volumeControllers ? volumeControllers.namespace : undefined) ?? namespace;
}

async function readNodeLabels(node: string, signal: AbortSignal): Promise<Topology> {
  const { NODES, connectKube } = await import('@hawser/kube');
  const kube = await connectKube();
  return (await kube.get(NODES, { name: node }, signal).finally(() => kube.close()))?.metadata.labels ?? {};
}

async function keyProvidersOf({ keyProviders }: DriverOptions): Promise<KeyProviders | undefined> {
  if (typeof keyProviders !== 'string') return keyProviders;
  return keyProviders ? (await import('./key-providers.js')).openKeyProviders(keyProviders) : undefined;
}

/** All but CSI are loaded only if they are wanted, which keeps start-up quick and idle memory small. */
async function* startComponents(
  engine: Engine,
  options: ResolvedOptions,
  probe: ProbeEndpoint | undefined,
): AsyncGenerator<Component> {
  const { endpoint, kubeletDir, frontEnds, flexDir, failover, volumeControllers = {}, metricsAddress } = options;
  const csi = await serveCsi(engine, {
    endpoint,
    kubeletDir: frontEnds?.includes('csi') === false ? undefined : kubeletDir,
  });
  yield csi;
  if (flexDir) yield (await import('./flex.js')).startFlex(engine, flexDir, options);
  if (options.kubernetes && options.role !== 'node') {
    yield (await import('@hawser/kube-controllers')).startFailover(engine, failover);
    if (volumeControllers) {
      const { startControllers } = await import('./volume-controllers.js');
      yield startControllers(engine, { ...volumeControllers, namespace: workNamespaceOf(options), frontEnds });
    }
  }
  // Last, so that /readyz does not answer before the rest has started.
  if (metricsAddress) {
    const [{ serveMonitoring }, { clusterChecks }] = await Promise.all([
      import('./monitoring/server.js'),
      import('./monitoring/cluster-checks.js'),
    ]);
    yield serveMonitoring(engine, metricsAddress, await clusterChecks(engine, csi, options), probe?.key);
  }
}
