import { createLogger, messageOf } from '@hawser/sdk';
import { type Engine, loadBackend, startEngine } from '@hawser/sdk/engine';
import type { Command } from 'commander';
import { exitNow } from '../exit.js';
import { report } from '../failure.js';
import { handleFaults } from '../faults.js';
import { examples } from '../options.js';
import { greeting } from '../serve/greeting.js';
import { ignoredOptions } from '../serve/ignored-options.js';
import { PARTS, type Part } from '../serve/parts.js';
import { type Settings, addSettings } from '../serve/settings.js';
import { openStore } from '../serve/store.js';

/** Kubernetes kills a pod 30 seconds after it asked it to stop. */
const STOP_LIMIT_MS = 28_000;

export function define(command: Command): void {
  addSettings(command)
    .addHelpText(
      'after',
      examples(
        'hawser serve',
        'hawser serve --backend zfs --kubelet-dir /var/lib/kubelet',
        'hawser serve --backend ceph --set user=hawser --store etcd://127.0.0.1:2379',
      ),
    )
    .action(async (settings: Settings) => {
      exitNow(await serve(settings).then(() => 0, report));
    });
}

async function serve(settings: Settings): Promise<void> {
  const { dataDir, nodeId: node, role, set: config } = settings;
  const stopAsked = stopSignal();
  const log = createLogger(settings.logLevel);
  handleFaults(log);
  for (const message of ignoredOptions(settings)) log.warn(message);
  const backend = await loadBackend(settings.backend, import.meta.url);
  const store = await openStore(settings, backend.name, log);
  const parts: Part[] = [];
  let engine: Engine | undefined;
  try {
    engine = await startEngine({ backend, config, dataDir, node, role, store, log });
    for (const start of PARTS) {
      const part = await start(engine, settings, backend);
      if (part) parts.push(part);
    }
    process.stdout.write(greeting(engine, settings));
    log.info('Stopping. Mounted volumes are not disturbed.', { signal: await stopAsked });
  } finally {
    // Together, because the parts wait for their calls, and only the engine can cut a stuck one short.
    const stopping = [...parts, ...(engine ? [engine] : [])].map((part) =>
      part.stop().catch((error: unknown) => log.error('Stopping failed.', { error: messageOf(error) })),
    );
    await Promise.all(stopping);
    if (typeof store === 'object') await store.close();
  }
}

/** Later signals are ignored: Ctrl-C under `npm start` arrives twice, from the terminal and from npm. */
function stopSignal(): Promise<NodeJS.Signals> {
  return new Promise((resolve) => {
    const stop = (signal: NodeJS.Signals): void => {
      resolve(signal);
      setTimeout(() => exitNow(report('Stopping took too long, and was cut short.')), STOP_LIMIT_MS);
    };
    process.on('SIGTERM', stop).on('SIGINT', stop);
  });
}
