import type { Duplex } from 'node:stream';
import { ArchiveWriter } from '../../../archive/archive-writer.js';
import { measureFolder, packFolder } from '../../../archive/folders.js';
import { ARCHIVE_VERSION } from '../../../archive/manifest.js';
import { withSignal } from '../../../contracts/call.js';
import { InUse } from '../../../errors.js';
import type { DiskIo } from '../../../host/disk-io.js';
import { type Extent, ExtentList, endOf, lengthOf } from '../../../host/extents.js';
import { endChannel, writeTo } from '../../../util/streams.js';
import type { Operation } from '../../operations/operation.js';
import type { OwnedVolume } from '../../volumes/catalog.js';
import { refuseInTransfer } from '../marks.js';
import type { SendRequest } from '../work.js';
import { portableHeader } from './portable-keys.js';
import { type TransferNode, reportingProgress } from './transfer-node.js';
import { withVolumeIo } from './volume-io.js';

const GRACE_MS = 2000;

/** Sends a snapshot's restore, or an idle volume. A mount of that volume does not wait, and ends the transfer. */
export async function send(node: TransferNode, request: SendRequest, operation: Operation): Promise<void> {
  const { handle, via } = request;
  const preemption = new AbortController();
  const timer = setInterval(() => {
    if (operation.blocksUrgentWork())
      preemption.abort(new InUse(`Volume ${handle} was mounted while it was being read. Try again when it is idle.`));
  }, GRACE_MS);
  const limited = withSignal(operation, AbortSignal.any([operation.signal, preemption.signal]));
  await operation
    .asJob(limited, () =>
      node.channels.use(via, operation.signal, async (channel) => {
        const found = await node.catalog.volume(handle, operation);
        if (found.metadata.transfer?.state !== 'scratch') refuseInTransfer(found);
        await reportingProgress(node, via.channel, operation, () =>
          writeArchive(node, found, request, channel, operation),
        );
      }),
    )
    .finally(() => clearInterval(timer));
}

export async function writeArchive(
  node: TransferNode,
  found: OwnedVolume,
  { opener, parameters }: Pick<SendRequest, 'opener' | 'parameters'>,
  channel: Duplex,
  operation: Operation,
): Promise<void> {
  const { backend, executor } = node;
  let [done, total] = [0, 0];
  const archive = new ArchiveWriter((bytes) => {
    operation.progress?.(Math.min((done += bytes.length), total), total);
    return writeTo(channel, bytes);
  });
  const common = { version: ARCHIVE_VERSION, backend: backend.name, parameters } as const;

  await withVolumeIo(node, found, false, operation, {
    async disk(disk, now) {
      const { contents, encryption, fsType } = now.metadata;
      const { size } = disk;
      const own = await disk.dataExtents();
      const blank = contents !== 'used' && own.length === 0;
      const portable = blank || opener === 'key' ? undefined : await portableHeader(node, now, disk, opener, operation);
      const extents = portable ? withFirst(portable.header.length, own) : own;
      total = lengthOf(extents);
      const { passphrase } = portable ?? {};
      await archive.begin({
        ...common,
        kind: 'block',
        size,
        bytes: total,
        fsType,
        blank,
        encrypted: encryption !== undefined,
        passphrase,
      });
      await operation.step('sending', () =>
        archive.disk(size, extents, portable ? withHeader(portable.header, disk, extents) : disk.read(extents)),
      );
    },
    async folder(root, now) {
      total = await measureFolder(executor, root, operation);
      await archive.begin({ ...common, kind: 'filesystem', size: now.volume.size, bytes: total });
      await packFolder(executor, root, (tar) => archive.files(tar), operation);
    },
  });
  await archive.end();
  await endChannel(channel);
}

/** The extents, and all of the first `length` bytes. */
function withFirst(length: number, extents: readonly Extent[]): readonly Extent[] {
  const all = new ExtentList();
  for (const extent of [{ offset: 0, length }, ...after(length, extents)]) all.add(extent);
  return all.extents;
}

function after(start: number, extents: readonly Extent[]): Extent[] {
  return extents
    .filter((extent) => endOf(extent) > start)
    .map((extent) => ({
      offset: Math.max(extent.offset, start),
      length: endOf(extent) - Math.max(extent.offset, start),
    }));
}

async function* withHeader(header: Buffer, disk: DiskIo, extents: readonly Extent[]): AsyncGenerator<Buffer> {
  yield header;
  yield* disk.read(after(header.length, extents));
}
