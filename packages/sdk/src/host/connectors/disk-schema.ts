import { isIPv4, isIPv6, SocketAddress } from 'node:net';
import { z } from 'zod';
import type { RemoteDisk } from '../../contracts/remote-disk.js';
import { InvalidArgument, Unsupported } from '../../errors.js';

export interface Portal {
  readonly host: string;
  readonly port: number;
}

const HOST_NAME = /^(?![\d.]+$)[a-z\d][a-z\d.-]{0,252}$/i;

/** Reads `HOST`, `HOST:PORT` or `[IPV6]:PORT`. */
export function parsePortal(text: string, defaultPort: number): Portal | undefined {
  const [, ipv6, host = '', digits] = /^(?:\[([\da-f:.]+)\]|([^:]+))(?::(\d{1,5}))?$/i.exec(text) ?? [];
  const port = digits === undefined ? defaultPort : Number(digits);
  const isValid = ipv6 === undefined ? isIPv4(host) || HOST_NAME.test(host) : isIPv6(ipv6);
  return isValid && port >= 1 && port <= 65535 ? { host: ipv6 ?? host, port } : undefined;
}

/** Equal addresses give equal text. */
export function formatPortal({ host, port }: Portal): string {
  return isIPv6(host) ? `[${new SocketAddress({ address: host, family: 'ipv6' }).address}]:${port}` : `${host}:${port}`;
}

/** An identifier as bare lower-case digits, which is how they are compared. */
export function bareHex(text: string): string {
  return text.toLowerCase().replace(/^(0x|naa\.|eui\.)|-/g, '');
}

function hex(pattern: RegExp, expected: string): z.ZodOptional<z.ZodType<string>> {
  return z.string().transform(bareHex).pipe(z.string().regex(pattern, expected)).optional();
}

/** Nothing that it lets through can be taken for an option, leave a folder, or start a line in a file of settings. */
export const diskSchema: z.ZodType<RemoteDisk> = z.lazy(() => {
  const portal = z.string().refine((text) => parsePortal(text, 1), 'expected HOST, HOST:PORT or [IPV6]:PORT');
  const identity = {
    serial: z
      .string()
      .regex(/^[!-~]([ -~]{0,253}[!-~])?$/, 'expected printable ASCII with no space at either end')
      .optional(),
    wwn: hex(/^([\da-f]{8}){2,4}$/, 'expected 16, 24 or 32 hexadecimal digits'),
  };
  const identified = (disk: { serial?: string; wwn?: string }): unknown => disk.serial ?? disk.wwn;
  const unidentified = { path: ['serial'], error: 'expected a serial or a wwn, to check the disk against' };
  const id = hex(/^[\da-f]{32}$/, 'expected 32 hexadecimal digits');
  // open-iscsi would trim or cut anything else.
  const credential = z
    .string()
    .refine(
      (text) => /^\P{Cc}+$/u.test(text) && text === text.trim() && Buffer.byteLength(text) <= 255,
      'expected 1 to 255 bytes, with no control character, and no space at either end',
    );

  return z.discriminatedUnion('kind', [
    z
      .strictObject({
        kind: z.literal('iscsi'),
        portal,
        iqn: z.string().regex(/^(iqn|eui|naa)\.[\w.:-]{1,219}$/, 'expected a name such as iqn.2001-04.com.example:a'),
        lun: z.int().min(0).max(0xffffffff),
        chap: z.strictObject({ username: credential, password: credential }).optional(),
        ...identity,
      })
      .refine(identified, unidentified),
    z
      .strictObject({
        kind: z.literal('nvme'),
        portal,
        nqn: z.string().regex(/^nqn\.[\w.:-]{1,219}$/, 'expected a name such as nqn.2014-08.com.example:a'),
        uuid: id,
        nguid: id,
      })
      .refine((disk) => disk.uuid ?? disk.nguid, {
        path: ['uuid'],
        error: 'expected a uuid or an nguid, to check the namespace against',
      }),
    z.strictObject({ kind: z.literal('disk'), ...identity }).refine(identified, unidentified),
  ]);
});

/** Checks what a back end returned. The error names the field, and never its value. */
export function parseDisk(disk: unknown): RemoteDisk {
  const result = diskSchema.safeParse(disk);
  if (result.success) return result.data;
  if (hasSeveralPortals(disk)) {
    throw new Unsupported("The back end's attach() gave several portals, but multipath is not supported. Give one.");
  }
  const { path = [], message = '' } = result.error.issues[0] ?? {};
  const where = path.length > 0 ? ` at "${path.join('.')}"` : '';
  throw new InvalidArgument(`The back end's attach() gave a disk that is wrong${where}: ${message}.`);
}

function hasSeveralPortals(disk: unknown): boolean {
  if (typeof disk !== 'object' || disk === null) return false;
  // A comma before a bare number is iscsiadm's way to write a portal group tag.
  return 'portals' in disk || ('portal' in disk && /[,; ](?!\d+$)./.test(String(disk.portal).trim()));
}
