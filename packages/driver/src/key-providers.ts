import { dirname, resolve } from 'node:path';
import { InvalidArgument, InvalidSetting, type KeyProvider, Unavailable, messageOf, parseSettings } from '@hawser/sdk';
import { type KeyProviders, loadKeyProvider } from '@hawser/sdk/engine';
import { type Section, YamlFile } from './yaml-file.js';

/** The second is ceph-csi's. */
const KIND_KEYS = ['provider', 'encryptionkmstype'];

/** Opens one entry of the file, or throws what is wrong with it. */
type Opener = () => Promise<KeyProvider>;

/** The file of `--key-providers`, which maps each id to a provider's kind and settings. */
export class KeyProvidersFile {
  /** A provider stays while its settings do, since it may have logged in. */
  private readonly opened = new Map<string, { readonly settings: string; readonly provider: KeyProvider }>();
  private readonly path: string;

  constructor(path: string) {
    this.path = resolve(path);
  }

  /** Reads the file as it is now. A wrong entry fails only once it is opened, so it stops no other. */
  async read(): Promise<ReadonlyMap<string, Opener>> {
    const file = await YamlFile.read(this.path, "key providers' file", '--key-providers');
    const { lines } = file.sectionOf(file.pairs);
    for (const id of this.opened.keys()) if (!lines.has(id)) this.opened.delete(id);
    const openerOf =
      (id: string, node: unknown): Opener =>
      async () => {
        const entry = file.sectionOf(file.pairsOf(node, `The key provider "${id}"`));
        return this.open(id, entry.values).catch((error: unknown) => {
          throw file.locate(error, entry.lines, lines.get(id));
        });
      };
    return new Map(file.pairs.map(({ key, value }) => [String(key), openerOf(String(key), value)]));
  }

  private async open(id: string, values: Section['values']): Promise<KeyProvider> {
    const definition = await loadKeyProvider(this.specifierOf(id, values), import.meta.url);
    const settings = JSON.stringify(values);
    const known = this.opened.get(id);
    if (known?.settings === settings) return known.provider;
    const own = Object.entries(values).filter(([key]) => !isKindKey(key));
    const provider = definition.open(
      parseSettings(definition.config, Object.fromEntries(own), `${definition.name} setting`),
    );
    this.opened.set(id, { settings, provider });
    return provider;
  }

  private specifierOf(id: string, values: Section['values']): string {
    const [key = 'provider', second] = Object.keys(values).filter(isKindKey);
    if (second !== undefined) throw new InvalidSetting(second, `"${key}" and "${second}" mean the same. Remove one.`);
    const given = values[key];
    const kind = typeof given === 'string' ? given.trim() : '';
    if (!kind) throw new InvalidArgument(`The key provider "${id}" needs "provider": vault, a package or a path.`);
    if (key.toLowerCase() !== 'provider' && kind !== 'vault') {
      throw new InvalidSetting(
        key,
        `ceph-csi's type "${kind}" is not supported: only "vault" is. Remove "${id}", or give a plugin for it as "provider".`,
      );
    }
    return /^\.\.?(\/|$)/.test(kind) ? resolve(dirname(this.path), kind) : kind;
  }
}

/** Checks every entry of the file, with no request to any provider. The result reads the file again at each use. */
export async function openKeyProviders(path: string): Promise<KeyProviders> {
  const file = new KeyProvidersFile(path);
  for (const open of (await file.read()).values()) await open();
  return async (id) => {
    try {
      return await (await file.read()).get(id)?.();
    } catch (cause) {
      // The request is sound, and works once the file is fixed.
      throw new Unavailable(`The key provider "${id}" cannot be used. ${messageOf(cause)}`, { cause });
    }
  };
}

function isKindKey(key: string): boolean {
  return KIND_KEYS.includes(key.toLowerCase());
}
