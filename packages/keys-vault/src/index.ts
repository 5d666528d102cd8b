import { defineKeyProvider } from '@hawser/sdk';
import { VaultKeys } from './keys.js';
import { settings } from './settings.js';

/** A secret for each key, in a KV version 2 mount of HashiCorp Vault. */
export default defineKeyProvider({ name: 'vault', config: settings, open: (config) => new VaultKeys(config) });
