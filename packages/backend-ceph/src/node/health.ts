import { basename } from 'node:path';
import {
  type AttachmentFault,
  type Call,
  Logger,
  Machine,
  type Ref,
  backgroundCall,
  inject,
  messageOf,
} from '@hawser/sdk';
import { withTimeout } from '@hawser/sdk/util';
import { type Address, parseRef } from '../address.js';
import { Clusters } from '../cluster/clusters.js';
import { readIfPresent } from '../cluster/files.js';
import { volumeIdOf } from '../rbd/header.js';
import { Images } from '../rbd/images.js';
import { Blocklists } from './blocklists.js';
import { keepAliveWithoutMount } from './cephfs-fuse.js';
import { Clients } from './clients.js';
import { type Note, Slot } from './slot.js';
import { makeDiscardsExact } from './zeroing.js';

const UPDATE_MS = 60_000;

/** Says what is wrong with this node's attachments, without touching them. */
export class AttachmentHealth {
  /** When each helper that an earlier release started is next due for today's settings. */
  private readonly updateDue = new Map<string, number>();

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(Clients) private readonly clients: Clients,
    @inject(Clusters) private readonly clusters: Clusters,
    @inject(Blocklists) private readonly blocklists: Blocklists,
    @inject(Images) private readonly images: Images,
    @inject(Logger) private readonly log: Logger,
  ) {}

  async check(ref: Ref, call: Call): Promise<AttachmentFault | undefined> {
    const [slot, address] = [new Slot(this.machine, ref), parseRef(ref)];
    const note = slot.read();
    if (!address || note?.client === undefined) {
      return { state: 'dead', problem: 'This node has no record of a Ceph client that serves it.' };
    }
    const [fault, blocklisted] = await Promise.all([
      this.clients.named(note.mounter).check({ slot, note, isSubvolume: address.type === 'subvolume' }, call),
      this.isBlocklisted(address, note.client, call),
    ]);
    if (fault?.state === 'dead') return fault;
    if (blocklisted) return { state: 'dead', problem: `Ceph has blocklisted its client ${note.client}.` };
    if (!fault && note.revision === undefined) this.updateInBackground(address, slot, note, note.client);
    return fault;
  }

  private async isBlocklisted(address: Address, client: string, call: Call): Promise<boolean> {
    try {
      return await this.blocklists.has(this.clusters.locate(address).cluster, client, call);
    } catch (error) {
      // An attachment outlives its cluster's entry in the list.
      call.log.debug('The blocklist cannot be read.', { cluster: address.cluster, error: messageOf(error) });
      return false;
    }
  }

  /** Helpers outlive an upgrade, and this is the one place that sees each of them. */
  private updateInBackground(address: Address, slot: Slot, note: Note, client: string): void {
    if (performance.now() < (this.updateDue.get(client) ?? 0)) return;
    this.updateDue.set(client, performance.now() + UPDATE_MS);
    withTimeout(UPDATE_MS, undefined, async (signal) => {
      const call = backgroundCall(this.log, signal);
      if (note.mounter === 'fuse') await keepAliveWithoutMount(slot, call);
      if (note.mounter === 'qemu-storage-daemon' && address.type === 'rbd' && isWritable(note)) {
        const image = await this.images.find(address, call);
        if (image && volumeIdOf(image) === note.image) await makeDiscardsExact(image, call);
      }
      this.updateDue.set(client, Infinity);
    }).catch((error: unknown) => {
      const fields = { mounter: note.mounter, client, error: messageOf(error) };
      this.log.warn('A helper from before the upgrade keeps unsafe settings. Restart the pods that use it.', fields);
    });
  }
}

function isWritable({ device }: Note): boolean {
  return device !== undefined && readIfPresent(`/sys/block/${basename(device.path)}/ro`) === '0';
}
