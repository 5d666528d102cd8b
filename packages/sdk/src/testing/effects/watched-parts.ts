import { type Replacement, wrap } from '../../backend/replacements.js';
import {
  Capacity,
  Cloning,
  Expansion,
  Grants,
  Modification,
  Pools,
  Snapshots,
  StaticVolumes,
} from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import { Fencer } from '../../contracts/fencer.js';
import { NodeInventory } from '../../contracts/node-inventory.js';
import type { Token } from '../../contracts/token.js';
import { VolumeManager } from '../../contracts/volume-manager.js';
import { asBackendMethod } from './interception.js';

type Method = (...args: unknown[]) => unknown;

const throwers = new WeakMap<object, string>();

/** Wrappers through which the kit knows which of the back end's methods is running, and which one threw an error. */
export const WATCHED_PARTS: readonly Replacement[] = [
  watch(VolumeManager, ['create', 'get', 'list', 'listNamed', 'label', 'delete', 'attach', 'detach', 'check']),
  watch(NodeInventory, ['describe', 'locateNode']),
  watch(Fencer, ['identify', 'fence', 'unfence', 'verify']),
  watch(Snapshots, ['createSnapshot', 'getSnapshot', 'listSnapshots', 'deleteSnapshot', 'restore']),
  watch(Cloning, ['clone']),
  watch(Expansion, ['expand', 'refresh']),
  watch(Modification, ['modifyParameters']),
  watch(StaticVolumes, ['resolve']),
  watch(Capacity, ['available']),
  watch(Pools, ['createPool']),
  watch(Grants, ['grant', 'withdraw']),
];

/** The back end's method that threw this error or its cause, and what it threw. */
export function originOf(error: unknown): { method: string; thrown: object } | undefined {
  if (typeof error !== 'object' || error === null) return undefined;
  const method = throwers.get(error);
  return method === undefined ? originOf(Reflect.get(error, 'cause')) : { method, thrown: error };
}

function watch<T extends object>(token: Token<T>, names: readonly (keyof T & string)[]): Replacement {
  return wrap<object>(token, (inner) =>
    Object.fromEntries(
      names.flatMap((name) => {
        const method: unknown = Reflect.get(inner, name);
        return typeof method === 'function' ? [[name, watched(name, method.bind(inner) as Method)]] : [];
      }),
    ),
  );
}

function watched(name: string, method: Method): Method {
  const run = <T>(args: unknown[], work: () => T | Promise<T>): Promise<T> =>
    asBackendMethod(name, args.find(isCall), async () => {
      try {
        return await work();
      } catch (error) {
        if (typeof error === 'object' && error !== null && !throwers.has(error)) throwers.set(error, name);
        throw error;
      }
    });
  if (!name.startsWith('list')) return (...args) => run(args, () => method(...args));
  // A generator runs in the context of whoever asks for its next item, so a listing is read whole.
  return async function* (...args) {
    yield* await run(args, () => collect(method(...args) as AsyncIterable<unknown>));
  };
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

function isCall(value: unknown): value is Call {
  return typeof value === 'object' && value !== null && 'step' in value && typeof value.step === 'function';
}
