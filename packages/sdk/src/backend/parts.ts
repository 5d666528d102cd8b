import { closest } from 'fastest-levenshtein';
import {
  Capacity,
  Cloning,
  Diagnostics,
  Expansion,
  Grants,
  Lifecycle,
  Modification,
  Pools,
  Snapshots,
  StaticVolumes,
} from '../contracts/abilities.js';
import { Fencer } from '../contracts/fencer.js';
import { NodeInventory } from '../contracts/node-inventory.js';
import type { Service } from '../contracts/service.js';
import { Takeover } from '../contracts/takeover.js';
import type { BackendTraits } from '../contracts/traits.js';
import { Classes, Replication, Rollback } from '../contracts/transfer.js';
import { VolumeManager } from '../contracts/volume-manager.js';
import { InvalidArgument, messageOf } from '../errors.js';
import { withCheckedAnswers } from './answers.js';
import type { Container } from './container.js';
import type { Backend, BackendDefinition } from './define.js';
import type { Class } from './inject.js';
import { titleOf } from './load.js';
import { traitsProblem } from './traits.js';

/** Each part's token, and the methods that it must have. */
const PARTS = {
  volumes: [VolumeManager, 'plan', 'create', 'get', 'list', 'label', 'delete', 'attach', 'detach'],
  inventory: [NodeInventory, 'describe'],
  fencer: [Fencer, 'identify', 'fence', 'unfence'],
  snapshots: [Snapshots, 'createSnapshot', 'getSnapshot', 'listSnapshots', 'deleteSnapshot', 'restore'],
  cloning: [Cloning, 'clone'],
  expansion: [Expansion, 'expand'],
  modification: [Modification, 'modifyParameters'],
  statics: [StaticVolumes, 'resolve'],
  takeover: [Takeover, 'foreignDriver', 'findForeign', 'adoptForeign', 'forgetForeign'],
  classes: [Classes, 'parametersOf'],
  rollback: [Rollback, 'rollBack'],
  replication: [Replication, 'sendChanges', 'receiveChanges', 'lastMark', 'dropMarks'],
  capacity: [Capacity, 'available'],
  pools: [Pools, 'createPool'],
  grants: [Grants, 'grant', 'withdraw'],
  lifecycle: [Lifecycle],
  diagnostics: [Diagnostics, 'diagnose'],
} as const;

type PartName = keyof typeof PARTS;
const PART_NAMES = Object.keys(PARTS) as PartName[];

type Instance<Name extends PartName> = NonNullable<BackendDefinition[Name]> extends Class<infer T> ? T : never;

/** A back end with its classes built. */
export type Parts = Pick<Backend, 'name' | 'scope' | 'parameters' | 'snapshotParameters' | 'mutableParameters'> & {
  readonly [Name in PartName]: Instance<Name> | (undefined extends BackendDefinition[Name] ? undefined : never);
} & { readonly services: readonly Service[]; readonly traits: BackendTraits };

const SCHEMAS = ['config', 'parameters', 'snapshotParameters', 'mutableParameters'];
const KEYS = ['name', 'scope', 'contract', 'traits', 'services', ...SCHEMAS, ...PART_NAMES];

/** Back ends come from npm and may be plain JavaScript, so what the compiler would have caught is checked again. */
export function checkDefinition(backend: Backend): void {
  const given: Record<string, unknown> = { ...backend };
  const { name, services = [] } = given;
  const isClass = (value: unknown): boolean => typeof value === 'function' && 'prototype' in value;
  const isSchema = (value: unknown): boolean => typeof value === 'object' && value !== null && 'shape' in value;
  const problem =
    [
      !(typeof name === 'string' && /^[a-z]([a-z0-9-]{0,18}[a-z0-9])?$/.test(name)) &&
        'needs a name of up to 20 lower-case letters, digits and hyphens',
      !['cluster', 'node'].includes(backend.scope) && 'needs the scope "cluster" or "node"',
      // A misspelt "fencer" would otherwise make a back end that silently has none.
      ...Object.keys(given).map(
        (key) => !KEYS.includes(key) && `has "${key}", where "${closest(key, KEYS)}" is nearest`,
      ),
      ...PART_NAMES.filter((part) => given[part] !== undefined || part === 'volumes' || part === 'inventory').map(
        (part) => !isClass(given[part]) && `needs a class as its "${part}"`,
      ),
      !(Array.isArray(services) && services.every(isClass)) && 'needs a list of classes as its "services"',
      ...SCHEMAS.map(
        (key) => given[key] !== undefined && !isSchema(given[key]) && `needs a z.object({ … }) as its "${key}"`,
      ),
      traitsProblem(backend),
      // `adoptForeign` labels a volume on the storage, and a node calls it with the Secret of its request.
      backend.takeover !== undefined &&
        (backend.traits?.labels === 'store' || backend.traits?.credentials === 'controller') &&
        'cannot have a "takeover", since its labels are in the store or its nodes have no credentials',
    ].find(Boolean) ?? mutableProblem(backend);
  if (problem) throw new InvalidArgument(`The back end ${titleOf(backend)} ${problem}. Correct its definition.`);
}

function mutableProblem({ modification, mutableParameters, parameters }: Backend): string | undefined {
  if (!modification !== !mutableParameters) return 'needs both "modification" and "mutableParameters", or neither';
  const unknown = Object.keys(mutableParameters?.shape ?? {}).find((key) => !(key in (parameters?.shape ?? {})));
  return unknown && `has "${unknown}" among its "mutableParameters", and not among its "parameters"`;
}

/** By part, makes the whole contract from the class of a back end that has traits, whose answers have been checked. */
export type Completions = { readonly [Name in PartName]?: (own: never) => Instance<Name> };

/** Binds each contract's token to the back end's class, and builds what the tokens stand for. */
export function buildParts(backend: Backend, container: Container, completions: Completions = {}): Parts {
  const checked = (part: PartName, instance: object, traits?: BackendTraits): object => {
    const [token, ...methods] = PARTS[part];
    const leftToEngine = [traits?.labels === 'store' && 'label', traits?.connectors?.length && 'detach'];
    const missing = methods.find(
      (method) => typeof Reflect.get(instance, method) !== 'function' && !leftToEngine.includes(method),
    );
    const { name } = backend[part] && instance instanceof backend[part] ? backend[part] : token;
    if (missing) throw new InvalidArgument(`${name}, its "${part}", lacks the method ${missing}(). Add it.`);
    return withCheckedAnswers(instance, part, backend.name, traits);
  };
  for (const part of PART_NAMES) {
    const [[token], type, complete] = [PARTS[part], backend[part], completions[part]];
    if (!type) continue;
    // `checked` makes sure of the contract that a completion is written against.
    if (complete)
      container.provide<object>(token, () =>
        complete(checked(part, container.get<object>(type), backend.traits) as never),
      );
    else container.implement<object>(token, type);
  }
  const build = (part: PartName): object | undefined => {
    const [token] = PARTS[part];
    return container.has(token) ? checked(part, container.get<object>(token)) : undefined;
  };

  try {
    const { name, scope, parameters, snapshotParameters, mutableParameters, traits = {} } = backend;
    // `build` has checked each part against its contract.
    const built = Object.fromEntries(PART_NAMES.map((part) => [part, build(part)])) as Pick<Parts, PartName>;
    if (built.fencer && !['client', 'volume'].includes(built.fencer.reach)) {
      throw new InvalidArgument('Its "fencer" needs a reach of "client" or "volume".');
    }
    const services = (backend.services ?? []).map((type) => container.get(type));
    return { name, scope, parameters, snapshotParameters, mutableParameters, ...built, services, traits };
  } catch (cause) {
    // tsyringe wraps what a constructor throws in a line per class that was being built.
    const reason = messageOf(cause).split('\n').at(-1)?.trim() ?? '';
    throw new InvalidArgument(`The back end ${titleOf(backend)} cannot be used. ${reason}`, { cause });
  }
}
