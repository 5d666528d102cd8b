import { type Call, type ClientId, type Fencer, Machine, type Ref, Unsupported, inject, messageOf } from '@hawser/sdk';
import { isReadOnly, linkedDevice } from './devices.js';
import { isVolumeRef } from './names.js';
import { FENCE, INHERITED } from './properties.js';
import { UseDetector } from './use-detector.js';
import { Zfs } from './zfs.js';

/** ZFS has one client: the kernel that has the pool. */
export function clientOf({ node, bootId }: Machine): ClientId {
  return `${node}/${bootId}`;
}

/** Fences with `readonly=on`, which fails the writes of those who already have the volume open. */
export class ZfsFencer implements Fencer {
  readonly reach = 'volume';

  constructor(
    @inject(Zfs) private readonly zfs: Zfs,
    @inject(Machine) private readonly machine: Machine,
    @inject(UseDetector) private readonly useDetector: UseDetector,
  ) {}

  identify(): Promise<ClientId> {
    return Promise.resolve(clientOf(this.machine));
  }

  async fence(ref: Ref, _client: ClientId, call: Call): Promise<void> {
    const dataset = await this.zfs.volume(ref, call);
    // FENCE is set first and removed last, so that a fence is never mistaken for the administrator's own setting.
    if (dataset.own(FENCE) === undefined) {
      await this.zfs.set(ref, { [FENCE]: dataset.own('readonly') ?? dataset.received('readonly') ?? INHERITED }, call);
    }
    await this.zfs.set(ref, { readonly: 'on' }, call).catch(async (error: unknown) => {
      // From 2.3.7 and 2.4.2, OpenZFS goes on to make each mount read-only, which Linux refuses while a file is open for writing.
      // The property alone stops those writes.
      if (!messageOf(error).includes('unable to remount')) throw error;
      if ((await this.zfs.volume(ref, call)).text('readonly') !== 'on') throw error;
    });
    const device = dataset.isZvol ? await linkedDevice(ref) : undefined;
    if (!dataset.isZvol || (device !== undefined && (await isReadOnly(device)))) return;
    if (!(await this.useDetector.isOpen(ref, call))) return;
    throw new Unsupported(
      `${ref} still takes writes: before OpenZFS 2.3, readonly=on does not reach a zvol that is open. Stop what uses it.`,
    );
  }

  async unfence(ref: Ref, _client: ClientId, call: Call): Promise<void> {
    if (!isVolumeRef(ref)) return;
    const before = (await this.zfs.withPoolCheck(ref, call, () => this.zfs.find(ref, call)))?.own(FENCE);
    if (before === undefined) return;
    if (before === INHERITED) await this.zfs.run(['zfs', 'inherit', 'readonly', ref], call);
    else await this.zfs.set(ref, { readonly: before }, call);
    await this.zfs.run(['zfs', 'inherit', FENCE, ref], call);
  }
}
