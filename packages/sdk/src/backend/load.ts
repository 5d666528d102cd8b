import { z } from 'zod';
import { InvalidArgument } from '../errors.js';
import { type Backend, CONTRACT_VERSION, definedHere } from './define.js';
import { importPlugin } from './plugin-import.js';

const specifiers = new WeakMap<Backend, string>();

/**
 * Loads a back end by path (`./acme`, `/opt/acme/index.js`), by package name, or by short name: `ceph` is
 * `@hawser/backend-ceph`. Packages are looked for from the working directory, and then from the module `from`.
 */
export async function loadBackend(specifier: string, from: string = import.meta.url): Promise<Backend> {
  const exported = await importPlugin({ noun: 'back end', prefix: '@hawser/backend-' }, specifier, from);
  if (!isDefinedHere(exported)) throw new InvalidArgument(`${specifier} ${whyUnusable(exported)}`);
  specifiers.set(exported, specifier);
  return exported;
}

/** A back end's name, with the package or path that it came from if that is another. */
export function titleOf(backend: Backend): string {
  const specifier = specifiers.get(backend) ?? backend.name;
  return specifier === backend.name ? specifier : `${backend.name} (${specifier})`;
}

function isDefinedHere(exported: unknown): exported is Backend {
  return typeof exported === 'object' && exported !== null && definedHere.has(exported);
}

function whyUnusable(exported: unknown): string {
  const contract = z.object({ contract: z.number() }).safeParse(exported).data?.contract;
  if (contract === undefined) return 'is not a Hawser back end. Its default export must come from defineBackend().';
  if (contract === CONTRACT_VERSION) {
    return 'uses its own copy of @hawser/sdk. Make that a peer dependency, and install the back end beside Hawser.';
  }
  const remedy = contract > CONTRACT_VERSION ? 'Upgrade Hawser.' : 'Upgrade the back end.';
  return `was built for version ${contract} of the sdk's contracts, and this Hawser has ${CONTRACT_VERSION}. ${remedy}`;
}
