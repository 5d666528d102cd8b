import { ArchiveReader } from '../../../archive/archive-reader.js';
import { BadArchive } from '../../../archive/byte-reader.js';
import { emptyFolder, unpackFolder } from '../../../archive/folders.js';
import type { Manifest } from '../../../archive/manifest.js';
import { formatSize } from '../../../backend/size.js';
import { NoSpace, OutOfRange, Refused, Unavailable, errnoOf } from '../../../errors.js';
import type { DiskIo } from '../../../host/disk-io.js';
import { readFrom } from '../../../util/streams.js';
import type { Operation } from '../../operations/operation.js';
import type { OwnedVolume } from '../../volumes/catalog.js';
import { otherKind } from '../context.js';
import type { ReceiveRequest, Received } from '../work.js';
import { prepareKeys, refuseOtherClass } from './portable-keys.js';
import type { TransferNode } from './transfer-node.js';
import { withVolumeIo } from './volume-io.js';

/** Fills a new volume, or one that is being rolled back. */
export function receive(node: TransferNode, request: ReceiveRequest, operation: Operation): Promise<Received> {
  return node.channels.use(request.via, operation.signal, async (channel) =>
    readArchive(node, await node.catalog.volume(request.handle, operation), request, channel, operation),
  );
}

/** Resolves once all of it has been checked, and would survive a power cut. */
export async function readArchive(
  node: TransferNode,
  found: OwnedVolume,
  { id, room = Infinity, isFromNode }: Pick<ReceiveRequest, 'id' | 'room' | 'isFromNode'>,
  channel: AsyncIterable<Uint8Array>,
  operation: Operation,
): Promise<Received> {
  const { executor } = node;
  const archive = new ArchiveReader(readFrom(channel));
  // The mark is read under the hold, since nothing else keeps this from overwriting a volume in use.
  const stateOf = ({ handle, metadata: { transfer } }: OwnedVolume): 'filling' | 'arriving' | 'rewinding' => {
    const state = transfer?.id === id ? transfer.state : undefined;
    if (state === 'filling' || state === 'arriving' || state === 'rewinding') return state;
    throw new Refused(`Volume ${handle} is no longer this transfer's, and was left alone.`);
  };
  try {
    const manifest = await operation.step('waiting for the data', () => archive.manifest());
    // First, since a header that the class has no room for would look like a wrong size.
    if (found.metadata.transfer?.state === 'filling') refuseOtherClass(found, manifest);
    refuseMisfit(found, manifest, room);
    await withVolumeIo(node, found, true, operation, {
      async disk(disk, now) {
        const state = stateOf(now);
        const addKey = state === 'filling' ? await prepareKeys(node, now, manifest, operation) : undefined;
        const isZeroed =
          state !== 'rewinding' && (now.volume.empty === true || node.backend.classes?.startsZeroed === true);
        if (!isZeroed) await operation.step('clearing the volume', () => disk.clear());
        await operation.step('receiving', () => writeDisk(disk, archive.disk(manifest.size)));
        if (addKey) await disk.flush().then(() => addKey(disk.device));
      },
      async folder(root, now) {
        if (stateOf(now) === 'rewinding') await emptyFolder(executor, root, operation);
        await unpackFolder(executor, root, archive.files(), operation);
      },
    });
    if (!archive.isVerified)
      throw new BadArchive('The archive is damaged: tar has stopped before its end. Export it again.');
    return { blank: manifest.blank === true && manifest.bytes === 0, fsType: manifest.fsType };
  } catch (cause) {
    if (isFromNode && cause instanceof BadArchive)
      throw new Unavailable(`The data did not arrive whole. ${cause.message}`, { cause });
    if (!['EIO', 'ENOSPC'].includes(errnoOf(cause) ?? '')) throw cause;
    // A loop device reports a full disk as any other error.
    const isFull = errnoOf(cause) === 'ENOSPC' || !(await node.inventory.hasRoom(found.volume.pool, 1, operation));
    throw isFull
      ? new NoSpace(`Volume ${found.metadata.name} could not be filled, since its pool is full.`, { cause })
      : cause;
  }
}

/** Writes each piece while the next one arrives. */
async function writeDisk(disk: DiskIo, pieces: AsyncIterable<{ offset: number; piece: Buffer }>): Promise<void> {
  let writing: Promise<void> | undefined;
  try {
    for await (const { offset, piece } of pieces) {
      await writing;
      (writing = disk.write(offset, piece)).catch(() => undefined);
    }
  } finally {
    await writing;
  }
}

function refuseMisfit(
  { metadata: { name }, volume }: OwnedVolume,
  { kind, size, bytes }: Manifest,
  room: number,
): void {
  if (kind !== volume.kind) throw otherKind(name, kind);
  if (kind === 'block' && size > volume.size)
    throw new OutOfRange(`Volume ${name} must be at least as large as its origin, ${formatSize(size)}.`);
  if (bytes > room)
    throw new NoSpace(
      `Volume ${name} needs ${formatSize(bytes)} for its data, and its pool has ${formatSize(room)} free.`,
    );
}
