import { type Attributes, type Call, type Ref, type StaticVolumes, inject, parseSettings } from '@hawser/sdk';
import { readRecords } from './records.js';
import { type Address, formatRef, keyOf } from './refs.js';
import { folder, mountPermissions, share } from './settings.js';
import { Shares } from './shares.js';

const schema = share.extend({ subDir: folder.default(''), mountPermissions });

export class NfsStatics implements StaticVolumes {
  constructor(@inject(Shares) private readonly shares: Shares) {}

  /** A folder that was made under a volume's own name is that volume, so that one hold guards it under both names. */
  async resolve(name: string, attributes: Attributes, call: Call): Promise<Ref | undefined> {
    const address = staticAddress(name, attributes);
    if (!address) return undefined;
    if (!/^[a-z][a-z0-9-]*$/.test(address.folder)) return formatRef(address);
    const key = keyOf(address.folder);
    const [record] = (
      await this.shares.use(address, call, (mounted) => readRecords(mounted, [`volumes/${key}`]))
    ).values();
    const isOwn = record?.folder === address.folder && record.ref === formatRef({ ...address, key });
    return isOwn ? record.ref : formatRef(address);
  }
}

/** The folder that a hand-written volume means, as csi-driver-nfs reads it. */
export function staticAddress(name: string, attributes: Attributes): Extract<Address, { folder: string }> | undefined {
  const given = pick(attributes, ['server', 'share', 'subDir', 'mountPermissions']);
  // A call with no attributes has only the handle, which by custom is `SERVER#SHARE#SUBDIR`.
  const [server, path, subDir = ''] = name.split('#');
  const settings = Object.keys(given).length > 0 ? given : path !== undefined && { server, share: path, subDir };
  if (!settings) return undefined;
  const parsed = parseSettings(schema, settings, 'attribute');
  return { server: parsed.server, share: parsed.share, folder: parsed.subDir };
}

/** The mode that a volume's attributes ask for. */
export function modeIn(attributes: Attributes): string | undefined {
  const given = pick(attributes, ['mountPermissions']);
  return parseSettings(schema.pick({ mountPermissions: true }), given, 'attribute').mountPermissions;
}

function pick(attributes: Attributes, keys: readonly string[]): Attributes {
  const isWanted = (given: string): boolean => keys.some((key) => key.toLowerCase() === given.toLowerCase());
  return Object.fromEntries(Object.entries(attributes).filter(([key]) => isWanted(key)));
}
