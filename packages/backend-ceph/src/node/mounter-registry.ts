import { CONFIG, type Call, Refused, inject, parseSettings, z } from '@hawser/sdk';
import { CEPHFS_MOUNTERS, type Config, RBD_MOUNTERS, rbdMounter } from '../config.js';
import type { AttachSettings } from '../parameters.js';
import type { ClientRecord } from './attachment-dir.js';
import { CephFuse } from './cephfs-fuse.js';
import { KernelCephFs } from './cephfs-kernel.js';
import { KernelRbd } from './krbd.js';
import type { CephFsMounter, CephMounter, RbdMounter } from './mounter.js';
import { RbdNbd } from './nbd.js';
import { QemuExport } from './qemu.js';

type RbdMounterName = (typeof RBD_MOUNTERS)[number];
type CephFsMounterName = (typeof CEPHFS_MOUNTERS)[number];

/** The mounters, and which of them to use. */
export class MounterRegistry {
  readonly rbd: Readonly<Record<RbdMounterName, RbdMounter>>;
  readonly cephfs: Readonly<Record<CephFsMounterName, CephFsMounter>>;
  private readonly announced = new Set<string>();

  constructor(
    @inject(CONFIG) private readonly config: Config,
    @inject(KernelRbd) krbd: KernelRbd,
    @inject(RbdNbd) nbd: RbdNbd,
    @inject(QemuExport) qemu: QemuExport,
    @inject(KernelCephFs) kernel: KernelCephFs,
    @inject(CephFuse) fuse: CephFuse,
  ) {
    this.rbd = { krbd, 'rbd-nbd': nbd, 'qemu-storage-daemon': qemu };
    this.cephfs = { kernel, fuse };
  }

  named(name: ClientRecord['mounter']): CephMounter & Pick<RbdMounter, 'resize'> {
    return { ...this.rbd, ...this.cephfs }[name];
  }

  chooseForRbd(settings: AttachSettings, call: Call, loadModules = true): Promise<RbdMounterName> {
    const wanted = settings.mounter === undefined ? this.config.mounter : readMounter(rbdMounter, settings.mounter);
    return this.choose(candidates(RBD_MOUNTERS, wanted, settings), 'map RBD images', loadModules, call);
  }

  chooseForCephFs(settings: AttachSettings, call: Call, loadModules = true): Promise<CephFsMounterName> {
    const wanted =
      settings.mounter === undefined
        ? this.config.cephfsMounter
        : readMounter(z.enum(CEPHFS_MOUNTERS), settings.mounter);
    return this.choose(candidates(CEPHFS_MOUNTERS, wanted, settings), 'mount CephFS', loadModules, call);
  }

  private async choose<Name extends ClientRecord['mounter']>(
    names: readonly Name[],
    job: string,
    loadModules: boolean,
    call: Call,
  ): Promise<Name> {
    const reasons: string[] = [];
    for (const name of names) {
      const missing = await this.named(name).missingRequirement(call, { loadModules });
      if (missing === undefined) {
        if (!this.announced.has(name)) call.log.info(`Using ${name} to ${job}.`, { passedOver: reasons });
        this.announced.add(name);
        return name;
      }
      reasons.push(`"${name}" needs ${missing}`);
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
