import type { Call } from './call.js';
import { type Token, contractToken } from './token.js';
import type { ClientId, Ref, Source } from './volume-manager.js';

/** Cuts a writer off in the storage system. Back ends implement it. Without one, a volume is never taken from its holder. */
export interface Fencer<Parameters = unknown> {
  /** Whether a fence stops one client, or every writer of the volume. Only `client` allows automatic failover. */
  readonly reach: 'client' | 'volume';

  /** Names this node's attachment. It is on record before the first write, and must not change while attached. */
  identify(ref: Ref, source: Source, call: Call): Promise<ClientId>;

  /**
   * Resolves only once no write of that client can land. The fence must not expire. It may run on any node. With the scope
   * `cluster`, `hold` is a name of this one attachment. Where a client keeps its name from one attachment to the next, name
   * the fence by that, so that an `unfence` which lands late cannot lift a later one.
   */
  fence(ref: Ref, client: ClientId, call: Call, hold?: string): Promise<void>;

  /** Lifts a fence. Succeeds if there is none, or if the volume is gone. */
  unfence(ref: Ref, client: ClientId, call: Call, hold?: string): Promise<void>;

  /**
   * Throws if the back end's own credentials could not fence volumes with these parameters. The engine asks before it
   * accepts `failover: auto`, so that nobody finds out during an outage.
   */
  verify?(parameters: Parameters, call: Call): Promise<void>;
}

/** The token by which a back end's `Fencer` is injected, replaced or wrapped. */
export const Fencer: Token<Fencer> = contractToken('Fencer');
