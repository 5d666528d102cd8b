import type { DriverOptions } from '@hawser/driver';
import { loadBackend } from '@hawser/sdk/engine';
import type { Settings } from './settings.js';

/** Loads the back end, and gives each setting the name that the driver has for it. */
export async function toDriverOptions(settings: Settings): Promise<DriverOptions> {
  const { role, dataDir, endpoint, store, namespace } = settings;
  const { kubeletDir, flexDir, flexInline, frontEnds, metricsAddress } = settings;
  return {
    ...{ role, dataDir, endpoint, store, namespace, kubeletDir, flexDir, flexInline, frontEnds, metricsAddress },
    backend: await loadBackend(settings.backend, import.meta.url),
    config: settings.set,
    driverName: settings.driverName,
    takeOver: settings.takeOver,
    transferAddress: settings.transferAddress,
    keyProviders: settings.keyProviders,
    node: settings.nodeId,
    etcdTls: { caFile: settings.etcdCaFile, certFile: settings.etcdCertFile, keyFile: settings.etcdKeyFile },
    failover: { graceSeconds: settings.failoverGrace, comparisonSeconds: settings.compareHoldsEvery },
    volumeControllers: settings.volumeControllers !== 'off' && {
      namespace: settings.workNamespace,
      storageBackend: settings.storageBackend,
      recycler: {
        image: settings.recyclerImage,
        templateFile: settings.recyclerTemplate,
        minimumSeconds: settings.recyclerMinimumSeconds,
        secondsPerGib: settings.recyclerSecondsPerGib,
      },
    },
  };
}
