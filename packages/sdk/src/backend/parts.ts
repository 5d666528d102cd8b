import { closest } from 'fastest-levenshtein';
import { InvalidArgument, messageOf } from '../errors.js';
import { withCheckedAnswers } from './answers.js';
import type { Container } from './container.js';
import type { Backend, BackendDefinition } from './define.js';
import type { Class } from './inject.js';
import { titleOf } from './load.js';
import type { Service } from '../contracts/service.js';

const METHODS = {
  volumes: ['plan', 'create', 'get', 'list', 'label', 'delete', 'attach', 'detach'],
  inventory: ['describe'],
  fencer: ['identify', 'fence', 'unfence'],
  snapshots: ['createSnapshot', 'getSnapshot', 'listSnapshots', 'deleteSnapshot', 'restore'],
  cloning: ['clone'],
  expansion: ['expand'],
  statics: ['resolve'],
  capacity: ['available'],
  pools: ['createPool'],
  grants: ['grant', 'withdraw'],
  lifecycle: [],
  diagnostics: ['diagnose'],
} as const;

type PartName = keyof typeof METHODS;
type Instance<Name extends PartName> = NonNullable<BackendDefinition[Name]> extends Class<infer T> ? T : never;

/** A back end with its classes built. */
export type Parts = Pick<Backend, 'name' | 'scope' | 'parameters' | 'snapshotParameters'> & {
  readonly [Name in PartName]: Instance<Name> | (undefined extends BackendDefinition[Name] ? undefined : never);
} & { readonly services: readonly Service[] };

const SCHEMAS = ['config', 'parameters', 'snapshotParameters'];
const KEYS = ['name', 'scope', 'contract', 'services', ...SCHEMAS, ...Object.keys(METHODS)];

/** Back ends come from npm and may be plain JavaScript, so what the compiler would have caught is checked again. */
export function checkDefinition(backend: Backend): void {
  const given: Record<string, unknown> = { ...backend };
  const { name, services = [] } = given;
  const isClass = (value: unknown): boolean => typeof value === 'function' && 'prototype' in value;
  const isSchema = (value: unknown): boolean => typeof value === 'object' && value !== null && 'shape' in value;
  const problem = [
    !(typeof name === 'string' && /^[a-z]([a-z0-9-]{0,18}[a-z0-9])?$/.test(name)) &&
      'needs a name of up to 20 lower-case letters, digits and hyphens',
    !['cluster', 'node'].includes(backend.scope) && 'needs the scope "cluster" or "node"',
    // A misspelt "fencer" would otherwise make a back end that silently has none.
    ...Object.keys(given).map((key) => !KEYS.includes(key) && `has "${key}", where "${closest(key, KEYS)}" is nearest`),
    ...Object.keys(METHODS)
      .filter((part) => given[part] !== undefined || part === 'volumes' || part === 'inventory')
      .map((part) => !isClass(given[part]) && `needs a class as its "${part}"`),
    !(Array.isArray(services) && services.every(isClass)) && 'needs a list of classes as its "services"',
    ...SCHEMAS.map(
      (key) => given[key] !== undefined && !isSchema(given[key]) && `needs a z.object({ … }) as its "${key}"`,
    ),
  ].find(Boolean);
  if (problem) throw new InvalidArgument(`The back end ${titleOf(backend)} ${problem}. Correct its defineBackend().`);
}

export function buildParts(backend: Backend, container: Container): Parts {
  const build = <T extends object>(part: PartName, type: Class<T>): T => {
    const instance = container.get(type);
    const missing = METHODS[part].find((method) => typeof Reflect.get(instance, method) !== 'function');
    if (missing) throw new InvalidArgument(`${type.name}, its "${part}", lacks the method ${missing}(). Add it.`);
    return withCheckedAnswers(instance, part, backend.name);
  };
  const optional = <T extends object>(part: PartName, type: Class<T> | undefined): T | undefined =>
    type && build(part, type);

  try {
    const fencer = optional('fencer', backend.fencer);
    if (fencer && !['client', 'volume'].includes(fencer.reach)) {
      throw new InvalidArgument('Its "fencer" needs a reach of "client" or "volume".');
    }
    return {
      name: backend.name,
      scope: backend.scope,
      parameters: backend.parameters,
      snapshotParameters: backend.snapshotParameters,
      volumes: build('volumes', backend.volumes),
      inventory: build('inventory', backend.inventory),
      fencer,
      snapshots: optional('snapshots', backend.snapshots),
      cloning: optional('cloning', backend.cloning),
      expansion: optional('expansion', backend.expansion),
      statics: optional('statics', backend.statics),
      capacity: optional('capacity', backend.capacity),
      pools: optional('pools', backend.pools),
      grants: optional('grants', backend.grants),
      lifecycle: optional('lifecycle', backend.lifecycle),
      diagnostics: optional('diagnostics', backend.diagnostics),
      services: (backend.services ?? []).map((type) => container.get(type)),
    };
  } catch (cause) {
    // tsyringe wraps what a constructor throws in a line per class that was being built.
    const reason = messageOf(cause).split('\n').at(-1)?.trim() ?? '';
    throw new InvalidArgument(`The back end ${titleOf(backend)} cannot be used. ${reason}`, { cause });
  }
}
