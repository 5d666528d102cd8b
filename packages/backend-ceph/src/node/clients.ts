import { CONFIG, type Call, Refused, inject, parseSettings, z } from '@hawser/sdk';
import { CEPHFS_MOUNTERS, type Config, RBD_MOUNTERS, rbdMounter } from '../config.js';
import type { AttachSettings } from '../parameters.js';
import { CephFuse } from './cephfs-fuse.js';
import { KernelCephFs } from './cephfs-kernel.js';
import type { Client, FolderClient, ImageClient } from './client.js';
import { KernelRbd } from './krbd.js';
import { RbdNbd } from './nbd.js';
import { QemuExport } from './qemu.js';
import type { Note } from './slot.js';

type RbdMounter = (typeof RBD_MOUNTERS)[number];
type CephFsMounter = (typeof CEPHFS_MOUNTERS)[number];

/** The mounters, and which of them to use. */
export class Clients {
  readonly forImages: Readonly<Record<RbdMounter, ImageClient>>;
  readonly forFolders: Readonly<Record<CephFsMounter, FolderClient>>;
  private readonly announced = new Set<string>();

  constructor(
    @inject(CONFIG) private readonly config: Config,
    @inject(KernelRbd) krbd: KernelRbd,
    @inject(RbdNbd) nbd: RbdNbd,
    @inject(QemuExport) qemu: QemuExport,
    @inject(KernelCephFs) kernel: KernelCephFs,
    @inject(CephFuse) fuse: CephFuse,
  ) {
    this.forImages = { krbd, 'rbd-nbd': nbd, 'qemu-storage-daemon': qemu };
    this.forFolders = { kernel, fuse };
  }

  named(name: Note['mounter']): Client & Pick<ImageClient, 'resize'> {
    return { ...this.forImages, ...this.forFolders }[name];
  }

  chooseForImage(settings: AttachSettings, call: Call, loadModules = true): Promise<RbdMounter> {
    const wanted = settings.mounter === undefined ? this.config.mounter : readMounter(rbdMounter, settings.mounter);
    return this.choose(candidates(RBD_MOUNTERS, wanted, settings), 'map RBD images', loadModules, call);
  }

  chooseForFolder(settings: AttachSettings, call: Call, loadModules = true): Promise<CephFsMounter> {
    const wanted =
      settings.mounter === undefined
        ? this.config.cephfsMounter
        : readMounter(z.enum(CEPHFS_MOUNTERS), settings.mounter);
    return this.choose(candidates(CEPHFS_MOUNTERS, wanted, settings), 'mount CephFS', loadModules, call);
  }

  private async choose<Name extends Note['mounter']>(
    names: readonly Name[],
    job: string,
    loadModules: boolean,
    call: Call,
  ): Promise<Name> {
    const reasons: string[] = [];
    for (const name of names) {
      const lacking = await this.named(name).lacks(call, { loadModules });
      if (lacking === undefined) {
        if (!this.announced.has(name)) call.log.info(`Using ${name} to ${job}.`, { passedOver: reasons });
        this.announced.add(name);
        return name;
      }
      reasons.push(`"${name}" needs ${lacking}`);
    }
    throw new Refused(
      `This node cannot ${job}: the mounter ${reasons.join(', and ')}. Install that, or choose another "mounter".`,
    );
  }
}

function readMounter<T>(schema: z.ZodType<T>, mounter: string): T {
  return parseSettings(z.object({ mounter: schema }), { mounter }, 'volume attribute').mounter;
}

function candidates<Name>(
  all: readonly Name[],
  wanted: Name | undefined,
  { tryOtherMounters }: AttachSettings,
): readonly Name[] {
  if (wanted === undefined) return all;
  return tryOtherMounters ? [...new Set([wanted, ...all])] : [wanted];
}
