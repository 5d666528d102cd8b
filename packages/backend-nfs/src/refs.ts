import { isIPv6 } from 'node:net';
import { InvalidArgument, MAX_REF_LENGTH, type Ref } from '@hawser/sdk';
import { digest } from '@hawser/sdk/util';
import { partsOf } from './paths.js';
import { type Share, folder, share } from './settings.js';

/**
 * What a ref says. `SERVER/SHARE/KEY` is a volume that Hawser made, whose record on the share names its folder.
 * `SERVER/SHARE/_/FOLDER` is a static one.
 */
export type Address = Share & ({ readonly key: string } | { readonly folder: string });

/** A hash stands for the name, which leaves 81 characters for the server and the share. */
const KEY_LENGTH = 12;
const KEY = new RegExp(`^[0-9a-f]{${KEY_LENGTH}}$`);

export function keyOf(name: string): string {
  return digest(name, KEY_LENGTH);
}

export function formatRef(address: Address): Ref {
  const last = 'key' in address ? [address.key] : ['', ...partsOf(address.folder)];
  return [address.server, ...partsOf(address.share), ...last].map(encode).join('/');
}

/** Returns `undefined` for any text that `formatRef` would not have made. */
export function parseRef(ref: Ref): Address | undefined {
  const [server, ...parts] = ref.split('/').map(decode);
  const isStatic = parts.includes('');
  const end = isStatic ? parts.indexOf('') : -1;
  const where = share.safeParse({ server, share: parts.slice(0, end).join('/') }).data;
  const rest = folder.safeParse(parts.slice(end).join('/')).data;
  if (!where || rest === undefined || !(isStatic || KEY.test(rest))) return undefined;
  const address = isStatic ? { ...where, folder: rest } : { ...where, key: rest };
  return formatRef(address) === ref ? address : undefined;
}

export function requireRoomInRef(where: Share): void {
  const excess = formatRef({ ...where, key: keyOf('') }).length - MAX_REF_LENGTH;
  if (excess <= 0) return;
  throw new InvalidArgument(
    `${sourceOf(where)} is ${excess} characters too long for a volume's handle. Give the server a shorter name in ` +
      'DNS, or export the share under a shorter path.',
  );
}

/** As `mount` takes it. */
export function sourceOf({ server, share: path }: Share): string {
  return `${isIPv6(server) ? `[${server}]` : server}:${path}`;
}

function encode(part: string): string {
  return /^[A-Za-z0-9][\w.:@+=,~-]*$/.test(part) ? part : `_${Buffer.from(part).toString('base64url')}`;
}

function decode(part: string): string {
  return part.startsWith('_') ? Buffer.from(part.slice(1), 'base64url').toString() : part;
}
