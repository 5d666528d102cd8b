import { type Attributes, type Call, type Classes, NotFound, type Ref, type Rollback, inject } from '@hawser/sdk';
import type { RbdAddress, SubvolumeAddress } from './address.js';
import { SubvolumeSnapshots } from './cephfs/snapshots.js';
import { SubvolumeCommands } from './cephfs/subvolume-commands.js';
import { Subvolumes } from './cephfs/subvolumes.js';
import { parametersOfImage } from './rbd/class.js';
import { readImage } from './rbd/header.js';
import { Images } from './rbd/images.js';
import { ImageRollback } from './rbd/rollback.js';
import { ImageSnapshots } from './rbd/snapshots.js';
import { managedAddress } from './volumes.js';

type Kind = 'volume' | 'snapshot';

/** What the engine's transfers ask of RBD and of CephFS. */
export class CephTransfers implements Classes, Rollback {
  readonly startsZeroed = true;

  constructor(
    @inject(Images) private readonly images: Images,
    @inject(ImageSnapshots) private readonly imageSnapshots: ImageSnapshots,
    @inject(ImageRollback) private readonly rollback: ImageRollback,
    @inject(Subvolumes) private readonly subvolumes: Subvolumes,
    @inject(SubvolumeSnapshots) private readonly subvolumeSnapshots: SubvolumeSnapshots,
  ) {}

  async parametersOf(kind: Kind, ref: Ref, call: Call): Promise<Attributes> {
    const address = managedAddress(ref);
    return address.type === 'rbd' ? this.ofImage(kind, address, call) : this.ofSubvolume(kind, address, call);
  }

  /** CephFS has no rollback of its own. */
  async rollBack(volumeRef: Ref, snapshotRef: Ref, call: Call): Promise<boolean> {
    const [volume, snapshot] = [managedAddress(volumeRef), managedAddress(snapshotRef)];
    return volume.type === 'rbd' && snapshot.type === 'rbd' && this.rollback.rollBack(volume, snapshot, call);
  }

  private async ofImage(kind: Kind, address: RbdAddress, call: Call): Promise<Attributes> {
    const image =
      kind === 'volume'
        ? await this.images.lastSeenOrFind(address, call)
        : await readImage(await this.imageSnapshots.imageOf(address, call), call);
    if (!image) throw new NotFound(`The image of snapshot ${address.name} does not exist.`);
    return parametersOfImage(image, call);
  }

  private async ofSubvolume(kind: Kind, address: SubvolumeAddress, call: Call): Promise<Attributes> {
    const { context, record } = await (kind === 'volume' ? this.subvolumes : this.subvolumeSnapshots).ready(
      address,
      call,
    );
    const subvolume = new SubvolumeCommands(context, record.value.place);
    const pool = await subvolume.dataPool(kind === 'snapshot' ? address.name : undefined, call);
    const isDefault = (await context.connection.poolId(pool, call)) === context.filesystem.dataPools[0];
    return {
      ...record.value.attributes,
      clusterID: context.cluster.id,
      fsName: context.filesystem.name,
      ...(!isDefault && { pool }),
    };
  }
}
