import { formatSize } from '../../../backend/size.js';
import type { Volume } from '../../../contracts/volume-manager.js';
import { Refused } from '../../../errors.js';
import { DEFAULT_FS_TYPE, filesystemType, findFilesystemType } from '../../../host/filesystem-types.js';
import { NeedsRecovery } from '../../../host/filesystems.js';
import type { Passphrase } from '../../../host/luks.js';
import { MODES } from '../../../ledger/modes.js';
import type { Usage } from '../../api.js';
import { headerOf } from '../../encryption/encryption.js';
import { type ResolvedVolume, notFound } from '../../volumes/catalog.js';
import { readFsType } from '../../volumes/class-parameters.js';
import { type Contents, contentsLabel, hasBlankMark, readMetadata } from '../../volumes/labels.js';
import type { Operation } from '../../operations/operation.js';
import type { NodeCore } from '../node-core.js';
import { isProofNeeded, probeFinished, proveBlank } from './blankness.js';
import type { AttachRequest } from './layer.js';

const LUKS = 'crypto_LUKS';

// The only place that runs mkfs and luksFormat. Each function runs under the hold, with the client on record.
//
// A replica has its primary's blank mark, which names another id and means nothing here. It is cleared all the same:
// the labels return to the primary with whatever was written here, and the mark would count again.

/** Clears the blank mark of a volume that is about to be handed out raw. */
export async function prepareRaw(node: NodeCore, found: ResolvedVolume, operation: Operation): Promise<void> {
  await node.journal.setFormatting(found.key, false);
  if (found.metadata && hasBlankMark(found.volume.labels)) await mark(node, found, 'used', operation);
}

/**
 * Writes a LUKS header if the volume is marked blank, and returns whether it did. The volume then stays `formatting`, until
 * it has its filesystem or is handed out raw.
 */
export async function prepareLuks(
  node: NodeCore,
  { found, usage }: AttachRequest,
  device: string,
  passphrase: Passphrase,
  operation: Operation,
): Promise<boolean> {
  const { filesystems, journal, luks } = node;
  const { handle, key } = found;
  const { contents, volume } = await readAgain(node, found, operation);
  const needsProof = isProofNeeded(node, found);
  let detected = contents === 'formatting' && !needsProof ? undefined : await filesystems.probe(device, operation);
  const wasCutShort = contents !== 'used' && detected === LUKS && journal.isFormatting(key);
  if (wasCutShort && !(await luks.hasKeys(device, operation))) detected = undefined;

  if (contents === 'used' || detected !== undefined) {
    // Where proof is needed, the header may be that of an earlier attempt, and the next layer decides.
    if (contents !== 'used' && !needsProof) await mark(node, found, 'used', operation);
    if (detected === LUKS) return false;
    throw new Refused(
      `Volume ${handle} should be encrypted, but it has ${detected ?? 'no LUKS header'} and may hold data, so it was not ` +
        'formatted. Restore its header, or a snapshot.',
    );
  }
  const { writes, manyNodes } = MODES[usage.mode];
  if (found.isStatic || !(writes || usage.block)) throw noFilesystemYet(found);
  // Two nodes would each write a header, and one would lose all that it wrote afterwards.
  if (manyNodes || !writes)
    throw new NeedsRecovery(`Volume ${handle} gets its LUKS header while one node has it alone. Try again.`);
  await beginFormatting(node, { ...found, volume }, contents, device, operation);
  await operation.step('encrypting', () => luks.format(device, passphrase, operation));
  return true;
}

/** Formats the device if it is marked blank, and otherwise checks what it holds. Returns the filesystem to mount. */
export async function prepareFilesystem(
  node: NodeCore,
  found: ResolvedVolume,
  device: string,
  usage: Usage,
  operation: Operation,
): Promise<{ fsType: string; mayGrow: boolean }> {
  const { filesystems } = node;
  const { handle, metadata } = found;
  const { writes } = MODES[usage.mode];
  const asked = readFsType(usage.fsType);
  const { contents, volume } = await readAgain(node, found, operation);
  if (contents === 'used') await node.journal.setFormatting(found.key, false);
  const needsProof = isProofNeeded(node, found);
  // A signature on a blank volume means that something else wrote to it, so it is not formatted.
  let detected: string | undefined;
  if (needsProof && contents !== 'used') detected = await probeFinished(node, device, operation);
  else if (contents !== 'formatting') detected = await filesystems.probe(device, operation);

  if (contents !== 'used' && detected === undefined) {
    if (!writes || found.isStatic) throw noFilesystemYet(found);
    const fsType = metadata?.fsType ?? asked ?? DEFAULT_FS_TYPE;
    const { minimumSize } = filesystemType(fsType);
    if (found.volume.size - headerOf(metadata?.encryption) < minimumSize) {
      throw new Refused(
        `Volume ${handle} is too small for ${fsType}. Expand it to ${formatSize(minimumSize)} or more.`,
      );
    }
    await beginFormatting(node, { ...found, volume }, contents, device, operation);
    await operation.step('formatting', () => filesystems.format(device, fsType, metadata?.mkfsOptions, operation));
    await mark(node, found, 'used', operation);
    return { fsType, mayGrow: false };
  }

  const inherited = metadata?.contents === 'used' && hasBlankMark(found.volume.labels);
  if (contents !== 'used' || (inherited && writes)) await mark(node, found, 'used', operation);
  // A copy has its origin's filesystem, whichever its own class would have made.
  const fsType = mountable(handle, detected, metadata?.origin === undefined ? asked : undefined, metadata?.fsType);
  const hasRoom = (bytes: number): Promise<boolean> => node.inventory.hasRoom(found.volume.pool, bytes, operation);
  const mayGrow =
    writes &&
    (await operation.longRunning('checking the filesystem', () =>
      filesystems.prepare(device, fsType, operation, { id: found.key, hasRoom }),
    ));
  return { fsType, mayGrow };
}

async function beginFormatting(
  node: NodeCore,
  found: ResolvedVolume,
  contents: Contents,
  device: string,
  operation: Operation,
): Promise<void> {
  if (isProofNeeded(node, found)) {
    await proveBlank(node, found, device, operation);
    await node.journal.setFormatting(found.key, true);
  } else if (contents === 'blank') await mark(node, found, 'formatting', operation);
}

function noFilesystemYet({ handle, isStatic }: ResolvedVolume): Refused {
  const how = isStatic ? 'by its own handle' : 'writable';
  return new Refused(`Volume ${handle} has no filesystem yet. Mount it ${how} once, and it gets one.`);
}

/** The volume was first read before the hold, and another node may have had it since. A cleared mark stays cleared. */
async function readAgain(
  { backend }: NodeCore,
  { metadata, volume, handle, isStatic }: ResolvedVolume,
  operation: Operation,
): Promise<{ contents: Contents; volume: Volume }> {
  // It has no mark, and only the proof decides.
  if (metadata?.takenOver && !isStatic) return { contents: 'blank', volume };
  if (!metadata || metadata.contents === 'used') return { contents: 'used', volume };
  const now = await operation.step('reading the blank mark', () => backend.volumes.get(volume.ref, operation));
  if (now?.id !== volume.id) return notFound('Volume', handle);
  return { contents: readMetadata(now.labels, now.id)?.contents ?? 'used', volume: now };
}

async function mark(
  { backend, journal }: NodeCore,
  { key, volume, metadata }: ResolvedVolume,
  contents: Contents,
  operation: Operation,
): Promise<void> {
  await journal.setFormatting(key, false);
  if (metadata?.takenOver) return;
  await operation.step(`marking the volume as ${contents}`, () =>
    backend.volumes.label(volume.ref, contentsLabel(contents, volume.id), operation),
  );
}

function mountable(handle: string, detected: string | undefined, asked?: string, ofClass?: string): string {
  if (detected === undefined) {
    throw new Refused(
      `No filesystem was found on volume ${handle}, and it may hold data, so it was not formatted. ` +
        'Use it as a raw block device, or repair its filesystem.',
    );
  }
  const family = findFilesystemType(detected)?.family;
  if (!family)
    throw new Refused(`Volume ${handle} holds ${detected}, which Hawser does not mount. Use it as a raw block device.`);
  if (asked !== undefined && filesystemType(asked).family !== family && ofClass !== detected) {
    throw new Refused(
      `Volume ${handle} holds ${detected}, not ${asked}, and is never formatted again. Ask for ${detected}.`,
    );
  }
  return detected;
}
