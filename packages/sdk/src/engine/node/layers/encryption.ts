import type { Attributes } from '../../../contracts/volume-manager.js';
import { InvalidArgument, Refused } from '../../../errors.js';
import { MODES } from '../../../ledger/modes.js';
import { digest } from '../../../util/digest.js';
import type { Encryption } from '../../encryption/encryption.js';
import { describeSource } from '../../encryption/keys.js';
import type { ResolvedVolume } from '../../volumes/catalog.js';
import { readEncryptionAttributes } from '../../volumes/shared-parameters.js';
import type { NodeCore } from '../node-core.js';
import { prepareLuks } from './formatting.js';
import type { Layer } from './layer.js';
import { type EncryptionRecord, type LayerRecord, type Stack, sourceDeviceOf } from './records.js';

/** LUKS on the source's device. The layers above it see only the plain data. */
export const encryptionLayer: Layer = {
  async open(node, record, request, operation) {
    const { keys, luks } = node;
    const { found, usage, attributes } = request;
    const [name, device = '', encryption = {}] = [
      nameIn(record),
      sourceDeviceOf(record),
      encryptionOf(node, found, attributes),
    ];
    const passphrases = await keys.passphrases(found.handle, encryption, operation);
    // A mapping that nothing has mounted may have outlived its record.
    await luks.close(name, operation);
    const isNew = await prepareLuks(node, request, device, passphrases[0], operation);
    const options = { readOnly: !MODES[usage.mode].writes, discards: found.metadata?.trimMs !== 0 };
    for (const passphrase of passphrases) {
      const path = await operation.step('unlocking', () => luks.open(device, name, passphrase, options, operation));
      if (path === undefined) continue;
      // What was never written reads as noise, in which a program that looks for signatures may find one.
      if (isNew)
        await node.executor.run(
          ['dd', 'if=/dev/zero', `of=${path}`, 'bs=1M', 'count=1', 'oflag=direct', 'conv=nocreat', 'status=none'],
          operation,
        );
      return describeMapping(node, name, path);
    }
    throw wrongKey(found.handle, encryption);
  },

  close: ({ luks }, record, call) => luks.close(nameIn(record), call),

  resize: ({ luks }, record, _size, operation) => luks.resize(nameIn(record), operation),
};

/** By its labels. Only a static volume, or one that has lost its labels, goes by the request's attributes. */
export function encryptionOf(
  { backend }: NodeCore,
  found: ResolvedVolume,
  attributes: Attributes,
): Encryption | undefined {
  const { handle, metadata, volume } = found;
  if (metadata?.encryption) return metadata.encryption;
  const encryption = readEncryptionAttributes(backend.parameters, attributes);
  if (encryption && (volume.kind !== 'block' || metadata?.request)) {
    throw new InvalidArgument(
      `Volume ${handle} is not encrypted, and its attributes say that it is. Copy its data to an encrypted volume.`,
    );
  }
  return encryption;
}

export function wrongKey(handle: string, encryption: Encryption): Refused {
  return new Refused(
    `${describeSource(encryption)} does not open volume ${handle}, which was left as it is. Give it the right passphrase.`,
  );
}

export function plannedEncryption(node: NodeCore, key: string): LayerRecord {
  return { kind: 'encryption', state: 'planned', name: mappingName(node, key) };
}

/** The volume's mapping, if the kernel has one. */
export async function findMapping(node: NodeCore, key: string): Promise<EncryptionRecord | undefined> {
  const name = mappingName(node, key);
  const path = await node.luks.find(name);
  return path === undefined ? undefined : describeMapping(node, name, path);
}

/** It can be found again with no record, and differs between the drivers that share a kernel. */
function mappingName({ machine }: NodeCore, key: string): string {
  return `hawser-${digest(JSON.stringify([machine.dataDir, machine.node, key]), 32)}`;
}

function nameIn({ layers }: Stack): string {
  return layers.find((layer) => layer.kind === 'encryption')?.name ?? '';
}

async function describeMapping({ devices }: NodeCore, name: string, path: string): Promise<EncryptionRecord> {
  const block = await devices.inspect(path);
  if (!block) throw new Refused(`The device ${path} has not appeared. Hawser needs the node's own /dev.`);
  return { kind: 'encryption', state: 'open', name, path, device: { number: block.number, sequence: block.sequence } };
}
