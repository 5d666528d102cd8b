import { formatSize } from '../../../backend/size.js';
import { type Call, backgroundCall } from '../../../contracts/call.js';
import type { Access, Attributes } from '../../../contracts/volume-manager.js';
import { HawserError, OutOfRange, messageOf } from '../../../errors.js';
import { beyondBind, splitMountFlags } from '../../../host/mount-flags.js';
import type { Holder } from '../../../ledger/hold.js';
import { MODES } from '../../../ledger/modes.js';
import { abortable, waitUntil, withTimeout } from '../../../util/time.js';
import { headerOf } from '../../encryption/encryption.js';
import type { ResolvedVolume } from '../../volumes/catalog.js';
import { backendAttributes } from '../../volumes/class-parameters.js';
import type { NodeCore } from '../node-core.js';
import type { AttachmentRecord } from '../record.js';
import { ANSWER_MS } from './faults.js';
import type { Examination, Layer } from './layer.js';
import { type SourceRecord, openLayer, sourceOf } from './records.js';

/** A kernel client hears of a new size a moment after the controller set it. */
const RESIZE_MS = 5000;

/** The bottom layer: what the back end attaches. */
export const sourceLayer = {
  open(node, record, { found, usage }, operation): Promise<SourceRecord> {
    const mountOptions = beyondBind(splitMountFlags(usage.mountFlags ?? []));
    return openSource(node, record, found, { mountOptions }, operation);
  },

  close: ({ backend }, { holder, attributes }, call) =>
    call.step('detaching', () => backend.volumes.detach(holder.ref, call, attributes)),

  async resize({ backend, devices }, record, size, operation): Promise<void> {
    const [{ handle, ref }, source] = [record.holder, sourceOf(record)];
    if (source?.kind !== 'block') return;
    await operation.step('refreshing the device', async () => backend.expansion?.refresh?.(ref, source, operation));
    const header = headerOf(openLayer(record, 'encryption'));
    const deviceSize = async (): Promise<number> => ((await devices.inspect(source.device))?.size ?? header) - header;
    if (await waitUntil(async () => (await deviceSize()) >= size, RESIZE_MS, operation.signal)) return;
    const sizes = `${formatSize(await deviceSize())}, not ${formatSize(size)}`;
    throw new OutOfRange(`The device of volume ${handle} has ${sizes}. Expand the volume itself first.`);
  },

  async check({ backend: { volumes } }, record, { state }, call): Promise<Examination> {
    const source = sourceOf(record);
    if (!volumes.check || !source) return {};
    const pending = (state.backendCheck ??= withTimeout(ANSWER_MS, undefined, async (signal) =>
      volumes.check?.(record.holder.ref, source, backgroundCall(call.log, signal)),
    ).finally(() => (state.backendCheck = undefined)));
    try {
      return { fault: await withTimeout(ANSWER_MS, call.signal, (signal) => abortable(pending, signal)) };
    } catch (error) {
      return { fault: { state: 'stuck', problem: `Its attachment could not be checked: ${messageOf(error)}` } };
    }
  },
} satisfies Layer;

/** The volume's own attributes, overlaid with those of the request that are the back end's to read. */
export function attributesOf({ backend }: NodeCore, { volume }: ResolvedVolume, requested: Attributes): Attributes {
  return { ...volume.attributes, ...backendAttributes(backend, requested) };
}

/** Has the back end attach the volume for a holder. */
export async function openSource(
  { backend, devices, ledger }: NodeCore,
  { key, holder, attributes = {} }: AttachmentRecord,
  { volume }: ResolvedVolume,
  request: Pick<Access, 'mountOptions' | 'recovering'>,
  call: Call,
): Promise<SourceRecord> {
  const access: Access = {
    readOnly: !MODES[holder.mode].writes,
    shared: MODES[holder.mode].manyNodes,
    failover: holder.failover,
    attributes,
    mountOptions: request.mountOptions ?? [],
    ...(request.recovering && { recovering: true }),
    knows: async (client) => accountsFor((await ledger.get(key, call))?.holders ?? [], holder, client),
  };
  const source = await call.step('attaching', () => backend.volumes.attach(volume.ref, access, call));
  if ((source.kind === 'block') !== (volume.kind === 'block')) {
    throw new HawserError(
      'Internal',
      `The back end attached the ${volume.kind} volume ${volume.ref} as ${source.kind}.`,
    );
  }
  const block = source.kind === 'block' ? await devices.inspect(source.device) : undefined;
  return { kind: 'source', state: 'open', source, device: block && { number: block.number, sequence: block.sequence } };
}

/** Another holder that has no client on record yet may be this client, and cannot write before it has one. */
function accountsFor(holders: readonly Holder[], own: Holder, client: string): boolean {
  return holders.some((other) => (other.client === undefined ? other.token !== own.token : other.client === client));
}
