import { type Attributes, type Ref, type StaticVolumes, parseSettings } from '@hawser/sdk';
import { formatRef } from './refs.js';
import { folder, mountPermissions, share } from './settings.js';

const schema = share.extend({ subDir: folder.default(''), mountPermissions });

/** Finds the folder that a hand-written volume means, as csi-driver-nfs does. */
export class NfsStatics implements StaticVolumes {
  resolve(name: string, attributes: Attributes): Promise<Ref | undefined> {
    const given = pick(attributes, ['server', 'share', 'subDir', 'mountPermissions']);
    // A call with no attributes has only the handle, which by custom is `SERVER#SHARE#SUBDIR`.
    const [server, path, subDir = ''] = name.split('#');
    const settings = Object.keys(given).length > 0 ? given : path !== undefined && { server, share: path, subDir };
    return Promise.resolve(settings).then((found) => {
      if (!found) return undefined;
      const parsed = parseSettings(schema, found, 'attribute');
      return formatRef({ server: parsed.server, share: parsed.share, folder: parsed.subDir });
    });
  }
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
