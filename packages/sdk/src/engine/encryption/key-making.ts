import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { Call } from '../../contracts/call.js';
import { Unavailable, messageOf } from '../../errors.js';
import { FORMAT_VERSION, type RecordFormat, Records } from '../../store/records.js';
import { cleanUp } from '../../util/clean-up.js';
import { canonicalJson, digest } from '../../util/digest.js';
import { isOutcomeKnown } from '../controller/retries.js';
import type { Core } from '../core.js';
import type { VolumeMetadata } from '../volumes/labels.js';
import type { Encryption, KeyAddress } from './encryption.js';
import { deleteUnusedKey } from './key-removal.js';
import { randomPassphrase } from './keys.js';

/** Lets the attempts at one copy share a key. No later copy gets its id, so no deletion that comes late can hit one. */
interface Draft {
  readonly version: number;
  readonly kind: 'key-draft';
  readonly id: string;
  /** Its key is being deleted. */
  readonly discarded?: boolean;
}

const FORMAT: RecordFormat<Draft> = {
  collection: 'tasks',
  schema: z.lazy(() =>
    z.looseObject({
      version: z.literal(FORMAT_VERSION),
      kind: z.literal('key-draft'),
      id: z.string(),
      discarded: z.boolean().optional(),
    }),
  ),
  tags: () => [],
};

/**
 * Gives one new volume or snapshot its key in a provider. A copy has its origin's header, so it gets the origin's
 * passphrases under an id of its own, and it gets them before it exists: no copy is ever without its key.
 */
export class KeyMaking {
  private readonly freshId = randomBytes(16).toString('hex');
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
      identity: { origin = '' },
      call,
    } = this;
    if (provider === undefined) return {};
    // A provider that cannot be used must fail the request now.
    await keys.read({ provider, id: this.freshId }, call);
    if (!from) return { key: { provider, id: this.freshId } };
    const { passphrases } = await keys.require(from, origin, call);
    const to = { provider, id: await this.draftId(provider) };
    this.copied = { from, to };
    await keys.add(to, passphrases, call);
    return { key: to };
  }

  /** Runs `make`, which calls `prepare`, and returns what this attempt or an earlier one has made. */
  async around<T extends { readonly metadata: VolumeMetadata }>(make: () => Promise<T>): Promise<T> {
    const made = await make().catch(async (error: unknown) => {
      // The storage may still be at work on the copy of an earlier attempt.
      const key = this.copied?.to;
      if (key?.id === this.freshId && isOutcomeKnown(error))
        await cleanUp(this.call, (late) => this.discard(key, late));
      throw error;
    });
    await this.finish(made.metadata).catch((cause: unknown) => {
      // Some other codes would say that nothing was made.
      throw new Unavailable(`${this.identity.name} was made, and its key is not ready. ${messageOf(cause)}`, { cause });
    });
    return made;
  }

  private async finish({ name, encryption: { key } = {}, contents, origin }: VolumeMetadata): Promise<void> {
    const {
      core: { keys },
      copied,
      call,
    } = this;
    if (copied && copied.to.id !== key?.id) await this.discard(copied.to, call);
    if (!key) return;
    if (origin === undefined) {
      if (contents === 'blank') await keys.write(key, [randomPassphrase()], undefined, call);
      return;
    }
    // The origin may have been rekeyed meanwhile.
    const now = copied?.to.id === key.id ? await keys.read(copied.from, call) : undefined;
    await (now ? keys.add(key, now.passphrases, call) : keys.require(key, name, call));
    await this.changeDraft((draft) => (draft?.id === key.id ? undefined : draft), call);
  }

  private async draftId(provider: string): Promise<string> {
    const fresh = { version: FORMAT_VERSION, kind: 'key-draft', id: this.freshId } as const;
    for (;;) {
      const { id, discarded }: Draft = (await this.changeDraft((draft) => draft ?? fresh, this.call)) ?? fresh;
      if (!discarded) return id;
      await this.discard({ provider, id }, this.call);
    }
  }

  private async discard(key: KeyAddress, call: Call): Promise<void> {
    await this.changeDraft((draft) => (draft?.id === key.id ? { ...draft, discarded: true } : draft), call);
    await deleteUnusedKey(this.core, key, call);
    await this.changeDraft((draft) => (draft?.id === key.id ? undefined : draft), call);
  }

  private changeDraft(change: (draft: Draft | undefined) => Draft | undefined, call: Call): Promise<Draft | undefined> {
    const { name, request } = this.identity;
    return Records.in(this.core.store, FORMAT).update(
      `key-draft/${digest(canonicalJson([name, request]), 32)}`,
      change,
      call.signal,
    );
  }
}
