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
import { ClusterRegistry } from '../cluster/registry.js';
import { volumeIdOf } from '../rbd/header.js';
import { Images } from '../rbd/images.js';
import { readIfPresent } from '../read-if-present.js';
import { AttachmentDir, type ClientRecord } from './attachment-dir.js';
import { BlocklistCache } from './blocklist-cache.js';
import { ignoreFailedRemounts } from './cephfs-fuse.js';
import { Demotions } from './demotions.js';
import { MounterRegistry } from './mounter-registry.js';
import { makeDiscardsExact } from './qemu-settings.js';

const UPDATE_MS = 60_000;

/** Says what is wrong with this node's attachments, without touching them. */
export class AttachmentHealth {
  /** For each helper that an earlier release started, when to next try to update its settings. */
  private readonly updateDue = new Map<string, number>();

  constructor(
    @inject(Machine) private readonly machine: Machine,
    @inject(MounterRegistry) private readonly registry: MounterRegistry,
    @inject(ClusterRegistry) private readonly clusters: ClusterRegistry,
    @inject(BlocklistCache) private readonly blocklistCache: BlocklistCache,
    @inject(Demotions) private readonly demotions: Demotions,
    @inject(Images) private readonly images: Images,
    @inject(Logger) private readonly log: Logger,
  ) {}

  async check(ref: Ref, call: Call): Promise<AttachmentFault | undefined> {
    const [dir, address] = [new AttachmentDir(this.machine, ref), parseRef(ref)];
    const record = dir.read();
    if (!address || record?.client === undefined) {
      return { state: 'dead', problem: 'This node has no record of a Ceph client that serves it.' };
    }
    const [fault, blocklisted] = await Promise.all([
      this.registry.named(record.mounter).check({ dir, record, isSubvolume: address.type === 'subvolume' }, call),
      this.isBlocklisted(address, record.client, call),
    ]);
    if (fault?.state === 'dead') return fault;
    if (blocklisted) return { state: 'dead', problem: `Ceph has blocklisted its client ${record.client}.` };
    if (address.type === 'rbd' && record.image !== undefined && this.demotions.has(address, record.image)) {
      return { state: 'dead', problem: 'Its image has been demoted, and is a mirror that is not primary.' };
    }
    if (!fault && record.revision === undefined) this.updateInBackground(address, dir, record, record.client);
    return fault;
  }

  private async isBlocklisted(address: Address, client: string, call: Call): Promise<boolean> {
    try {
      return await this.blocklistCache.has(this.clusters.locate(address).cluster, client, call);
    } catch (error) {
      // The cluster may have been removed from the configuration while the volume is still attached.
      call.log.debug('The blocklist cannot be read.', { cluster: address.cluster, error: messageOf(error) });
      return false;
    }
  }

  /** Helpers outlive an upgrade, and this is the one place that sees each of them. */
  private updateInBackground(address: Address, dir: AttachmentDir, record: ClientRecord, client: string): void {
    if (performance.now() < (this.updateDue.get(client) ?? 0)) return;
    this.updateDue.set(client, performance.now() + UPDATE_MS);
    withTimeout(UPDATE_MS, undefined, async (signal) => {
      const call = backgroundCall(this.log, signal);
      if (record.mounter === 'fuse') await ignoreFailedRemounts(dir, call);
      if (record.mounter === 'qemu-storage-daemon' && address.type === 'rbd' && isWritable(record)) {
        const image = await this.images.find(address, call);
        if (image && volumeIdOf(image) === record.image) await makeDiscardsExact(image, call);
      }
      this.updateDue.set(client, Infinity);
    }).catch((error: unknown) => {
      const fields = { mounter: record.mounter, client, error: messageOf(error) };
      this.log.warn('A helper from before the upgrade keeps unsafe settings. Restart the pods that use it.', fields);
    });
  }
}

function isWritable({ device }: ClientRecord): boolean {
  return device !== undefined && readIfPresent(`/sys/block/${basename(device.path)}/ro`) === '0';
}
