import type { Call } from '../../contracts/call.js';
import type { Access, Source } from '../../contracts/volume-manager.js';
import { HawserError } from '../../errors.js';
import type { Holder } from '../../ledger/hold.js';
import { type AccessMode, MODES } from '../../ledger/modes.js';
import { FORMAT_VERSION } from '../../store/records.js';
import type { ResolvedVolume } from '../volumes/catalog.js';
import type { NodeCore } from './node-core.js';
import type { Note } from './record.js';

// The steps that attaching a volume and recovering one have in common.

/** The note of an attachment that is about to begin. */
export function newNote(
  { machine, journal }: NodeCore,
  found: ResolvedVolume,
  mode: AccessMode,
  failover: Holder['failover'],
): Note {
  return {
    version: FORMAT_VERSION,
    key: found.key,
    holder: {
      token: journal.newToken(),
      node: machine.node,
      bootId: machine.bootId,
      handle: found.handle,
      ref: found.volume.ref,
      mode,
      failover: found.metadata?.failover === 'auto' ? 'auto' : failover,
      state: 'held',
      pods: [],
      since: new Date().toISOString(),
    },
    phase: 'attaching',
    raw: false,
    onePod: found.metadata?.pods === 'one',
    pool: found.volume.pool,
    stages: [],
    targets: [],
  };
}

/** A hold from before this node's last boot has no attachment left, and gives way. */
export async function takeHold({ ledger, fencing }: NodeCore, { key, holder }: Note, call: Call): Promise<void> {
  try {
    await ledger.take(key, holder, call);
  } catch (error) {
    if (!(error instanceof HawserError) || error.code !== 'InUse') throw error;
    const stale = (await ledger.get(key, call))?.holders.find((other) => isFromEarlierBoot(other, holder));
    if (!stale) throw error;
    await fencing.release(key, stale, call);
    await ledger.take(key, holder, call);
  }
}

export function isFromEarlierBoot(holder: Holder, { node, bootId }: Pick<Holder, 'node' | 'bootId'>): boolean {
  return holder.node === node && holder.bootId !== bootId && holder.mode !== 'Delete';
}

/** Has the back end attach the volume for a holder. */
export async function connect(
  { backend, ledger }: NodeCore,
  { volume }: ResolvedVolume,
  { key, holder }: Note,
  request: Pick<Access, 'attributes' | 'mountOptions' | 'recovering'>,
  call: Call,
): Promise<Source> {
  const access: Access = {
    readOnly: !MODES[holder.mode].writes,
    shared: MODES[holder.mode].manyNodes,
    failover: holder.failover,
    attributes: { ...volume.attributes, ...request.attributes },
    mountOptions: request.mountOptions ?? [],
    ...(request.recovering && { recovering: true }),
    knows: async (client) => accountsFor((await ledger.get(key, call))?.holders ?? [], holder, client),
  };
  const source = await call.step('attaching', () => backend.volumes.attach(volume.ref, access, call));
  if ((source.kind === 'block') === (volume.kind === 'block')) return source;
  throw new HawserError('Internal', `The back end attached the ${volume.kind} volume ${volume.ref} as ${source.kind}.`);
}

export function identify(
  { backend }: NodeCore,
  { holder }: Note,
  source: Source,
  call: Call,
): Promise<string | undefined> {
  return call.step('identifying the client', async () => backend.fencer?.identify(holder.ref, source, call));
}

/** Options are needed only to mount, and may be sensitive. */
export function withoutOptions(source: Source): Source {
  if (source.kind === 'filesystem') return { ...source, options: undefined };
  return source.kind === 'directory' ? { ...source, applied: undefined } : source;
}

/** Another holder that has no client on record yet may be this one, and cannot write before it has. */
function accountsFor(holders: readonly Holder[], own: Holder, client: string): boolean {
  return holders.some((other) => (other.client === undefined ? other.token !== own.token : other.client === client));
}
