import { readFile, readdir } from 'node:fs/promises';
import { z } from 'zod';
import { inject } from '../backend/inject.js';
import type { Call } from '../contracts/call.js';
import { InUse, Refused, Unavailable, errnoOf } from '../errors.js';
import { CommandFailed, Executor, type RunOptions, type RunResult } from './executor.js';

/** What LUKS2 takes at the start of a device. */
export const LUKS_HEADER_BYTES = 16 * 2 ** 20;

export interface Passphrase {
  readonly text: string;
  /** Nobody could guess it, so making guesses slow would only slow down mounts. */
  readonly isRandom: boolean;
}

export interface MappingOptions {
  readonly readOnly: boolean;
  /** Lets discards through, which shows the storage which blocks are in use. */
  readonly discards: boolean;
}

/** LUKS on block devices. A mapping is the device that shows the plain data, and is known by its name. */
export abstract class Luks {
  /** Overwrites the device's header. */
  abstract format(device: string, passphrase: Passphrase, call: Call): Promise<void>;
  /** A header whose `format` was cut short has none. */
  abstract hasKeys(device: string, call: Call): Promise<boolean>;
  /** Returns the mapping's device, or `undefined` if the passphrase is wrong. */
  abstract open(
    device: string,
    name: string,
    passphrase: Passphrase,
    options: MappingOptions,
    call: Call,
  ): Promise<string | undefined>;
  /** Returns the mapping's device, if it exists. */
  abstract find(name: string): Promise<string | undefined>;
  /** Makes the mapping fill its device. */
  abstract resize(name: string, call: Call): Promise<void>;
  /** Succeeds if there is no such mapping, and throws `InUse` while it is open. */
  abstract close(name: string, call: Call): Promise<void>;
  abstract opens(device: string, passphrase: Passphrase, call: Call): Promise<boolean>;
  abstract addKey(device: string, existing: Passphrase, added: Passphrase, call: Call): Promise<void>;
  /** Returns `false` if no slot has that passphrase. */
  abstract removeKey(device: string, passphrase: Passphrase, call: Call): Promise<boolean>;
}

const WRONG_PASSPHRASE = 2;

/** In a container, udev's answer never arrives. */
const NO_UDEV = { DM_DISABLE_UDEV: '1' };

export class Cryptsetup implements Luks {
  constructor(@inject(Executor) private readonly executor: Executor) {}

  async format(device: string, passphrase: Passphrase, call: Call): Promise<void> {
    // A larger sector could be torn by a power cut, on storage that writes only 512 bytes at once.
    const layout = ['--type=luks2', `--offset=${LUKS_HEADER_BYTES / 512}`, '--sector-size=512'];
    const cipher = ['--cipher=aes-xts-plain64', '--key-size=512'];
    await this.run(['luksFormat', ...layout, ...cipher, ...costOf(passphrase), '--key-file=-', device], call, {
      input: passphrase.text,
    });
  }

  async hasKeys(device: string, call: Call): Promise<boolean> {
    const { stdout } = await this.run(['luksDump', '--dump-json-metadata', device], call);
    return Object.keys(z.object({ keyslots: z.looseObject({}) }).parse(JSON.parse(stdout)).keyslots).length > 0;
  }

  async open(
    device: string,
    name: string,
    passphrase: Passphrase,
    options: MappingOptions,
    call: Call,
  ): Promise<string | undefined> {
    // With the volume's key in the kernel's keyring, growing would need the passphrase again.
    const flags = [
      '--disable-keyring',
      ...(options.readOnly ? ['--readonly'] : []),
      ...(options.discards ? ['--allow-discards'] : []),
    ];
    if (!(await this.tryWith(passphrase, ['open', ...flags, device, name], call))) return undefined;
    const mapping = await this.find(name);
    if (mapping === undefined) throw new Unavailable(`The kernel does not show the mapping of ${device}. Try again.`);
    return mapping;
  }

  // By sysfs, since a cryptsetup that was killed may have made the device, and not its node in /dev/mapper.
  async find(name: string): Promise<string | undefined> {
    for (const device of (await readdir('/sys/block')).filter((entry) => entry.startsWith('dm-'))) {
      const own = await readFile(`/sys/block/${device}/dm/name`, 'utf8').catch((error: unknown) => {
        if (!['ENOENT', 'ENODEV', 'EINVAL'].includes(errnoOf(error) ?? '')) throw error;
      });
      if (own === `${name}\n`) return `/dev/${device}`;
    }
    return undefined;
  }

  async resize(name: string, call: Call): Promise<void> {
    await this.run(['resize', name], call);
  }

  // `cryptsetup close` first reads the header, and would hang on a device that has stalled.
  async close(name: string, call: Call): Promise<void> {
    const mapping = await this.find(name);
    if (mapping === undefined) return;
    await this.executor.run(['dmsetup', 'remove', '--retry', name], call, { env: NO_UDEV }).catch((cause: unknown) => {
      if (!(cause instanceof CommandFailed) || !cause.result.stderr.includes('busy')) throw cause;
      throw new InUse(
        `${mapping} is still open or mounted, perhaps in a container. Stop what uses it, and try again.`,
        { cause },
      );
    });
  }

  opens(device: string, passphrase: Passphrase, call: Call): Promise<boolean> {
    return this.tryWith(passphrase, ['open', '--test-passphrase', device], call);
  }

  async addKey(device: string, existing: Passphrase, added: Passphrase, call: Call): Promise<void> {
    // Both come through standard input, so it must be told where the first ends.
    const first = ['--key-file=-', `--keyfile-size=${Buffer.byteLength(existing.text)}`];
    await this.run(['luksAddKey', ...costOf(added), ...first, device, '-'], call, {
      input: existing.text + added.text,
    });
  }

  removeKey(device: string, passphrase: Passphrase, call: Call): Promise<boolean> {
    return this.tryWith(passphrase, ['luksRemoveKey', device], call);
  }

  private async tryWith({ text }: Passphrase, args: readonly string[], call: Call): Promise<boolean> {
    return (
      (await this.run(['--key-file=-', ...args], call, { input: text, accept: [WRONG_PASSPHRASE] })).exitCode === 0
    );
  }

  private run(args: readonly string[], call: Call, options: RunOptions = {}): Promise<RunResult> {
    return this.executor
      .run(['cryptsetup', '--batch-mode', ...args], call, { ...options, env: NO_UDEV })
      .catch((cause: unknown) => {
        if (!(cause instanceof CommandFailed) || !cause.result.stderr.includes('Cannot initialize device-mapper'))
          throw cause;
        throw new Refused("This node's kernel has no device mapper, which encryption needs. Load dm_crypt.", { cause });
      });
  }
}

/** Fixed, since cryptsetup would choose by the speed and memory of one node, and take two seconds and up to 1 GiB. */
function costOf({ isRandom }: Passphrase): string[] {
  return isRandom
    ? ['--pbkdf=pbkdf2', '--pbkdf-force-iterations=1000']
    : ['--pbkdf=argon2id', '--pbkdf-memory=32768', '--pbkdf-parallel=1', '--pbkdf-force-iterations=8'];
}
