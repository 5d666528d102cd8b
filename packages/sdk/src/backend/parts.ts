import { InvalidArgument, messageOf } from '../errors.js';
import type { Container } from './container.js';
import type { Backend, BackendDefinition } from './define.js';
import type { Class } from './inject.js';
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

/** Back ends come from npm and may be plain JavaScript, so what the compiler would have caught is checked again. */
export function checkDefinition(backend: Backend): void {
  const problem = [
    !/^[a-z]([a-z0-9-]{0,18}[a-z0-9])?$/.test(backend.name) &&
      'needs a name of up to 20 lower-case letters, digits and hyphens',
    !['cluster', 'node'].includes(backend.scope) && 'needs the scope "cluster" or "node"',
    ...(['volumes', 'inventory'] as const).map(
      (part) => typeof backend[part] !== 'function' && `needs a "${part}" class`,
    ),
    ...(['config', 'parameters', 'snapshotParameters'] as const).map(
      (schema) => backend[schema] && !('shape' in backend[schema]) && `needs a z.object({ … }) as its "${schema}"`,
    ),
  ].find(Boolean);
  if (problem) throw new InvalidArgument(`The back end ${backend.name} ${problem}. Correct its defineBackend().`);
}

export function buildParts(backend: Backend, container: Container): Parts {
  const build = <T extends object>(part: PartName, type: Class<T>): T => {
    const instance = container.get(type);
    const missing = METHODS[part].find((method) => typeof Reflect.get(instance, method) !== 'function');
    if (missing) throw new InvalidArgument(`${type.name}, its "${part}", lacks the method ${missing}(). Add it.`);
    return instance;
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
    throw new InvalidArgument(`The back end ${backend.name} cannot be used. ${reason}`, { cause });
  }
}
