// The names and defaults are ceph-csi's, but for those that end in "File".
import { z } from '@hawser/sdk';

const text = z.string().trim();
const file = text.startsWith('/', 'give an absolute path').optional();

const address = text.refine((value) => {
  if (!URL.canParse(value)) return false;
  const { protocol, username, password, search, hash } = new URL(value);
  return /^https?:$/.test(protocol) && username + password + search + hash === '';
}, 'write it as https://HOST:PORT');

/** A path in Vault, with no slash at either end. */
const path = text
  .transform((value) => value.split('/').filter(Boolean))
  .refine((parts) => parts.every((part) => !/^\.\.?$|\p{Cc}/u.test(part)), 'it cannot have ".", ".." or a line break')
  .transform((parts) => parts.join('/'));

const mount = path.refine((value) => value !== '', 'it is empty');

export const settings = z
  .object({
    vaultAddress: address,
    vaultCAFile: file,
    vaultCAVerify: z.boolean().default(true),
    vaultTLSServerName: text.optional(),
    vaultNamespace: path.default(''),

    vaultBackendPath: mount.optional(),
    /** ceph-csi's older name for the mount, written as `/v1/secret`. */
    vaultPassphraseRoot: mount.transform((value) => value.replace(/^v1\//, '')).optional(),
    vaultPassphrasePath: path.default(''),

    vaultTokenFile: file,
    /** Either the mount, or the whole of `/v1/auth/MOUNT/login`. */
    vaultAuthPath: mount.transform((value) => value.replace(/^(v1\/)?auth\/|\/login$/g, '')).optional(),
    vaultAuthNamespace: path.optional(),
    vaultRole: text.min(1, 'it is empty').optional(),
    vaultServiceAccountTokenFile: file,

    // Known, so that an entry from ceph-csi either works or is told what to change.
    vaultBackend: z.literal('kv-v2', 'only kv-v2 has the check-and-set that Hawser needs').optional(),
    vaultDestroyKeys: z.literal(true, 'the key of a deleted volume is always destroyed').optional(),
    vaultCAFromSecret: z.literal('', 'mount that certificate, and give its path as vaultCAFile').optional(),
  })
  .superRefine((given, context) => {
    const refuse = (key: string, message: string): void => context.addIssue({ code: 'custom', path: [key], message });
    const { vaultBackendPath, vaultPassphraseRoot } = given;
    if (vaultBackendPath && vaultPassphraseRoot && vaultBackendPath !== vaultPassphraseRoot)
      refuse('vaultPassphraseRoot', 'it names another mount than vaultBackendPath. Remove one');
    for (const key of ['vaultRole', 'vaultAuthPath', 'vaultAuthNamespace', 'vaultServiceAccountTokenFile'] as const) {
      if (given.vaultTokenFile && given[key])
        refuse(key, 'it is for logging in, which vaultTokenFile replaces. Remove one');
    }
    if (given.vaultCAFile && !/^https:/i.test(given.vaultAddress))
      refuse('vaultCAFile', 'it has no effect, since vaultAddress does not start with https');
  });

export type Settings = z.output<typeof settings>;
