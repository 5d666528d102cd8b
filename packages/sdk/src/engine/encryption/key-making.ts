import { randomBytes } from 'node:crypto';
import type { Call } from '../../contracts/call.js';
import { Unavailable, messageOf } from '../../errors.js';
import { cleanUp } from '../../util/clean-up.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { isOutcomeKnown } from '../controller/retries.js';
import type { Core } from '../core.js';
import type { VolumeMetadata } from '../volumes/labels.js';
import type { Encryption, KeyAddress } from './encryption.js';
import { deleteUnusedKey } from './key-removal.js';
import { randomPassphrase } from './keys.js';

/**
 * Gives one new volume or snapshot its key in a provider. A copy has its origin's header, so it gets the origin's
 * passphrases under an id of its own, and it gets them before it exists: no copy is ever without its key.
 */
export class KeyMaking {
  private copied: { readonly from: KeyAddress; readonly to: KeyAddress } | undefined;

  constructor(
    private readonly core: Core,
    private readonly identity: Pick<VolumeMetadata, 'name' | 'request' | 'origin'>,
    private readonly call: Call,
  ) {}

  /** Runs before anything is made, and returns what goes into the labels. */
  async prepare(provider: string | undefined, from: KeyAddress | undefined): Promise<Encryption> {
    const {
      core: { keys },
      identity: { name, request, origin = '' },
      call,
    } = this;
    if (provider === undefined) return {};
    if (!from) {
      const key = { provider, id: randomBytes(16).toString('hex') };
      await keys.read(key, call); // A provider that cannot be used must fail the request now.
      return { key };
    }
    // Each attempt comes to the same id, and no other request does, since the first origin's id is random.
    const to = { provider, id: digest(canonicalJson([from.id, name, request]), 32) };
    const { passphrases } = await keys.require(from, origin, call);
    this.copied = { from, to };
    await keys.add(to, passphrases, call);
    return { key: to };
  }

  /** Runs `make`, which calls `prepare`, and returns what this attempt or an earlier one has made. */
  async around<T extends { readonly metadata: VolumeMetadata }>(make: () => Promise<T>): Promise<T> {
    const made = await make().catch(async (error: unknown) => {
      if (isOutcomeKnown(error)) await this.discard();
      throw error;
    });
    await this.finish(made.metadata).catch((cause: unknown) => {
      // Some other codes would say that nothing was made.
      throw new Unavailable(`${this.identity.name} was made, and its key is not ready. ${messageOf(cause)}`, { cause });
    });
    return made;
  }

  private async finish({ encryption: { key } = {}, contents, origin }: VolumeMetadata): Promise<void> {
    const {
      core: { keys },
      copied,
      call,
    } = this;
    if (copied && copied.to.id !== key?.id) await this.discard();
    else if (copied) {
      // The origin may have been rekeyed meanwhile.
      const now = await keys.read(copied.from, call);
      if (now) await keys.add(copied.to, now.passphrases, call);
    } else if (key && origin === undefined && contents === 'blank')
      await keys.write(key, [randomPassphrase()], undefined, call);
  }

  private async discard(): Promise<void> {
    const { core, copied, call } = this;
    if (copied) await cleanUp(call, (late) => deleteUnusedKey(core, copied.to, late));
  }
}
