import { serveCsi } from '@hawser/frontend-csi';
import type { Backend } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import type { Settings } from './settings.js';

/** Something that runs beside the engine. */
export interface Part {
  stop(): Promise<void>;
}

/** Starts a part, or gives `undefined` if the settings do not ask for it. */
type Starter = (engine: Engine, settings: Settings, backend: Backend) => Promise<Part | undefined>;

/** In the order in which they start. All but CSI are loaded only if they are wanted. */
export const PARTS: readonly Starter[] = [
  (engine, { endpoint, kubeletDir, frontEnds }) =>
    serveCsi(engine, { endpoint, kubeletDir: frontEnds?.includes('csi') === false ? undefined : kubeletDir }),
  async (engine, settings) =>
    settings.flexDir ? (await import('./flex.js')).startFlex(engine, settings.flexDir, settings) : undefined,
  async (engine, { store, role, failoverGrace: graceSeconds, compareHoldsEvery: comparisonSeconds }) =>
    store === 'kubernetes' && role !== 'node'
      ? (await import('@hawser/operator')).startFailover(engine, { graceSeconds, comparisonSeconds })
      : undefined,
  async (engine, settings) =>
    settings.store === 'kubernetes' && settings.role !== 'node' && settings.volumeControllers !== 'off'
      ? (await import('./volume-controllers.js')).startControllers(engine, settings)
      : undefined,
  // Last, so that nothing answers /readyz before the rest has started.
  async (engine, { metricsAddress }, { inventory }) =>
    metricsAddress
      ? (await import('../monitoring/server.js')).serveMonitoring(engine, metricsAddress, engine.resolve(inventory))
      : undefined,
];
