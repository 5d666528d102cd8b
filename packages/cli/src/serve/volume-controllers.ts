import { readFile } from 'node:fs/promises';
import { connectKube } from '@hawser/kube';
import { startVolumeControllers } from '@hawser/operator';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import type { Part } from './parts.js';
import type { Settings } from './settings.js';

/** Serves the cluster's claims, in place of the standard CSI sidecars. */
export async function startControllers(engine: Engine, settings: Settings): Promise<Part> {
  const { frontEnds, storageBackend, recyclerTemplate } = settings;
  const recycler = {
    image: settings.recyclerImage,
    template: recyclerTemplate ? await readTemplate(recyclerTemplate) : undefined,
    minimumSeconds: settings.recyclerMinimumSeconds,
    secondsPerGib: settings.recyclerSecondsPerGib,
  };
  const client = await connectKube();
  const namespace = settings.workNamespace ?? settings.namespace;
  const running = await startVolumeControllers(engine, { client, namespace, frontEnds, storageBackend, recycler });
  return { stop: () => running.stop().finally(() => client.close()) };
}

function readTemplate(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: unknown) => {
    const message = `The recycler's template cannot be read (${messageOf(cause)}). Check --recycler-template.`;
    throw new InvalidArgument(message, { cause });
  });
}
