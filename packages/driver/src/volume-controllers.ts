import { readFile } from 'node:fs/promises';
import { connectKube } from '@hawser/kube';
import { type VolumeControllerOptions, startVolumeControllers } from '@hawser/kube-controllers';
import { InvalidArgument, messageOf } from '@hawser/sdk';
import type { Engine } from '@hawser/sdk/engine';
import { type Component, owning } from './component.js';
import type { RecyclerOptions } from './options.js';

type Options = Omit<VolumeControllerOptions, 'client' | 'recycler'> & { readonly recycler?: RecyclerOptions };

/** Serves the cluster's claims, in place of the standard CSI sidecars. */
export async function startControllers(engine: Engine, options: Options): Promise<Component> {
  const { templateFile, ...rest } = options.recycler ?? {};
  const recycler = { ...rest, template: templateFile ? await readTemplate(templateFile) : undefined };
  const client = await connectKube();
  return owning(client, () => startVolumeControllers(engine, { ...options, client, recycler }));
}

function readTemplate(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: unknown) => {
    const message = `The recycler's template cannot be read (${messageOf(cause)}). Check --recycler-template.`;
    throw new InvalidArgument(message, { cause });
  });
}
