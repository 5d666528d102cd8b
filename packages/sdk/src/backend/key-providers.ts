import type { KeyProvider } from '../contracts/key-provider.js';
import { InvalidArgument } from '../errors.js';
import { importPlugin } from './plugin-import.js';
import type { Schema } from './settings.js';

/** A kind of key provider. This is what its package exports by default. */
export interface KeyProviderDefinition<Config = unknown> {
  /** Such as `vault`. */
  readonly name: string;
  /** What an administrator may say of one provider of this kind. */
  readonly config: Schema<Config>;
  /** Makes the provider, with no I/O. It is dropped without notice when its settings change, so it may leave nothing running. */
  open(config: Config): KeyProvider;
}

const definedHere = new WeakSet<object>();

/** Declares a kind of key provider. The compiler checks `open` against its schema. */
export function defineKeyProvider<Config>(definition: KeyProviderDefinition<Config>): KeyProviderDefinition<Config> {
  const frozen = Object.freeze({ ...definition });
  definedHere.add(frozen);
  return frozen;
}

/** Like `loadBackend`. The short name `vault` is `@hawser/keys-vault`. */
export async function loadKeyProvider(
  specifier: string,
  from: string = import.meta.url,
): Promise<KeyProviderDefinition> {
  const exported = await importPlugin({ noun: 'key provider', prefix: '@hawser/keys-' }, specifier, from);
  if (isDefinedHere(exported)) return exported;
  throw new InvalidArgument(
    `${specifier} is not a key provider for this Hawser. Its default export must come from defineKeyProvider(), with ` +
      '@hawser/sdk as a peer dependency.',
  );
}

function isDefinedHere(exported: unknown): exported is KeyProviderDefinition {
  return typeof exported === 'object' && exported !== null && definedHere.has(exported);
}
