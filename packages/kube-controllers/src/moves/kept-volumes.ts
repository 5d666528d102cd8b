// While a PV is being replaced, its successor is kept in a ConfigMap of the work namespace. For a moment there is no other copy.
import type { KubeClient } from '@hawser/kube';
import { AlreadyExists, Refused, z } from '@hawser/sdk';
import { CONFIG_MAPS, type ConfigMap, type PersistentVolume, VOLUMES } from '../kinds.js';
import { BACKEND_LABEL } from '../names.js';
import type { MoveContext } from './context.js';

export const KEPT_LABEL = 'hawser.dev/replaced-volume';
const DATA_KEY = 'volume.json';

/** The API server checks the rest when the PV is created. */
const keptSchema = z.looseObject({ metadata: z.looseObject({ name: z.string() }), spec: z.looseObject({}) });

export type KeptVolume = PersistentVolume & { metadata: { name: string } };

const nameOf = (volume: string): string => `moving-${volume}`.slice(0, 253);

export async function keepVolume(
  { client, engine, namespace }: MoveContext,
  volume: KeptVolume,
  signal: AbortSignal,
): Promise<void> {
  const labels = { [KEPT_LABEL]: '', [BACKEND_LABEL]: engine.name };
  const metadata = { name: nameOf(volume.metadata.name), namespace, labels };
  await client.apply(CONFIG_MAPS, { metadata, data: { [DATA_KEY]: JSON.stringify(volume) } }, signal);
}

export async function keptVolumes(
  { client, engine, namespace }: MoveContext,
  signal: AbortSignal,
): Promise<KeptVolume[]> {
  const labelSelector = `${KEPT_LABEL},${BACKEND_LABEL}=${engine.name}`;
  return (await client.list(CONFIG_MAPS, { namespace, labelSelector }, signal)).map(parseKept);
}

export async function forgetVolume(
  { client, namespace }: MoveContext,
  name: string,
  signal: AbortSignal,
): Promise<void> {
  await client.delete(CONFIG_MAPS, { name: nameOf(name), namespace }, signal);
}

/** Does nothing if a PV has that name. */
export async function createKept(client: KubeClient, volume: KeptVolume, signal: AbortSignal): Promise<void> {
  await client.create(VOLUMES, volume, signal).catch((error: unknown) => {
    if (!(error instanceof AlreadyExists)) throw error;
  });
}

function parseKept({ metadata, data }: ConfigMap): KeptVolume {
  try {
    return keptSchema.parse(JSON.parse(data?.[DATA_KEY] ?? ''));
  } catch (cause) {
    throw new Refused(
      `The ConfigMap ${metadata?.namespace ?? ''}/${metadata?.name ?? ''} should hold a PV that is being replaced, and ` +
        'is damaged. See that this PV exists, and delete the ConfigMap.',
      { cause },
    );
  }
}
