import {
  type Call,
  type ForeignHandle,
  type HawserError,
  type KeyProvider,
  Refused,
  type StoredKey,
  z,
} from '@hawser/sdk';
import { errorsOf, failureOf } from './failures.js';
import type { Answer } from './http.js';
import { Session } from './session.js';
import type { Settings } from './settings.js';

const version = z.object({ version: z.number().int().positive() });
const written = z.object({ data: version });
const found = z.object({
  data: z.object({
    data: z.record(z.string(), z.unknown()).nullable(),
    metadata: version.extend({ deletion_time: z.string(), destroyed: z.boolean() }),
  }),
});
const mountConfig = z.object({
  data: z.object({ cas_required: z.boolean(), delete_version_after: z.string().optional() }),
});
const warned = z.object({ warnings: z.array(z.string()) });

/** `passphrase` is the current one, so that `vault kv get -field=passphrase` can feed cryptsetup. */
const fields = z.object({ passphrase: z.string().min(1), otherPassphrases: z.array(z.string().min(1)).default([]) });

/** ceph-csi nests its passphrase in a field of its own. */
const cephCsiFields = z.object({ data: z.object({ passphrase: z.string().min(1) }) });

/** Keeps each key in a secret of its own. Its revision is the secret's version. */
export class VaultKeys implements KeyProvider {
  private readonly session: Session;
  private readonly mount: string;
  private readonly folder: string;

  constructor(settings: Settings) {
    this.session = new Session(settings);
    this.mount = settings.vaultPassphraseRoot ?? settings.vaultBackendPath ?? 'secret';
    this.folder = settings.vaultPassphrasePath && `${settings.vaultPassphrasePath}/`;
  }

  async read(id: string, call: Call): Promise<StoredKey | undefined> {
    const secret = await this.readSecret(id, call);
    if (!secret) return undefined;
    const key = fields.safeParse(secret.data).data;
    if (!key) {
      throw new Refused(
        `The secret ${secret.name} is not a key of Hawser's: "passphrase" must be text, and "otherPassphrases" a list. Roll it back in Vault.`,
      );
    }
    return { passphrases: [key.passphrase, ...key.otherPassphrases], revision: String(secret.version) };
  }

  async readForeign(foreign: ForeignHandle, call: Call): Promise<string | undefined> {
    const secret = await this.readSecret(cephCsiId(foreign), call);
    if (!secret) return undefined;
    const key = cephCsiFields.safeParse(secret.data).data;
    if (key) return key.data.passphrase;
    throw new Refused(
      `The secret ${secret.name} is not a key of ceph-csi's, which has "passphrase" inside "data". Roll it back in Vault.`,
    );
  }

  async deleteForeign(foreign: ForeignHandle, call: Call): Promise<void> {
    await this.delete(cephCsiId(foreign), call);
  }

  async write(id: string, passphrases: readonly string[], expected: string | undefined, call: Call): Promise<boolean> {
    const { delete_version_after: life = '0s' } = await this.readMountConfig(call);
    if (life !== '0s') {
      throw new Refused(
        `The mount ${this.mount} deletes each secret after ${life}, which would lock its volume. Use another mount, or run ` +
          `\`vault write ${this.mount}/config delete_version_after=0s\`.`,
      );
    }
    const [passphrase, ...otherPassphrases] = passphrases;
    const data = { passphrase, ...(otherPassphrases.length > 0 && { otherPassphrases }) };
    const path = this.pathOf('data', id);
    const body = { options: { cas: Number(expected ?? 0) }, data };
    const answer = await this.session.send({ method: 'POST', path, body }, call);
    if (answer.status === 200 && written.safeParse(answer.body).success) return true;
    if (
      answer.status === 400 &&
      errorsOf(answer)?.some((error) => error.includes('check-and-set parameter did not match'))
    )
      return false;
    throw this.failure(answer, path, '"create" and "update"');
  }

  async delete(id: string, call: Call): Promise<void> {
    // A version 1 mount would report success, and delete nothing.
    await this.readMountConfig(call);
    const path = this.pathOf('metadata', id);
    const answer = await this.session.send({ method: 'DELETE', path }, call);
    if (answer.status !== 204) throw this.failure(answer, path, '"delete"');
  }

  private async readSecret(
    id: string,
    call: Call,
  ): Promise<{ name: string; version: number; data: object } | undefined> {
    const path = this.pathOf('data', id);
    const answer = await this.session.send({ method: 'GET', path }, call);
    const secret = [200, 404].includes(answer.status) ? found.safeParse(answer.body).data?.data : undefined;
    if (!secret) {
      // A version 1 mount gives the same 404 as a missing secret does.
      if (answer.status === 404) await this.readMountConfig(call);
      if (answer.status === 404 && errorsOf(answer)?.length === 0) return undefined;
      throw this.failure(answer, path, '"read"');
    }

    const name = `${this.mount}/${this.folder}${id}`;
    const { version, destroyed, deletion_time: deletionTime } = secret.metadata;
    if (destroyed)
      throw new Refused(
        `The key ${name} was destroyed in Vault. Restore it from an earlier version, or from a backup.`,
      );
    if (!secret.data) {
      throw new Refused(
        `The key ${name} was deleted in Vault, and can be brought back: run \`vault kv undelete -versions=${version} ${name}\`.`,
      );
    }
    if (deletionTime)
      call.log.warn('Vault will delete this key. Turn off delete_version_after, and rekey.', {
        path: name,
        deletionTime,
      });
    return { name, version, data: secret.data };
  }

  /** Also proves that the mount is KV version 2. */
  private async readMountConfig(call: Call): Promise<z.output<typeof mountConfig>['data']> {
    const path = `${this.mount}/config`;
    const answer = await this.session.send({ method: 'GET', path }, call);
    const config = answer.status === 200 ? mountConfig.safeParse(answer.body).data?.data : undefined;
    if (config) return config;
    const errors = answer.status === 404 ? errorsOf(answer) : undefined;
    if (errors?.length === 0) {
      throw new Refused(
        `The mount ${this.mount} in Vault is not KV version 2. Correct vaultBackendPath, or upgrade a version 1 mount with ` +
          `\`vault kv enable-versioning ${this.mount}\`.`,
      );
    }
    if (errors ?? (answer.status === 404 && warned.safeParse(answer.body).success)) {
      throw new Refused(
        `Vault has no mount at ${this.mount}. Check vaultBackendPath and vaultNamespace. A folder in a mount goes in vaultPassphrasePath.`,
      );
    }
    throw this.failure(answer, path, '"read"');
  }

  private pathOf(kind: 'data' | 'metadata', id: string): string {
    return `${this.mount}/${kind}/${this.folder}${id}`;
  }

  /** Vault denies a path that has no mount as it does any other that the policy lacks. */
  private failure(answer: Answer, path: string, capabilities: string): HawserError {
    return failureOf(
      answer,
      `Check that the token is valid, that its policy allows ${capabilities} on ${path}, and that vaultBackendPath is right.`,
    );
  }
}

/** ceph-csi names a secret for the handle of its volume or snapshot. */
function cephCsiId({ driver, handle }: ForeignHandle): string {
  if (/(^|\.)rbd\.csi\.ceph\.com$/.test(driver) && /^0001-[\w.-]+$/.test(handle)) return handle;
  throw new Refused(`It does not know how ${driver} keeps the key of ${handle}.`);
}
