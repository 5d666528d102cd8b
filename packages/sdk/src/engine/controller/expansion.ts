import { formatSize } from '../../backend/size.js';
import type { Call } from '../../contracts/call.js';
import type { ClientId } from '../../contracts/volume-manager.js';
import { HawserError, OutOfRange } from '../../errors.js';
import type { HandleRequest, SizeRange } from '../api.js';
import type { Core } from '../core.js';
import { headerOf, withHeader } from '../encryption/encryption.js';
import { chooseSize, limitOf, refuseOverMax } from '../volumes/sizing.js';

export async function expandVolume(
  { backend, catalog, ledger }: Core,
  { handle, size: range }: HandleRequest & { readonly size: SizeRange },
  call: Call,
): Promise<{ size: number; onNode: boolean }> {
  const expansion = catalog.ability('expansion', 'expand volumes');
  const { key, volume, metadata } = await catalog.steadyVolume(handle, call);
  const header = headerOf(metadata.encryption);
  const wanted = chooseSize(withHeader(range, header), volume.size, backend.traits.sizeStep);
  if (volume.size - header > limitOf(range)) {
    throw new OutOfRange(`Volume ${handle} has ${formatSize(volume.size - header)}, and volumes never shrink.`);
  }
  if (wanted > volume.size) refuseOverMax(handle, wanted - header, metadata.maxSize);
  const knows = async (client: ClientId): Promise<boolean> =>
    (await ledger.get(key, call))?.holders.some((holder) => holder.client === client) === true;
  // Also at the same size, which finishes an expansion that was cut short.
  const grow = (): Promise<number> =>
    metadata.takenOver
      ? expansion.expand(volume.ref, wanted, call, { knows })
      : expansion.expand(volume.ref, wanted, call);
  const size = wanted < volume.size ? volume.size : await call.step('expanding', grow);
  if (size >= wanted) return { size: size - header, onNode: volume.kind === 'block' };
  throw new HawserError(
    'Internal',
    `The back end left volume ${handle} at ${formatSize(size)}, not ${formatSize(wanted)}.`,
  );
}
