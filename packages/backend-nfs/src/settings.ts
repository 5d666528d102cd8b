import { isIPv6 } from 'node:net';
import { InvalidArgument, type VolumeSpec, parseSettings, z } from '@hawser/sdk';
import { RECORDS, partsOf } from './paths.js';

/** A folder's path goes into a record, which is a symbolic link. XFS allows those 1,023 bytes. */
const MAX_PATH_BYTES = 512;

const server = z
  .string()
  .toLowerCase()
  .transform((name) => name.replace(/^\[(.*)\]$/, '$1'))
  .refine(
    (name) => isIPv6(name) || /^[a-z0-9][\w.-]{0,252}$/.test(name),
    'it is neither a host name nor an address, and a port belongs in the mount options',
  );

const path = z
  .string()
  .refine((text) => !/[\p{Cc}\\"]/u.test(text), 'it has a control character, a backslash or a double quote')
  .refine((text) => !partsOf(text).includes('..'), 'it has "..", which could lead out of the share')
  .refine((text) => !partsOf(text.toLowerCase()).includes(RECORDS), `Hawser keeps its own records in "${RECORDS}"`)
  .refine((text) => Buffer.byteLength(text) <= MAX_PATH_BYTES, `it is over ${MAX_PATH_BYTES} bytes long`)
  .transform((text) => partsOf(text).join('/'));

/** A path below a share, with no slash at either end. */
export const folder = path.refine(
  (text) => !text.includes('${'),
  'only a class may have templates, and only ${pvc.metadata.name}, ${pvc.metadata.namespace} and ${pv.metadata.name}',
);

export const share = z.object({ server, share: path.transform((text) => `/${text}`) });
export type Share = z.infer<typeof share>;

/** As `chmod` takes it. With fewer than five digits, that would keep a folder's setgid bit. Zero means no change. */
export const mountPermissions = z
  .string()
  .regex(/^0*[0-7]{0,4}$/, 'it is not an octal mode, such as "0770"')
  .transform((mode) => (Number(mode) === 0 ? undefined : mode.slice(-4).padStart(5, '0')))
  .optional();

export const parameters = share.extend({
  subDir: path.optional(),
  mountPermissions,
  onDelete: z
    .string()
    .regex(/^(delete)?$/i, 'only "delete" is offered. To keep the data, give the class "reclaimPolicy: Retain"')
    .optional(),
});
export type Parameters = z.infer<typeof parameters>;

const list = z
  .union([z.string().transform((text) => text.split(',')), z.array(z.string())])
  .transform((items) => items.map((item) => item.trim()).filter(Boolean))
  .default([]);

export const config = z.object({
  mountOptions: list,
  shares: list
    .pipe(z.array(z.string().includes(':/', 'write each as SERVER:/PATH')))
    .transform((items) =>
      items.map((item) => ({ server: item.slice(0, item.indexOf(':/')), share: item.slice(item.indexOf(':/') + 1) })),
    )
    .pipe(z.array(share)),
});
export type Config = z.infer<typeof config>;

/** The folder of a new volume: its `subDir` with the templates filled in, or else its name. */
export function folderOf({ name, claim, parameters: { subDir } }: VolumeSpec<Parameters>): string {
  if (!subDir) return name;
  const filled = subDir
    .replaceAll('${pv.metadata.name}', name)
    .replace(/\$\{pvc\.metadata\.(name|namespace)\}/g, (template, field: 'name' | 'namespace') => {
      if (claim) return claim[field];
      throw new InvalidArgument(
        `The parameter "subDir" has ${template}, and the request for volume ${name} names no claim. Remove the ` +
          'template, or run the provisioner with --extra-create-metadata.',
      );
    });
  return parseSettings(z.object({ subDir: folder }), { subDir: filled }, 'parameter').subDir;
}
